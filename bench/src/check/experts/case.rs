//! What all ranks send in one exchange, and what each must get. It uses none of the library's code.

use std::ops::Range;

use fastrand::Rng;
use symheap::{DType, ExpertLayout};

use crate::check::bits::{canonical_nan, from_float, poison, to_float};
use crate::check::fp8;
use crate::check::probe::Probe;
use crate::check::values::Values;

/// The elements that share a scale in FP8.
const SCALED_TOGETHER: usize = 128;

/// Where an expert's rows begin, after those of the one before.
#[derive(Clone, Copy, Debug)]
pub enum Spacing {
    Dense,
    Aligned(usize),
    Padded,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub experts: usize,
    pub top_k: usize,
    pub hidden: usize,
    pub max_tokens: usize,
    pub dtype: DType,
    pub fp8: Option<DType>,
    pub spacing: Spacing,
}

impl Shape {
    pub fn layout(&self) -> ExpertLayout {
        let Self { experts, top_k, hidden, max_tokens, dtype, fp8, spacing } = *self;
        let layout = ExpertLayout::new(experts, top_k, hidden, max_tokens, dtype);
        let layout = fp8.into_iter().fold(layout, ExpertLayout::fp8);
        match spacing {
            Spacing::Dense => layout,
            Spacing::Aligned(rows) => layout.align(rows),
            Spacing::Padded => layout.padded(),
        }
    }

    pub fn scales_per_row(&self) -> usize {
        self.hidden.div_ceil(SCALED_TOGETHER)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// Any ids, -1 and repeats among them, and any number of tokens.
    Any,
    /// Every rank has the most tokens, and each slot an expert.
    Full,
    /// Every slot of every token names the same expert.
    OneExpert,
    /// All ranks but one have no tokens.
    OneSender,
    /// Every id is -1.
    Nowhere,
}

pub struct Case {
    pub shape: Shape,
    /// Each rank's.
    ids: Vec<Vec<i64>>,
    tokens: Values,
    results: Values,
    weights: Values,
}

/// One row of an expert's group.
struct Arrival {
    expert: usize,
    rank: usize,
    /// The first of the token's that names the expert, counted over all the rank's tokens.
    slot: usize,
}

/// What a dispatch gives one rank, and the rows that its experts return.
pub struct Arrivals {
    pub groups: Vec<Range<usize>>,
    pub rows: Vec<u64>,
    pub scales: Vec<u64>,
    pub sources: Vec<u64>,
    pub results: Vec<u64>,
}

impl Case {
    pub fn sample(probe: &mut Probe, shape: Shape, pattern: Pattern) -> Self {
        let (size, rng) = (probe.size, &mut probe.rng);
        let (sender, chosen) = (rng.usize(..size), rng.i64(0..shape.experts as i64));
        let id = |rng: &mut Rng| match pattern {
            Pattern::OneExpert => chosen,
            Pattern::Nowhere => -1,
            Pattern::Any if rng.u8(..5) == 0 => -1,
            _ => rng.i64(0..shape.experts as i64),
        };
        let of_rank = |rank| {
            let tokens = match pattern {
                Pattern::Any => rng.usize(..=shape.max_tokens),
                Pattern::OneSender if rank != sender => 0,
                _ => shape.max_tokens,
            };
            (0..tokens * shape.top_k).map(|_| id(rng)).collect()
        };
        let ids = (0..size).map(of_rank).collect();
        let [tokens, results, weights] =
            [shape.dtype, shape.dtype, DType::F32].map(|dtype| probe.values(dtype));
        // Unless they are quantised, tokens arrive as the bits that they were.
        let is_special = probe.rng.bool() && shape.fp8.is_none();
        Self {
            shape,
            ids,
            tokens: if is_special { tokens.special() } else { tokens },
            results,
            weights,
        }
    }

    pub fn ids(&self, rank: usize) -> &[i64] {
        &self.ids[rank]
    }

    fn count(&self, rank: usize) -> usize {
        self.ids[rank].len() / self.shape.top_k
    }

    /// All the tokens of `rank`, and if they are `quantised` their scales.
    pub fn tokens(&self, rank: usize, quantised: bool) -> (Vec<u64>, Vec<u64>) {
        let rows = (0..self.count(rank)).map(|token| self.token(rank, token, quantised));
        let (rows, scales): (Vec<_>, Vec<_>) = rows.unzip();
        (rows.concat(), scales.concat())
    }

