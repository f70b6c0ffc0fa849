//! A fused call on small numbers, whose sums are exact in any order, and what it must give.

use std::f64::consts::PI;
use std::ops::Range;

use symheap::{Activation, Algorithm, Axis, DType, Matmul};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusion {
    Gather(Axis),
    Scatter,
    Reduce,
    /// A matmul-all-gather.
    Assemble(Axis),
}

pub const SHARDED: [Fusion; 3] =
    [Fusion::Gather(Axis::Rows), Fusion::Gather(Axis::K), Fusion::Scatter];

/// The ops that give every rank all of C.
pub const REPLICATED: [Fusion; 3] =
    [Fusion::Reduce, Fusion::Assemble(Axis::Rows), Fusion::Assemble(Axis::Columns)];

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub fusion: Fusion,
    pub algorithm: Option<Algorithm>,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Of a gather. Every other one has transposed weights.
    pub products: usize,
    /// Of A, B and C.
    pub dtypes: [DType; 3],
    /// Whether FP8 has a scale for each row of A, and for each column of B.
    pub has_scale_per_line: [bool; 2],
    pub has_bias: bool,
    pub activation: Option<Activation>,
    pub is_packed: bool,
    /// The first rank's shard is empty, and the last has its share too.
    pub is_skewed: bool,
    /// The elements between the rows of C.
    pub slack: usize,
}

/// Some rows, counted through the batches, and some columns.
pub type Part = (Vec<usize>, Range<usize>);

pub fn mix(seed: usize, row: usize, col: usize) -> usize {
    let mixed = ((seed << 44 ^ row << 22 ^ col) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 48) as usize
}

/// From -2 to 2.
fn value(seed: usize, row: usize, col: usize) -> f32 {
    (mix(seed, row, col) % 5) as f32 - 2.0
}

impl Case {
    pub fn new(fusion: Fusion, algorithm: Option<Algorithm>, [m, n, k]: [usize; 3]) -> Self {
        Self {
            fusion,
            algorithm,
            batches: 1,
            m,
            n,
            k,
            products: 1,
            dtypes: [DType::Bf16; 3],
            has_scale_per_line: [false; 2],
            has_bias: false,
            activation: None,
            is_packed: false,
            is_skewed: false,
            slack: 0,
        }
    }

    /// Each of the `fusions` with each algorithm.
    pub fn each(fusions: [Fusion; 3], shape: [usize; 3]) -> impl Iterator<Item = Self> {
        let with = move |&algorithm| fusions.map(|it| Self::new(it, Some(algorithm), shape));
        Matmul::DEVICE_ALGORITHMS.iter().flat_map(with)
    }

    pub fn all(shape: [usize; 3]) -> impl Iterator<Item = Self> {
        Self::each(SHARDED, shape)
    }

    pub fn is_gather(&self) -> bool {
        matches!(self.fusion, Fusion::Gather(_))
    }

    fn axis(&self) -> Axis {
        match self.fusion {
            Fusion::Gather(axis) | Fusion::Assemble(axis) => axis,
            _ => Axis::Rows,
        }
    }

    fn counts(&self, size: usize) -> Vec<usize> {
        let total = match self.axis() {
            Axis::Rows => self.m,
            Axis::K => self.k,
            _ => self.n,
        };
        let share = |rank| total / size + usize::from(rank < total % size);
        let mut counts = Vec::from_iter((0..size).map(share));
        if self.is_skewed {
            counts[size - 1] += std::mem::take(&mut counts[0]);
        }
        counts
    }

    pub fn matmul(&self, size: usize) -> Matmul {
        let matmul = Matmul::new(self.m, self.k).axis(self.axis()).batches(self.batches);
        let has_shards = self.is_skewed && self.fusion != Fusion::Reduce;
        let matmul = if has_shards { matmul.shards(&self.counts(size)) } else { matmul };
        self.algorithm.into_iter().fold(matmul, Matmul::algorithm)
    }

