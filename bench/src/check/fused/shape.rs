//! The shape and options that a fused case has on all ranks.

use std::ops::Range;

use symheap::{Algorithm, Axis, DType, Matmul};

use crate::check::memory::Placement;
use crate::check::probe::Probe;

pub const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::Bf16];

#[derive(Clone, Copy)]
pub enum Scale {
    /// One of the dimensions is zero.
    Empty,
    /// Often fewer rows than ranks.
    Tiny,
    /// Several tiles, none of them whole.
    Ragged,
    /// Several blocks along K, and enough work to share among threads.
    Large,
}

#[derive(Debug)]
pub struct Shape {
    pub dtype: DType,
    pub algorithm: Option<Algorithm>,
    pub axis: Axis,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batches: usize,
    /// `None` leaves the sharing to the library.
    pub shards: Option<Vec<usize>>,
    pub input_gap: usize,
    pub placement: Placement,
}

impl Shape {
    /// Every type and algorithm at every scale; the rest is drawn.
    pub fn sweep(probe: &mut Probe, axis: Axis) -> Vec<Self> {
        use Scale::{Empty, Large, Ragged, Tiny};
        let mut shapes = Vec::new();
        for dtype in DTYPES {
            for algorithm in Matmul::ALGORITHMS.iter().copied().map(Some).chain([None]) {
                for placement in Placement::ALL {
                    for scale in [Empty, Tiny, Ragged] {
                        let drawn = Self::sample(probe, dtype, axis, scale);
                        shapes.push(Self { algorithm, placement, ..drawn });
                    }
                }
                let large = algorithm.map(|_| Self::sample(probe, dtype, axis, Large));
                shapes.extend(large.map(|drawn| Self { algorithm, ..drawn }));
            }
        }
        shapes
    }

    pub fn sample(probe: &mut Probe, dtype: DType, axis: Axis, scale: Scale) -> Self {
        let ranges = match scale {
            Scale::Tiny => [1..6, 1..6, 1..6],
            Scale::Empty | Scale::Ragged => [7..50, 17..90, 9..130],
            Scale::Large => [70..100, 100..135, 520..540],
        };
        let mut sides = ranges.map(|range| probe.rng.usize(range));
        if matches!(scale, Scale::Empty) {
            sides[probe.rng.usize(..3)] = 0;
        }
        let [m, n, k] = sides;
        let total = if axis == Axis::Rows { m } else { k };
        Self {
            dtype,
            algorithm: None,
            axis,
            m,
            n,
            k,
            batches: if matches!(scale, Scale::Large) { 1 } else { probe.pick(&[1, 1, 2, 3]) },
            shards: probe.rng.bool().then(|| uneven(probe, total)),
            input_gap: gap(probe),
            placement: probe.pick(&Placement::ALL),
        }
    }

    /// The sharded rows or columns that one of `size` ranks has.
    pub fn shard(&self, rank: usize, size: usize) -> Range<usize> {
        let total = if self.axis == Axis::Rows { self.m } else { self.k };
        let count = |rank: usize| match &self.shards {
            Some(shards) => shards[rank],
            None => total / size + usize::from(rank < total % size),
        };
        let start: usize = (0..rank).map(count).sum();
        start..start + count(rank)
    }

    /// For an A of `k` columns, of which this rank's input has `input_cols`.
    pub fn matmul(&self, k: usize, input_cols: usize) -> Matmul {
        let matmul = Matmul::new(self.m, k).axis(self.axis).batches(self.batches);
        let matmul = self.algorithm.into_iter().fold(matmul, Matmul::algorithm);
        let matmul = self.shards.as_deref().into_iter().fold(matmul, Matmul::shards);
        stride(input_cols, self.input_gap).into_iter().fold(matmul, Matmul::input_stride)
    }
}

/// The elements between the end of a row and the next.
pub fn gap(probe: &mut Probe) -> usize {
    probe.pick(&[0, 0, 1, 19])
}

/// A dense matrix names none.
pub fn stride(cols: usize, gap: usize) -> Option<usize> {
    (gap > 0).then_some(cols + gap)
}

/// Shares `total` out among the ranks. Some may get none.
pub fn uneven(probe: &mut Probe, total: usize) -> Vec<usize> {
    let mut cut = || probe.rng.usize(..=total + total / 4).min(total);
    let mut cuts: Vec<usize> = (1..probe.size).map(|_| cut()).chain([0, total]).collect();
    cuts.sort_unstable();
    let mut counts: Vec<usize> = cuts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    probe.rng.shuffle(&mut counts);
    counts
}
