//! Seeded inputs of every rank, and what dispatch and combine must make of them.

use symheap::{Bf16, DType, ExpertLayout, F8E4M3, F8E5M2, F16};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    /// With empty slots and repeated experts. Each rank has another number of tokens.
    Ragged,
    /// All ranks have all their tokens, and name only the last expert.
    ToOne,
    /// Only one rank has tokens.
    FromOne,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub size: usize,
    pub experts: usize,
    pub top_k: usize,
    pub hidden: usize,
    pub max_tokens: usize,
    pub dtype: DType,
    pub fp8: Option<DType>,
    pub align: usize,
    pub is_padded: bool,
    pub routing: Routing,
}

/// A row of a rank's batches.
pub struct Row {
    pub index: usize,
    pub expert: usize,
    pub rank: usize,
    pub token: usize,
    pub slot: usize,
}

fn random(words: &[usize]) -> usize {
    let mix = |sum: u64, &word: &usize| {
        let product = (sum ^ word as u64).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        (product ^ product >> 31).wrapping_add(0x9E37_79B9_7F4A_7C15)
    };
    (words.iter().chain(&[1, 2]).fold(7, mix) >> 16) as usize
}

/// The bytes of the nearest `dtype`, and its value.
pub fn round(dtype: DType, value: f32) -> (Vec<u8>, f32) {
    macro_rules! through {
        ($type:ty) => {{
            let rounded = <$type>::from_f32(value);
            (rounded.to_bits().to_le_bytes().into(), rounded.to_f32())
        }};
    }
    match dtype {
        DType::F16 => through!(F16),
        DType::Bf16 => through!(Bf16),
        DType::F8E4M3 => through!(F8E4M3),
        DType::F8E5M2 => through!(F8E5M2),
        _ => (value.to_le_bytes().into(), value),
    }
}

pub fn bytes(dtype: DType, values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(|value| round(dtype, value).0).collect()
}

impl Case {
    pub fn new(size: usize, [experts, top_k, hidden, max_tokens]: [usize; 4]) -> Self {
        let (dtype, fp8, routing) = (DType::Bf16, None, Routing::Ragged);
        Self {
            size,
            experts,
            top_k,
            hidden,
            max_tokens,
            dtype,
            fp8,
            align: 1,
            is_padded: false,
            routing,
        }
    }

    pub fn seeded(size: usize, seed: usize) -> Self {
        let pick = |what, choices: &[usize]| choices[random(&[seed, size, what]) % choices.len()];
        let shape = [
            pick(0, &[1, 2, 7, 12, 33]),
            pick(1, &[1, 2, 3, 8, 11]),
            pick(2, &[1, 7, 16, 129, 144, 256]),
            pick(3, &[1, 5, 13, 40]),
        ];
        Self {
            dtype: [DType::Bf16, DType::F16, DType::F32][seed % 3],
            fp8: [None, Some(DType::F8E4M3), None, Some(DType::F8E5M2)][seed % 4],
            align: pick(4, &[1, 1, 4, 5]),
            is_padded: pick(5, &[0, 0, 0, 1]) == 1,
            ..Self::new(size, shape)
        }
    }

    pub fn layout(&self) -> ExpertLayout {
        let Self { experts, top_k, hidden, max_tokens, dtype, .. } = *self;
        let layout = ExpertLayout::new(experts, top_k, hidden, max_tokens, dtype).align(self.align);
        let layout = self.fp8.into_iter().fold(layout, ExpertLayout::fp8);
        if self.is_padded { layout.padded() } else { layout }
    }

    pub fn scales(&self) -> usize {
        self.fp8.map_or(0, |_| self.hidden.div_ceil(128))
    }

    /// A rank has as many in every round, so that a graph can replay them.
    pub fn tokens(&self, rank: usize) -> usize {
        match self.routing {
            Routing::Ragged if rank > 0 => random(&[rank, self.hidden]) % (self.max_tokens + 1),
            Routing::FromOne if rank + 1 != self.size => 0,
            _ => self.max_tokens,
        }
    }

