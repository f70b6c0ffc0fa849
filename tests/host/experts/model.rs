//! What dispatch and combine must give, computed in one process from every rank's inputs.

use fastrand::Rng;
use symheap::{Bf16, DType, ExpertLayout, F8E4M3, F8E5M2, F16};

#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub size: usize,
    pub experts: usize,
    pub top_k: usize,
    pub hidden: usize,
    pub max_tokens: usize,
    pub dtype: DType,
    pub fp8: Option<DType>,
    pub align: usize,
    pub is_padded: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Routing {
    /// Any number of tokens, with some ids of -1 and some repeated.
    Ragged,
    /// Every token that there may be, with no id of -1.
    Full,
    /// Every id of every token that there may be names this expert.
    AllTo(usize),
    /// Only this rank has tokens.
    OnlyFrom(usize),
    /// Every id is -1.
    Nowhere,
}

/// One rank's inputs.
pub struct Source {
    pub ids: Vec<i64>,
    pub weights: Vec<f32>,
    /// Each is one of the layer's dtype.
    pub values: Vec<f32>,
}

/// A row that a rank receives.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub row: usize,
    pub expert: usize,
    pub rank: usize,
    pub token: usize,
    pub slot: usize,
}

/// The bytes of `values` rounded to `dtype`, with one NaN for all.
pub fn encode(dtype: DType, values: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len() * dtype.size());
    for value in values.iter().map(|&it| if it.is_nan() { f32::from_bits(0x7fc0_0000) } else { it })
    {
        match dtype {
            DType::F32 => bytes.extend(value.to_ne_bytes()),
            DType::F16 => bytes.extend(F16::from_f32(value).to_bits().to_ne_bytes()),
            DType::Bf16 => bytes.extend(Bf16::from_f32(value).to_bits().to_ne_bytes()),
            DType::F8E4M3 => bytes.push(F8E4M3::from_f32(value).to_bits()),
            _ => bytes.push(F8E5M2::from_f32(value).to_bits()),
        }
    }
    bytes
}

impl Layer {
    pub fn new(
        size: usize,
        [experts, top_k, hidden, max_tokens]: [usize; 4],
        dtype: DType,
    ) -> Self {
        let (fp8, align, is_padded) = (None, 1, false);
        Self { size, experts, top_k, hidden, max_tokens, dtype, fp8, align, is_padded }
    }

    pub fn random(size: usize, rng: &mut Rng) -> Self {
        // Around a vector block, a block of scales and the part of a row that is summed at once.
        let hidden = rng.choice([1, 7, 63, 64, 65, 128, 129, 300, 1024, 1100, 2177]).unwrap();
        let top_k = rng.choice([1, 2, 3, 4, 8, 32]).unwrap();
        let shape = [rng.usize(1..=3 * size + 2), top_k, hidden, rng.usize(1..=12)];
        let dtype = rng.choice([DType::F32, DType::F16, DType::Bf16]).unwrap();
        Self {
            fp8: rng.choice([None, None, None, Some(DType::F8E4M3), Some(DType::F8E5M2)]).unwrap(),
            align: rng.choice([1, 1, 3, 8]).unwrap(),
            is_padded: rng.u8(..4) == 0,
            ..Self::new(size, shape, dtype)
        }
    }

    pub fn layout(&self) -> ExpertLayout {
        let Self { experts, top_k, hidden, max_tokens, dtype, .. } = *self;
        let layout = ExpertLayout::new(experts, top_k, hidden, max_tokens, dtype).align(self.align);
        let layout = self.fp8.map_or(layout, |format| layout.fp8(format));
        if self.is_padded { layout.padded() } else { layout }
    }

    /// Dealt out one by one, and then numbered in the order of the ranks.
    pub fn experts_of(&self, rank: usize) -> std::ops::Range<usize> {
        let dealt = |below: usize| (0..self.experts).filter(|it| it % self.size < below).count();
        dealt(rank)..dealt(rank + 1)
    }

    fn round(&self, value: f32) -> f32 {
        match self.dtype {
            DType::F16 => F16::from_f32(value).to_f32(),
            DType::Bf16 => Bf16::from_f32(value).to_f32(),
            _ => value,
        }
    }

