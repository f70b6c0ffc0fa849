//! A random fused matmul, of which every rank can work out every other's operands.

use std::ops::Range;

use fastrand::Rng;
use symheap::{
    Activation, Algorithm, Axis, DType, Matmul, Product, RawFactor, Scaling, Stream, Team,
    WeightLayout,
};

use super::array::Array;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusion {
    GatherFirst,
    ReduceScatter,
    AllReduce,
    AllGather,
}

#[derive(Debug)]
pub struct Case {
    seed: u64,
    pub fusion: Fusion,
    pub axis: Axis,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    /// Each rank's K, which differs only where each has its own A and B.
    pub depths: Vec<usize>,
    shards: Vec<usize>,
    /// Of A, B and C.
    pub dtypes: [DType; 3],
    /// Whether A's rows, and B's columns, have scales of their own.
    per_line: [bool; 2],
    pub has_bias: bool,
    pub activation: Option<Activation>,
    is_transposed: bool,
    gaps: [usize; 3],
}

impl Case {
    pub fn draw(seed: u64, size: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let (fusion, axis) = [
            (Fusion::GatherFirst, Axis::Rows),
            (Fusion::AllReduce, Axis::Rows),
            (Fusion::AllGather, Axis::Rows),
            (Fusion::ReduceScatter, Axis::Rows),
            (Fusion::GatherFirst, Axis::K),
            (Fusion::AllGather, Axis::Columns),
        ][seed as usize % 6];
        // A large one has several pieces, and as an all-reduce too many sums for one exchange.
        let (batches, is_large) = (random.usize(1..4), (seed / 6).is_multiple_of(4));
        let m = if is_large { random.usize(420..700) / batches } else { random.usize(..12) };
        let n = match fusion {
            Fusion::AllReduce if is_large => random.usize(160..200) / (size - 1).max(1),
            _ => random.usize(..if is_large { 20 } else { 70 }),
        };
        let mut depths =
            Vec::from_iter((0..size).map(|_| random.usize(..if is_large { 5 } else { 40 })));
        if fusion == Fusion::GatherFirst {
            depths = vec![depths[0]; size];
        }
        let total = [m, depths[0], n][Axis::ALL.iter().position(|&it| it == axis).unwrap()];
        let mut cuts = Vec::from_iter((1..size).map(|_| random.usize(..=total)).chain([0, total]));
        cuts.sort();
        let output = [DType::F32, DType::F16, DType::Bf16][random.usize(..3)];
        let is_fp8 = random.u8(..3) == 0;
        let mut factor =
            || if is_fp8 { [DType::F8E4M3, DType::F8E5M2][random.usize(..2)] } else { output };
        Self {
            dtypes: [factor(), factor(), output],
            shards: cuts.windows(2).map(|pair| pair[1] - pair[0]).collect(),
            per_line: [random.bool(), random.bool()],
            has_bias: random.bool(),
            activation: Activation::ALL.get(random.usize(..6)).copied(),
            is_transposed: random.bool(),
            gaps: [(); 3].map(|()| random.usize(..2) * random.usize(..9)),
            seed,
            fusion,
            axis,
            batches,
            m,
            n,
            depths,
        }
    }

    pub fn shard(&self, rank: usize) -> Range<usize> {
        let start = self.shards[..rank].iter().sum();
        start..start + self.shards[rank]
    }

    /// The rows of the whole stack that `rank` has, where they are sharded.
    pub fn rows_of(&self, rank: usize) -> Vec<usize> {
        let shard = self.shard(rank);
        (0..self.batches * self.m).filter(|row| shard.contains(&(row % self.m))).collect()
    }

    fn random(&self, place: [usize; 4]) -> Rng {
        let mix = |seed: u64, word: usize| Rng::with_seed(seed ^ word as u64).u64(..);
        Rng::with_seed(place.into_iter().fold(self.seed << 32, mix))
    }

    /// Whose A `rank` multiplies: a gathered one is the same for all.
    fn owner_of_a(&self, rank: usize) -> usize {
        if self.fusion == Fusion::GatherFirst { 0 } else { rank }
    }

    /// Small integers, which every type holds and which make a rank's product exact.
    pub fn a(&self, rank: usize, row: usize, l: usize) -> f32 {
        self.random([0, self.owner_of_a(rank), row, l]).i8(-7..=7).into()
    }

    /// Likewise, but in units that differ so much between ranks that the order of their sum shows.
    pub fn b(&self, rank: usize, l: usize, col: usize) -> f32 {
        let unit = if self.dtypes[1].is_fp8() { 0 } else { self.random([1, rank, 0, col]).u8(..3) };
        f32::from(self.random([2, rank, l, col]).i8(-7..=7))
            / [8.0, 2048.0, 8_388_608.0][usize::from(unit)]
    }

    /// That of a row of A, on `side` 0, or of a column of B.
    pub fn scale(&self, side: usize, rank: usize, line: usize) -> f32 {
        let rank = if side == 0 { self.owner_of_a(rank) } else { rank };
        let mut random = self.random([3, side, rank, if self.per_line[side] { line } else { 0 }]);
        if self.dtypes[side].is_fp8() { 0.1 + random.f32() } else { 1.0 }
    }

