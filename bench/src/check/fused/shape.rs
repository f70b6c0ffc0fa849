//! The shape and options that a fused case has on all ranks.

use std::ops::Range;

use symheap::{Activation, Algorithm, Axis, DType, Matmul, MemoryKind};

use super::operand::Format;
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
    /// Rows of whole 16-byte chunks, which a GPU reads by another path than any others.
    Aligned,
}

/// How the second of a case's two calls differs from the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    InAnyForm,
    Packed,
    Captured,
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
    /// Whether the weights are to have rows of whole chunks too.
    pub is_aligned: bool,
    /// Of A and of B.
    pub formats: [Format; 2],
    pub activation: Option<Activation>,
    pub repeat: Repeat,
}

impl Shape {
    /// Every type and each of `algorithms` at every scale; the rest is drawn.
    pub fn sweep(probe: &mut Probe, axis: Axis, algorithms: &[Option<Algorithm>]) -> Vec<Self> {
        use Scale::{Aligned, Empty, Large, Ragged, Tiny};
        // A GPU stages ordinary memory, and then treats it like any other.
        let is_on_host = probe.team.memory_kind() == MemoryKind::Host;
        let mut shapes = Vec::new();
        for dtype in DTYPES {
            for &algorithm in algorithms {
                let named = algorithm.map(|_| [Aligned, Large]).into_iter().flatten();
                for scale in [Empty, Tiny, Ragged].into_iter().chain(named) {
                    let has_all = is_on_host && matches!(scale, Empty | Tiny | Ragged);
                    for placement in Placement::ALL.into_iter().take(if has_all { 3 } else { 1 }) {
                        let drawn = Self::sample(probe, dtype, axis, scale);
                        let placement = if has_all { placement } else { drawn.placement };
                        shapes.push(Self { algorithm, placement, ..drawn });
                    }
                }
            }
        }
        shapes
    }

    pub fn sample(probe: &mut Probe, dtype: DType, axis: Axis, scale: Scale) -> Self {
        let ranges = match scale {
            Scale::Tiny => [1..6, 1..6, 1..6],
            Scale::Empty | Scale::Ragged => [7..50, 17..90, 9..130],
            Scale::Aligned => [30..100, 5..12, 33..45],
            Scale::Large => [70..100, 100..135, 520..540],
        };
        let mut sides = ranges.map(|range| probe.rng.usize(range));
        if matches!(scale, Scale::Empty) {
            sides[probe.rng.usize(..3)] = 0;
        }
        let [m, n, k] = sides;
        let is_aligned = matches!(scale, Scale::Aligned);
        let (n, k) = if is_aligned { (8 * n, 8 * k) } else { (n, k) };
        let total = sharded_side(axis, [m, n, k]);
        Self {
            dtype,
            algorithm: None,
            axis,
            m,
            n,
            k,
            batches: match scale {
                Scale::Large | Scale::Aligned => 1,
                _ => probe.pick(&[1, 1, 2, 3]),
            },
            shards: probe.rng.bool().then(|| uneven(probe, total)),
            input_gap: if is_aligned { probe.pick(&[0, 8]) } else { gap(probe) },
            // Only its stand-in on a GPU is sure to start on a chunk.
            placement: if is_aligned { Placement::Ordinary } else { probe.pick(&Placement::ALL) },
            is_aligned,
            formats: [(dtype, None); 2],
            activation: None,
            repeat: Repeat::InAnyForm,
        }
    }

    /// The sharded rows or columns that one of `size` ranks has.
    pub fn shard(&self, rank: usize, size: usize) -> Range<usize> {
        let total = sharded_side(self.axis, [self.m, self.n, self.k]);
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

fn sharded_side(axis: Axis, [m, n, k]: [usize; 3]) -> usize {
    match axis {
        Axis::Rows => m,
        Axis::Columns => n,
        _ => k,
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
