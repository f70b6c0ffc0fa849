//! One rank's buffers for a case.

use symheap::{
    Bf16, Buffer, DType, DeviceMemory, F8E4M3, F8E5M2, F16, PackedWeights, Precision, Product,
    RawFactor, RawSlice, Result, Scaling, Stream, Team, WeightLayout, World,
};

use super::case::{Case, Fusion, Part, activate};

pub struct Rig {
    pub case: Case,
    pub team: Team,
    /// What this rank has of A, B and C.
    parts: [Part; 3],
    /// Odd ranks have their input outside the heap.
    input: (Buffer<u8>, Tensor),
    products: Vec<(Tensor, Option<PackedWeights>, Tensor)>,
    /// Of A and of B, with FP8.
    scales: Option<[Tensor; 2]>,
    bias: Option<Tensor>,
    gathered: Option<Tensor>,
}

struct Tensor {
    memory: DeviceMemory,
    dtype: DType,
}

fn encode(dtype: DType, values: &[f32]) -> Vec<u8> {
    let bits = |&value: &f32| match dtype {
        DType::F32 => value.to_bits(),
        DType::F16 => F16::from_f32(value).to_bits().into(),
        DType::Bf16 => Bf16::from_f32(value).to_bits().into(),
        DType::F8E4M3 => F8E4M3::from_f32(value).to_bits().into(),
        _ => F8E5M2::from_f32(value).to_bits().into(),
    };
    values.iter().flat_map(|it| bits(it).to_le_bytes().into_iter().take(dtype.size())).collect()
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let value = |bytes: &[u8]| match (dtype, u16::from_le_bytes([bytes[0], bytes[1]])) {
        (DType::F16, bits) => F16::from_bits(bits).to_f32(),
        (DType::Bf16, bits) => Bf16::from_bits(bits).to_f32(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()),
    };
    bytes.chunks(dtype.size()).map(value).collect()
}

fn matrix((rows, cols): &Part, value: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    let cells = rows.iter().flat_map(|&row| cols.clone().map(move |col| (row, col)));
    cells.map(|(row, col)| value(row, col)).collect()
}

impl Tensor {
    fn new(world: &World, dtype: DType, values: &[f32]) -> Self {
        let mut memory = world.gpu().unwrap().allocate(values.len() * dtype.size()).unwrap();
        memory.write(0, &encode(dtype, values)).unwrap();
        Self { memory, dtype }
    }

    fn len(&self) -> usize {
        self.memory.bytes() / self.dtype.size()
    }

    fn raw(&self) -> RawSlice {
        RawSlice::new(self.memory.as_ptr(), self.len(), self.dtype)
    }

    fn values(&self) -> Vec<f32> {
        let mut bytes = vec![0; self.memory.bytes()];
        self.memory.read(0, &mut bytes).unwrap();
        decode(self.dtype, &bytes)
    }
}

/// What outputs start as. No sum gives it.
const UNWRITTEN: f32 = -49152.0;

impl Rig {
    /// Collective over `team`. The inputs are those of round 0.
    pub fn new(world: &World, team: &Team, case: Case) -> Self {
        let (Case { batches, m, n, k, dtypes: [a, b, c], .. }, me) = (case, team.rank().index());
        let parts = case.parts(me, team.size());
        let [(rows, depths), (_, cols), (output_rows, _)] = &parts;
        let unwritten = |dtype, len| Tensor::new(world, dtype, &vec![UNWRITTEN; len]);
        let product = |index: usize| {
            let (weight, layout) = (case.b(me, index), WeightLayout::new(k, cols.len()));
            let transposed =
                || matrix(&(cols.clone().collect(), 0..k), |col, row| weight(row, col));
            let (stored, layout) = match (index + me) % 2 {
                0 => (matrix(&parts[1], &weight), layout),
                _ => (transposed(), layout.transposed()),
            };
            let weights = Tensor::new(world, b, &stored);
            // SAFETY: the weights outlive the call, which waits.
            let pack = || unsafe { team.pack_weights_raw(weights.raw(), layout, Stream::DEFAULT) };
            let packed = case.is_packed.then(pack).transpose().unwrap();
            (weights, packed, unwritten(c, output_rows.len() * (n + case.slack)))
        };
        let scales = |factor: usize| {
            let lines = match factor {
                _ if !case.has_scale_per_line[factor] => vec![0],
                0 => if case.is_gather() { output_rows } else { rows }.clone(),
                _ => cols.clone().collect(),
            };
            let scales = lines.into_iter().map(|line| case.scale(factor, me, line));
            Tensor::new(world, DType::F32, &Vec::from_iter(scales))
        };
        let bias = Vec::from_iter(cols.clone().map(|col| case.bias(col)));
        let in_heap = team.allocate(batches * m * k * a.size()).unwrap();
        let mut rig = Self {
            case,
            team: team.clone(),
            input: (in_heap, unwritten(a, rows.len() * depths.len())),
            products: (0..if case.is_gather() { case.products } else { 1 }).map(product).collect(),
            scales: a.is_fp8().then(|| [0, 1].map(scales)),
            bias: case.has_bias.then(|| Tensor::new(world, c, &bias)),
            gathered: (case.is_gather() && !a.is_fp8()).then(|| unwritten(a, batches * m * k)),
            parts,
        };
        rig.load(0);
        rig
    }

    fn me(&self) -> usize {
        self.team.rank().index()
    }

    pub fn load(&mut self, round: usize) {
        self.load_with(self.case.a(self.me(), round));
    }

