//! One rank's buffers for a fused op on small integers, whose sums are exact in any order.

use std::ops::Range;

use symheap::{
    Algorithm, Axis, Bf16, Buffer, DType, DeviceMemory, Matmul, Product, RawSlice, Result, Stream,
    Team, World,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusion {
    Gather(Axis),
    Scatter,
}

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
}

impl Case {
    /// Each op with each algorithm.
    pub fn all([m, n, k]: [usize; 3]) -> impl Iterator<Item = Self> {
        let fusions = [Fusion::Gather(Axis::Rows), Fusion::Gather(Axis::K), Fusion::Scatter];
        Matmul::DEVICE_ALGORITHMS.iter().flat_map(move |&algorithm| {
            let algorithm = Some(algorithm);
            fusions.map(|fusion| Self { fusion, algorithm, batches: 1, m, n, k, products: 1 })
        })
    }

    fn matmul(&self) -> Matmul {
        let axis = if let Fusion::Gather(axis) = self.fusion { axis } else { Axis::Rows };
        let matmul = Matmul::new(self.m, self.k).axis(axis).batches(self.batches);
        self.algorithm.into_iter().fold(matmul, Matmul::algorithm)
    }
}

pub struct Rig {
    pub case: Case,
    pub team: Team,
    /// Odd ranks have their input outside the heap.
    input: (Buffer<Bf16>, DeviceMemory),
    /// The weights and the output of each.
    products: Vec<[DeviceMemory; 2]>,
    gathered: DeviceMemory,
}

/// From -2 to 2.
fn value(seed: usize, row: usize, col: usize) -> f32 {
    let mixed = ((seed << 44 ^ row << 22 ^ col) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 48) as f32 % 5.0 - 2.0
}

fn matrix(rows: &[usize], cols: Range<usize>, value: impl Fn(usize, usize) -> f32) -> Vec<Bf16> {
    let cells = rows.iter().flat_map(|&row| cols.clone().map(move |col| (row, col)));
    cells.map(|(row, col)| Bf16::from_f32(value(row, col))).collect()
}

fn raw(memory: &DeviceMemory) -> RawSlice {
    RawSlice::new(memory.as_ptr(), memory.bytes() / size_of::<Bf16>(), DType::Bf16)
}

impl Rig {
    /// Collective over `team`. The inputs are those of round 0.
    pub fn new(world: &World, team: &Team, case: Case) -> Self {
        let Case { batches, m, n, k, .. } = case;
        let allocate = |len| world.gpu().unwrap().allocate(len * size_of::<Bf16>()).unwrap();
        let mut rig = Self {
            case,
            team: team.clone(),
            input: (team.allocate(batches * m * k).unwrap(), allocate(batches * m * k)),
            products: Vec::new(),
            gathered: allocate(batches * m * k),
        };
        let me = team.rank().index();
        for index in 0..if case.fusion == Fusion::Scatter { 1 } else { case.products } {
            let weight = |row, col| rig.weight(me, index, row, col);
            let stored = match rig.is_transposed(index) {
                true => matrix(&Vec::from_iter(0..n), 0..k, |col, row| weight(row, col)),
                false => matrix(&Vec::from_iter(0..k), 0..n, weight),
            };
            let mut weights = allocate(k * n);
            weights.write(0, &stored).unwrap();
            rig.products.push([weights, allocate(rig.rows(Fusion::Scatter).len() * n)]);
        }
        rig.load(0);
        rig
    }

    fn is_transposed(&self, product: usize) -> bool {
        (product + self.team.rank().index()) % 2 == 1
    }

    fn weight(&self, rank: usize, product: usize, row: usize, col: usize) -> f32 {
        value(1000 + 100 * rank + product, row, col)
    }

    fn a(&self, rank: usize, round: usize) -> impl Fn(usize, usize) -> f32 + use<> {
        let seed = 10 * round + if self.case.fusion == Fusion::Scatter { rank } else { 0 };
        move |row, col| value(seed, row, col)
    }

    /// This rank's rows if the op is `sharded`, and otherwise all.
    fn rows(&self, sharded: Fusion) -> Vec<usize> {
        let Case { fusion, batches, m, .. } = self.case;
        let own = if fusion == sharded { self.team.shard(m, self.team.rank()) } else { 0..m };
        (0..batches).flat_map(|batch| batch * m + own.start..batch * m + own.end).collect()
    }

    fn cols(&self) -> Range<usize> {
        match self.case.fusion {
            Fusion::Gather(Axis::K) => self.team.shard(self.case.k, self.team.rank()),
            _ => 0..self.case.k,
        }
    }