    pub fn ids(&self, round: usize, rank: usize, token: usize) -> Vec<i64> {
        let id = |slot| match (self.routing, random(&[round, rank, token, slot])) {
            (Routing::ToOne, _) => self.experts as i64 - 1,
            (_, draw) if draw % 6 == 0 => -1,
            (_, draw) => (draw / 6 % self.experts) as i64,
        };
        (0..self.top_k).map(id).collect()
    }

    /// Their sizes differ so much that the order of a sum shows in its bits.
    fn values(&self, seed: &[usize], len: usize, dtype: DType) -> Vec<f32> {
        let seed = random(seed);
        let value = |draw: usize| (draw % 4001) as f32 / 2000.0 - 1.0;
        let scaled = |draw: usize| value(draw) * (1 << ((draw >> 20) % 10)) as f32 / 16.0;
        (0..len).map(|index| round(dtype, scaled(random(&[seed, index]))).1).collect()
    }

    pub fn token(&self, round: usize, rank: usize, token: usize) -> Vec<f32> {
        let mut values = self.values(&[1, round, rank, token], self.hidden, self.dtype);
        // What a scale must cope with.
        match token % 8 {
            1 => values[..self.hidden.min(128)].fill(0.0),
            2 => values[self.hidden / 2] = f32::NAN,
            3 => values[self.hidden - 1] = f32::NEG_INFINITY,
            _ => {}
        }
        values
    }

    /// A token as it arrives, and its scales.
    pub fn dispatched(&self, round: usize, rank: usize, token: usize) -> (Vec<u8>, Vec<u8>) {
        let values = self.token(round, rank, token);
        let Some(format) = self.fp8 else { return (bytes(self.dtype, values), Vec::new()) };
        let greatest = if format == DType::F8E4M3 { 448.0 } else { 57344.0 };
        let scale = |block: &[f32]| {
            let most = block.iter().fold(0.0_f32, |most, value| most.max(value.abs()));
            (most / greatest).max(f32::MIN_POSITIVE)
        };
        let scales = Vec::from_iter(values.chunks(128).map(scale));
        let scaled = values.iter().enumerate().map(|(index, value)| value / scales[index / 128]);
        (bytes(format, scaled), bytes(DType::F32, scales))
    }

    /// Those of empty slots must not be used.
    pub fn weights(&self, round: usize, rank: usize, token: usize) -> Vec<f32> {
        let weights = self.values(&[2, round, rank, token], self.top_k, DType::F32);
        let slots = self.ids(round, rank, token).into_iter().zip(weights);
        slots.map(|(id, weight)| if id == -1 { f32::NAN } else { weight }).collect()
    }

    /// What an expert makes of a token.
    pub fn result(&self, round: usize, expert: usize, rank: usize, token: usize) -> Vec<f32> {
        self.values(&[3, round, expert, rank, token], self.hidden, self.dtype)
    }

    pub fn sum(&self, round: usize, rank: usize, token: usize) -> Vec<f32> {
        let mut sums = vec![0.0; self.hidden];
        for (id, weight) in
            self.ids(round, rank, token).into_iter().zip(self.weights(round, rank, token))
        {
            let Ok(expert) = usize::try_from(id) else { continue };
            let terms = sums.iter_mut().zip(self.result(round, expert, rank, token));
            terms.for_each(|(sum, value)| *sum = weight.mul_add(value, *sum));
        }
        sums
    }

    /// The rows of the rank that has `experts`.
    pub fn rows(&self, round: usize, experts: impl Iterator<Item = usize>) -> Vec<Row> {
        let tokens =
            (0..self.size).flat_map(|rank| (0..self.tokens(rank)).map(move |it| (rank, it)));
        let tokens = Vec::from_iter(tokens.map(|(rank, it)| (rank, it, self.ids(round, rank, it))));
        let (mut rows, mut start) = (Vec::new(), 0);
        for expert in experts {
            let mut index = start;
            for &(rank, token, ref ids) in &tokens {
                if let Some(slot) = ids.iter().position(|&id| id == expert as i64) {
                    rows.push(Row { index, expert, rank, token, slot });
                    index += 1;
                }
            }
            let end = if self.is_padded { start + self.size * self.max_tokens } else { index };
            start = end.next_multiple_of(self.align);
        }
        rows
    }
}