    /// Some values are so large that a sum loses the others, unless they have cancelled first.
    pub fn load_cancelling(&mut self) {
        let a = self.case.a(self.me(), 0);
        let scale =
            |row: usize, col: usize| if (row + col).is_multiple_of(97) { 1 << 28 } else { 1 };
        self.load_with(|row, col| a(row, col) * scale(row, col) as f32);
    }

    fn load_with(&mut self, a: impl Fn(usize, usize) -> f32) {
        let input = encode(self.case.dtypes[0], &matrix(&self.parts[0], a));
        self.input.0.write(0, &input).unwrap();
        self.input.1.memory.write(0, &input).unwrap();
    }

    /// Of the first product.
    pub fn output_bits(&self) -> Vec<u32> {
        self.products[0].2.values().into_iter().map(f32::to_bits).collect()
    }

    pub fn clear_output(&mut self) {
        let memory = &mut self.products[0].2.memory;
        memory.write(0, &vec![0_u8; memory.bytes()]).unwrap();
    }

    pub fn prepare(&self) {
        let (Case { fusion, n, dtypes: [a, b, c], .. }, team) = (self.case, &self.team);
        let (matmul, precision) = (&self.case.matmul(team.size()), Precision::new(a, b, c));
        match fusion {
            Fusion::Gather(_) => team.prepare_all_gather_matmul(matmul, precision),
            Fusion::Scatter => team.prepare_matmul_reduce_scatter(matmul, precision, n),
            Fusion::Reduce => team.prepare_matmul_all_reduce(matmul, precision, n),
            Fusion::Assemble(_) => team.prepare_matmul_all_gather(matmul, precision, n),
        }
        .unwrap();
    }

    fn scaled(&self, values: RawFactor, factor: usize) -> RawFactor {
        let scaling = match self.case.has_scale_per_line[factor] {
            true => [Scaling::PerRow, Scaling::PerColumn][factor],
            false => Scaling::PerTensor,
        };
        self.scales.as_ref().map_or(values, |scales| values.scaled(scales[factor].raw(), scaling))
    }

    fn product(&self, index: usize) -> Product<RawFactor, RawSlice> {
        let (Case { n, slack, activation, .. }, (weights, packed, output)) =
            (self.case, &self.products[index]);
        let weights = packed.as_ref().map_or(weights.raw().into(), RawFactor::from);
        let mut product =
            Product::new(self.scaled(weights, 1), output.raw(), n).output_stride(n + slack);
        product.bias = self.bias.as_ref().map(|bias| bias.raw().into());
        let is_transposed = packed.is_none() && (index + self.me()) % 2 == 1;
        let product = if is_transposed { product.transposed() } else { product };
        activation.into_iter().fold(product, Product::activation)
    }

    pub fn queue(&self, stream: Stream) -> Result<()> {
        let (team, matmul) = (&self.team, &self.case.matmul(self.team.size()));
        let (in_heap, outside) = &self.input;
        let in_heap = RawSlice::new(in_heap.as_ptr().cast(), outside.len(), outside.dtype);
        let input = self.scaled([in_heap, outside.raw()][self.me() % 2].into(), 0);
        let products = Vec::from_iter((0..self.products.len()).map(|index| self.product(index)));
        // SAFETY: each test keeps its rigs until it has waited for the stream.
        unsafe {
            match self.case.fusion {
                Fusion::Gather(_) => {
                    let gathered = self.gathered.as_ref().map(Tensor::raw);
                    team.all_gather_matmul_raw(matmul, input, &products, gathered, stream)
                }
                Fusion::Scatter => {
                    team.matmul_reduce_scatter_raw(matmul, input, &products[0], stream)
                }
                Fusion::Reduce => team.matmul_all_reduce_raw(matmul, input, &products[0], stream),
                Fusion::Assemble(_) => {
                    team.matmul_all_gather_raw(matmul, input, &products[0], stream)
                }
            }
        }
    }

    pub fn run(&self, stream: Stream) -> Result<()> {
        self.queue(stream).and_then(|()| self.team.synchronize(stream))
    }

    #[track_caller]
    pub fn assert_has(&self, round: usize) {
        let (case, Case { n, k, slack, dtypes: [.., dtype], .. }) = (self.case, self.case);
        let rounded = |values: &[f32]| decode(dtype, &encode(dtype, values));
        for (index, (.., output)) in self.products.iter().enumerate() {
            // The least and the greatest result that is rounded once from nearly the right number.
            let bound = |sign: f64| {
                move |&sum: &f32| match case.activation {
                    Some(it) => {
                        (activate(it, sum.into()) + sign * 1e-6 * f64::from(sum.abs())) as f32
                    }
                    None => sum,
                }
            };
            let sums = case.sums((self.me(), self.team.size()), index, round);
            let [low, high] =
                [-1.0, 1.0].map(|sign| rounded(&Vec::from_iter(sums.iter().map(bound(sign)))));
            for (at, found) in output.values().into_iter().enumerate() {
                let (row, col) = (at / (n + slack), at % (n + slack));
                let expected = match col < n {
                    true => low[row * n + col]..=high[row * n + col],
                    false => UNWRITTEN..=UNWRITTEN,
                };
                assert!(
                    expected.contains(&found),
                    "({row}, {col}): {found}, not {expected:?}: {case:?}"
                );
            }
        }
        if let Some(gathered) = &self.gathered {
            let expected = matrix(&(self.parts[2].0.clone(), 0..k), case.a(self.me(), round));
            assert!(gathered.values() == expected, "the gathered A: {case:?}");
        }
    }
}
