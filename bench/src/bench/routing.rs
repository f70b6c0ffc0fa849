//! Which experts each token goes to. `peers/mpi_experts.h` draws the same ones.

use std::ops::Range;

use super::values::noise;

#[derive(Clone, Copy)]
pub struct Routing {
    /// On each rank.
    pub tokens: usize,
    pub hidden: usize,
    pub top_k: usize,
    pub experts: usize,
}

/// A row that an expert gets.
pub struct Arrival {
    pub expert: usize,
    pub rank: usize,
    pub token: usize,
}

impl Routing {
    /// For each token of `rank`, `top_k` distinct experts, each as likely as any other.
    pub fn ids(&self, rank: usize) -> Vec<usize> {
        let mut ids = Vec::with_capacity(self.tokens * self.top_k);
        for token in 0..self.tokens {
            let (first, mut draw) = (ids.len(), token << 16);
            while ids.len() < first + self.top_k {
                let id = (((noise(rank, draw) >> 32) * self.experts as u64) >> 32) as usize;
                if !ids[first..].contains(&id) {
                    ids.push(id);
                }
                draw += 1;
            }
        }
        ids
    }

    /// The rows of `experts`, in the order in which they arrive.
    pub fn arrivals(&self, ranks: usize, experts: Range<usize>) -> Vec<Arrival> {
        let of_rank = |rank| {
            let arrival = move |(slot, expert)| Arrival { expert, rank, token: slot / self.top_k };
            self.ids(rank).into_iter().enumerate().map(arrival)
        };
        let mut arrivals: Vec<_> =
            (0..ranks).flat_map(of_rank).filter(|it| experts.contains(&it.expert)).collect();
        arrivals.sort_by_key(|arrival| arrival.expert);
        arrivals
    }

    /// An integer that every float of 16 bits holds.
    pub fn value(&self, rank: usize, token: usize, column: usize) -> f64 {
        (noise(rank, token * self.hidden + column) % 63) as f64 - 31.0
    }

    /// The weight of one of a rank's slots.
    pub fn weight(slot: usize) -> f64 {
        (1 + slot % 7) as f64 / 8.0
    }
}