    pub fn load(&mut self, round: usize) {
        self.load_with(self.a(self.team.rank().index(), round));
    }

    /// Some values are so large that a sum loses the others, unless they have cancelled first.
    pub fn load_cancelling(&mut self) {
        let a = self.a(self.team.rank().index(), 0);
        let scale =
            |row: usize, col: usize| if (row + col).is_multiple_of(97) { 1 << 28 } else { 1 };
        self.load_with(|row, col| a(row, col) * scale(row, col) as f32);
    }

    fn load_with(&mut self, a: impl Fn(usize, usize) -> f32) {
        let input = matrix(&self.rows(Fusion::Gather(Axis::Rows)), self.cols(), a);
        self.input.0.write(0, &input).unwrap();
        self.input.1.write(0, &input).unwrap();
    }

    /// Of the first product.
    pub fn output_bits(&self) -> Vec<u32> {
        let mut found = vec![Bf16::default(); self.rows(Fusion::Scatter).len() * self.case.n];
        self.products[0][1].read(0, &mut found).unwrap();
        found.into_iter().map(|element| element.to_f32().to_bits()).collect()
    }

    pub fn clear_output(&mut self) {
        let zeros = vec![Bf16::default(); self.rows(Fusion::Scatter).len() * self.case.n];
        self.products[0][1].write(0, &zeros).unwrap();
    }

    pub fn prepare(&self) {
        let Case { fusion, n, .. } = self.case;
        let matmul = &self.case.matmul();
        match fusion {
            Fusion::Gather(_) => self.team.prepare_all_gather_matmul(matmul, DType::Bf16),
            Fusion::Scatter => self.team.prepare_matmul_reduce_scatter(matmul, DType::Bf16, n),
        }
        .unwrap();
    }

    pub fn queue(&self, stream: Stream) -> Result<()> {
        let (team, matmul) = (&self.team, &self.case.matmul());
        let input = [self.input.0.as_ptr().cast(), self.input.1.as_ptr().cast_const()];
        let len = self.rows(Fusion::Gather(Axis::Rows)).len() * self.cols().len();
        let input = RawSlice::new(input[team.rank().index() % 2], len, DType::Bf16);
        let describe = |(index, [weights, output]): (usize, &[DeviceMemory; 2])| {
            let product = Product::new(raw(weights), raw(output), self.case.n);
            if self.is_transposed(index) { product.transposed() } else { product }
        };
        let products: Vec<_> = self.products.iter().enumerate().map(describe).collect();
        // SAFETY: each test keeps its rigs until it has waited for the stream.
        unsafe {
            match self.case.fusion {
                Fusion::Gather(_) => {
                    let gathered = Some(raw(&self.gathered));
                    team.all_gather_matmul_raw(matmul, input, &products, gathered, stream)
                }
                Fusion::Scatter => {
                    team.matmul_reduce_scatter_raw(matmul, input, &products[0], stream)
                }
            }
        }
    }

    pub fn run(&self, stream: Stream) -> Result<()> {
        self.queue(stream).and_then(|()| self.team.synchronize(stream))
    }

    #[track_caller]
    pub fn assert_has(&self, round: usize) {
        let (Case { fusion, n, k, .. }, me) = (self.case, self.team.rank().index());
        let rows = self.rows(Fusion::Scatter);
        let ranks = if fusion == Fusion::Scatter { 0..self.team.size() } else { me..me + 1 };
        for (index, [_, output]) in self.products.iter().enumerate() {
            let mut sums = vec![0.0; rows.len() * n];
            for (rank, depth) in ranks.clone().flat_map(|rank| (0..k).map(move |it| (rank, it))) {
                let weights =
                    Vec::from_iter((0..n).map(|col| self.weight(rank, index, depth, col)));
                for (sums, &row) in sums.chunks_mut(n).zip(&rows) {
                    let a = self.a(rank, round)(row, depth);
                    sums.iter_mut().zip(&weights).for_each(|(sum, weight)| *sum += a * weight);
                }
            }
            self.assert_holds(output, &Vec::from_iter(sums.into_iter().map(Bf16::from_f32)));
        }
        if fusion != Fusion::Scatter {
            self.assert_holds(&self.gathered, &matrix(&rows, 0..k, self.a(me, round)));
        }
    }

    #[track_caller]
    fn assert_holds(&self, memory: &DeviceMemory, expected: &[Bf16]) {
        let mut found = vec![Bf16::default(); expected.len()];
        memory.read(0, &mut found).unwrap();
        let wrong = found.iter().zip(expected).position(|(a, b)| a.to_f32() != b.to_f32());
        assert_eq!(wrong.map(|at| (at, found[at], expected[at])), None, "{:?}", self.case);
    }
}