    pub fn bias(&self, rank: usize, col: usize) -> f32 {
        let rank = if self.fusion == Fusion::AllReduce { 0 } else { rank };
        f32::from(self.random([4, rank, 0, col]).i8(..)) / 32.0
    }

    /// The scales of those `lines`, and how to pass them.
    fn scales(&self, side: usize, rank: usize, lines: &[usize]) -> (Array, Scaling) {
        let (lines, scaling) = match self.per_line[side] {
            true => (lines, [Scaling::PerRow, Scaling::PerColumn][side]),
            false => (&[0][..], Scaling::PerTensor),
        };
        let scales = Array::blank(DType::F32, [1, lines.len()], 0);
        (scales.filled(&|_, at| self.scale(side, rank, lines[at])), scaling)
    }

    /// The bits of this rank's output.
    pub fn run(&self, team: &Team, algorithm: Algorithm, is_packed: bool) -> Vec<u32> {
        let (me, [a_type, b_type, c_type]) = (team.rank().index(), self.dtypes);
        let (all_rows, k) = (Vec::from_iter(0..self.batches * self.m), self.depths[me]);
        let is_gather = matches!(self.fusion, Fusion::GatherFirst | Fusion::AllGather);
        let rows =
            if is_gather && self.axis == Axis::Rows { self.rows_of(me) } else { all_rows.clone() };
        let own_or_all = |axis, len| if self.axis == axis { self.shard(me) } else { 0..len };
        let (ks, cols) =
            (own_or_all(Axis::K, k), Vec::from_iter(own_or_all(Axis::Columns, self.n)));

        let mut a = Array::blank(a_type, [rows.len(), ks.len()], self.gaps[0])
            .filled(&|row, l| self.a(me, rows[row], ks.start + l));
        let mut matmul = Matmul::new(self.m, k).batches(self.batches).input_stride(a.stride);
        if self.fusion != Fusion::AllReduce {
            matmul = matmul.axis(self.axis).shards(&self.shards);
        }
        let (matmul, layout) = (&matmul.algorithm(algorithm), WeightLayout::new(k, cols.len()));
        let (mut b, layout) = match self.is_transposed {
            true => (
                Array::blank(b_type, [cols.len(), k], self.gaps[1])
                    .filled(&|col, l| self.b(me, l, cols[col])),
                layout.transposed(),
            ),
            false => (
                Array::blank(b_type, [k, cols.len()], self.gaps[1])
                    .filled(&|l, col| self.b(me, l, cols[col])),
                layout,
            ),
        };
        let layout = layout.stride(b.stride);
        // SAFETY: the array is alive.
        let packed = unsafe { team.pack_weights_raw(b.raw(), layout, Stream::DEFAULT) };
        let packed = packed.unwrap();
        let (mut input, mut weights) = (RawFactor::from(a.raw()), RawFactor::from(b.raw()));
        if is_packed {
            weights = RawFactor::from(&packed);
            drop(std::mem::replace(&mut b, Array::blank(b_type, [0, 0], 0)));
        }
        let scaled_rows = if self.fusion == Fusion::GatherFirst { &all_rows } else { &rows };
        let [mut of_a, mut of_b] = [self.scales(0, me, scaled_rows), self.scales(1, me, &cols)];
        if a_type.is_fp8() {
            (input, weights) =
                (input.scaled(of_a.0.raw(), of_a.1), weights.scaled(of_b.0.raw(), of_b.1));
        }

        let height = if self.fusion == Fusion::ReduceScatter {
            self.rows_of(me).len()
        } else {
            all_rows.len()
        };
        let mut c = Array::blank(c_type, [height, self.n], self.gaps[2]);
        let mut bias =
            Array::blank(c_type, [1, cols.len()], 0).filled(&|_, col| self.bias(me, cols[col]));
        let mut product = Product::new(weights, c.raw(), self.n).output_stride(c.stride);
        product.bias = self.has_bias.then(|| bias.raw().into());
        product = self.activation.into_iter().fold(product, Product::activation);
        if !is_packed {
            product = if self.is_transposed { product.transposed() } else { product }
                .weight_stride(b.stride);
        }
        let stream = Stream::DEFAULT;
        // SAFETY: the arrays outlive the call, which on the host has run when it returns.
        let outcome = unsafe {
            match self.fusion {
                Fusion::GatherFirst => {
                    team.all_gather_matmul_raw(matmul, input, &[product], None, stream)
                }
                Fusion::ReduceScatter => {
                    team.matmul_reduce_scatter_raw(matmul, input, &product, stream)
                }
                Fusion::AllReduce => team.matmul_all_reduce_raw(matmul, input, &product, stream),
                Fusion::AllGather => team.matmul_all_gather_raw(matmul, input, &product, stream),
            }
        };
        outcome.unwrap_or_else(|error| panic!("{error}: {self:?}"));
        c.bits()
    }
}