    /// Every rank's inputs. Their magnitudes vary, so that another order of additions shows.
    pub fn sources(&self, routing: Routing, seed: u64) -> Vec<Source> {
        let rng = &mut Rng::with_seed(seed);
        let number = |rng: &mut Rng| (rng.f32() - 0.5) * (1 << rng.u32(..9)) as f32;
        let source = |rank| {
            let tokens = match routing {
                Routing::Ragged => rng.usize(..=self.max_tokens),
                Routing::OnlyFrom(only) if only != rank => 0,
                _ => self.max_tokens,
            };
            let id = |_| match routing {
                Routing::Nowhere => -1,
                Routing::Ragged if rng.u8(..5) == 0 => -1,
                Routing::AllTo(expert) => expert as i64,
                _ => rng.i64(0..self.experts as i64),
            };
            let ids = Vec::from_iter((0..tokens * self.top_k).map(id));
            let weights =
                ids.iter().map(|&id| if id < 0 { f32::NAN } else { number(rng) }).collect();
            let values = (0..tokens * self.hidden).map(|_| self.round(number(rng))).collect();
            Source { ids, weights, values }
        };
        (0..self.size).map(source).collect()
    }

    pub fn token<'a>(&self, source: &'a Source, token: usize) -> &'a [f32] {
        &source.values[token * self.hidden..][..self.hidden]
    }

    /// The rows of `rank`, and its experts' counts.
    pub fn arrivals(&self, sources: &[Source], rank: usize) -> (Vec<Arrival>, Vec<i32>) {
        let (mut arrivals, mut counts, mut start) = (Vec::new(), Vec::new(), 0);
        for expert in self.experts_of(rank) {
            let mut count = 0;
            for (rank, source) in sources.iter().enumerate() {
                for (token, ids) in source.ids.chunks(self.top_k).enumerate() {
                    if let Some(slot) = ids.iter().position(|&id| id == expert as i64) {
                        arrivals.push(Arrival { row: start + count, expert, rank, token, slot });
                        count += 1;
                    }
                }
            }
            counts.push(count as i32);
            start += if self.is_padded { self.size * self.max_tokens } else { count };
            start = start.div_ceil(self.align) * self.align;
        }
        (arrivals, counts)
    }

    /// The elements and the scales that a token is dispatched as.
    pub fn on_the_wire(&self, token: &[f32]) -> (Vec<u8>, Vec<u8>) {
        let Some(format) = self.fp8 else { return (encode(self.dtype, token), Vec::new()) };
        let largest = if format == DType::F8E4M3 { 448.0 } else { 57344.0 };
        let (mut scaled, mut scales) = (Vec::new(), Vec::new());
        for block in token.chunks(128) {
            let greatest = block.iter().fold(0.0_f32, |most, it| most.max(it.abs()));
            let scale = f32::max(greatest / largest, f32::MIN_POSITIVE);
            scaled.extend(block.iter().map(|value| value / scale));
            scales.push(scale);
        }
        (encode(format, &scaled), encode(DType::F32, &scales))
    }

    /// What `expert` makes of a token in combine number `pass`.
    pub fn result(&self, token: &[f32], expert: usize, pass: usize) -> Vec<f32> {
        let factor = 1.0 + (expert + 5 * pass) as f32 / 16.0;
        token.iter().map(|value| self.round(value * factor)).collect()
    }

    /// The output of the rank that has `source`.
    pub fn combined(&self, source: &Source, pass: usize) -> Vec<u8> {
        let mut sums = vec![0.0; source.values.len()];
        for (slot, (&id, weight)) in source.ids.iter().zip(&source.weights).enumerate() {
            let (token, Ok(expert)) = (slot / self.top_k, usize::try_from(id)) else { continue };
            let result = self.result(self.token(source, token), expert, pass);
            for (sum, value) in sums[token * self.hidden..].iter_mut().zip(result) {
                *sum = weight.mul_add(value, *sum);
            }
        }
        encode(self.dtype, &sums)
    }
}