    /// What a rank has of A, of B, and of C.
    pub fn parts(&self, rank: usize, size: usize) -> [Part; 3] {
        let Self { fusion, batches, m, n, k, .. } = *self;
        let counts = self.counts(size);
        let start = counts[..rank].iter().sum();
        let own =
            |sharded, all| if fusion == sharded { start..start + counts[rank] } else { 0..all };
        let rows = |own: Range<usize>| {
            (0..batches).flat_map(|batch| batch * m + own.start..batch * m + own.end).collect()
        };
        let by_rows = if self.is_gather() { Fusion::Gather } else { Fusion::Assemble };
        [
            (rows(own(by_rows(Axis::Rows), m)), own(Fusion::Gather(Axis::K), k)),
            ((0..k).collect(), own(Fusion::Assemble(Axis::Columns), n)),
            (rows(own(Fusion::Scatter, m)), 0..n),
        ]
    }

    pub fn a(&self, rank: usize, round: usize) -> impl Fn(usize, usize) -> f32 + use<> {
        let seed = 10 * round + if self.is_gather() { 0 } else { rank };
        move |row, col| value(seed, row, col)
    }

    /// Before an activation, the sums are to be where it bends.
    pub fn b(&self, rank: usize, product: usize) -> impl Fn(usize, usize) -> f32 + use<> {
        let unit = if self.activation.is_some() { 0.125 } else { 1.0 };
        move |row, col| unit * value(1000 + 100 * rank + product, row, col)
    }

    /// It has bits that a sum would lose if it were rounded too early.
    pub fn bias(&self, col: usize) -> f32 {
        if self.has_bias { value(7, 0, col) * 65.0 / 128.0 } else { 0.0 }
    }

    /// That of a row of A, which is `factor` 0, or of a column of B.
    pub fn scale(&self, factor: usize, rank: usize, line: usize) -> f32 {
        let rank = if factor == 0 && self.is_gather() { 0 } else { rank };
        let line = if self.has_scale_per_line[factor] { line } else { 0 };
        let scales = [0.25, 0.5, 0.75, 1.5];
        if self.dtypes[0].is_fp8() { scales[mix(5 + factor, rank, line) % 4] } else { 1.0 }
    }

    /// Rank `me`'s rows of a product before the activation.
    pub fn sums(&self, (me, size): (usize, usize), product: usize, round: usize) -> Vec<f32> {
        let [.., (rows, cols)] = self.parts(me, size);
        let biases = Vec::from_iter(cols.map(|col| self.bias(col)));
        let mut sums = biases.repeat(rows.len());
        for rank in if self.is_gather() { me..me + 1 } else { 0..size } {
            let [(its_rows, _), (_, cols), _] = self.parts(rank, size);
            let (a, b) = (self.a(rank, round), self.b(rank, product));
            let scaled = |depth, col| b(depth, col) * self.scale(1, rank, col);
            let line = |depth| Vec::from_iter(cols.clone().map(|col| scaled(depth, col)));
            let weights = Vec::from_iter((0..self.k).map(line));
            let is_its = |row| self.is_gather() || its_rows.binary_search(row).is_ok();
            for (index, &row) in rows.iter().enumerate().filter(|(_, row)| is_its(row)) {
                let (sums, scale) =
                    (&mut sums[index * self.n..][cols.clone()], self.scale(0, rank, row));
                for (depth, weights) in weights.iter().enumerate() {
                    let a = a(row, depth) * scale;
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += a * weight);
                }
            }
        }
        sums
    }
}

pub fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        _ if x.abs() > 7.0 => x.max(0.0),
        _ => {
            // The normal distribution is 1/2 + density × (x + x³/3 + x⁵/15 + …).
            let terms = (1..100).scan(x, |term, index| {
                Some(std::mem::replace(term, *term * x * x / f64::from(2 * index + 1)))
            });
            x * (0.5 + (-x * x / 2.0).exp() / (2.0 * PI).sqrt() * terms.sum::<f64>())
        }
    }
}