    fn token(&self, rank: usize, token: usize, quantised: bool) -> (Vec<u64>, Vec<u64>) {
        let Shape { hidden, dtype, fp8, .. } = self.shape;
        let bits = self.tokens.of(rank, token * hidden..(token + 1) * hidden);
        let Some(fp8) = fp8.filter(|_| quantised) else { return (bits, Vec::new()) };
        let (mut row, mut scales) = (Vec::new(), Vec::new());
        for stretch in bits.chunks(SCALED_TOGETHER) {
            let values = stretch.iter().map(|&bits| to_float(dtype, bits) as f32);
            let largest = values.clone().fold(0.0, |most, value| value.abs().max(most));
            let scale = (largest / fp8::largest(fp8) as f32).max(f32::MIN_POSITIVE);
            row.extend(values.map(|value| fp8::encode(fp8, (value / scale).into())));
            scales.push(scale.to_bits().into());
        }
        (row, scales)
    }

    /// A slot without an expert has a weight that would spoil the sum.
    pub fn weights(&self, rank: usize) -> Vec<u64> {
        let weights = self.weights.of(rank, 0..self.ids[rank].len());
        let weight = |(bits, &id)| if id < 0 { canonical_nan(DType::F32) } else { bits };
        weights.into_iter().zip(&self.ids[rank]).map(weight).collect()
    }

    /// What `expert` makes of a token.
    fn result(&self, expert: usize, rank: usize, token: usize) -> Vec<u64> {
        let first = (expert * self.shape.max_tokens + token) * self.shape.hidden;
        self.results.of(rank, first..first + self.shape.hidden)
    }

    pub fn local_experts(&self, rank: usize) -> Range<usize> {
        let (experts, size) = (self.shape.experts, self.ids.len());
        let first = |rank: usize| rank * (experts / size) + rank.min(experts % size);
        first(rank)..first(rank + 1)
    }

    fn group(&self, expert: usize) -> Vec<Arrival> {
        let (top_k, mut group) = (self.shape.top_k, Vec::new());
        for (rank, ids) in self.ids.iter().enumerate() {
            for (token, ids) in ids.chunks(top_k).enumerate() {
                let first = ids.iter().position(|&id| id == expert as i64);
                group.extend(first.map(|first| Arrival {
                    expert,
                    rank,
                    slot: token * top_k + first,
                }));
            }
        }
        group
    }

    /// In buffers of `rows` rows, or of just as many as it takes.
    pub fn arrivals(&self, rank: usize, rows: Option<usize>) -> Arrivals {
        let Shape { top_k, hidden, max_tokens, dtype, fp8, spacing, .. } = self.shape;
        let (mut groups, mut placed, mut start) = (Vec::new(), Vec::new(), 0);
        for group in self.local_experts(rank).map(|expert| self.group(expert)) {
            let count = group.len();
            groups.push(start..start + count);
            placed.extend((start..).zip(group));
            start += match spacing {
                Spacing::Dense => count,
                Spacing::Aligned(rows) => count.next_multiple_of(rows),
                Spacing::Padded => self.ids.len() * max_tokens,
            };
        }
        let len = rows.unwrap_or(placed.last().map_or(0, |(row, _)| row + 1));
        let per_row = if fp8.is_some() { self.shape.scales_per_row() } else { 0 };
        let mut all = Arrivals {
            groups,
            rows: vec![poison(fp8.unwrap_or(dtype)); len * hidden],
            scales: vec![poison(DType::F32); len * per_row],
            sources: vec![poison(DType::I32); len],
            results: vec![poison(dtype); len * hidden],
        };
        for (row, Arrival { expert, rank, slot }) in placed.into_iter().take_while(|it| it.0 < len)
        {
            let (values, scales) = self.token(rank, slot / top_k, true);
            all.rows[row * hidden..][..hidden].copy_from_slice(&values);
            all.scales[row * per_row..][..per_row].copy_from_slice(&scales);
            all.sources[row] = (rank * max_tokens * top_k + slot) as u64;
            let result = self.result(expert, rank, slot / top_k);
            all.results[row * hidden..][..hidden].copy_from_slice(&result);
        }
        all
    }

    /// The slots are added in their order, each by one fused multiply-add in f32.
    pub fn combined(&self, rank: usize) -> Vec<u64> {
        let (Shape { top_k, hidden, dtype, .. }, weights) = (self.shape, self.weights(rank));
        let mut sums = vec![0.0_f32; self.count(rank) * hidden];
        for (slot, &id) in self.ids[rank].iter().enumerate().filter(|&(_, &id)| id >= 0) {
            let (token, weight) = (slot / top_k, to_float(DType::F32, weights[slot]) as f32);
            for (sum, bits) in
                sums[token * hidden..].iter_mut().zip(self.result(id as usize, rank, token))
            {
                *sum = weight.mul_add(to_float(dtype, bits) as f32, *sum);
            }
        }
        sums.into_iter().map(|sum| from_float(dtype, sum.into())).collect()
    }
}
