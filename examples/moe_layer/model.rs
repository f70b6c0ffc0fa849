//! The parts of the layer. Their weights are seeded noise, so any process can make any of them.

use fastrand::Rng;

/// The elements of a token.
pub const HIDDEN: usize = 128;
const INNER: usize = 256;

pub struct Model {
    pub experts: usize,
    pub top_k: usize,
    router: Linear,
    /// Every token goes through this expert too, on its own rank.
    pub shared: Expert,
}

impl Model {
    pub fn new(experts: usize, top_k: usize) -> Self {
        let rng = &mut Rng::with_seed(u64::MAX);
        Self { experts, top_k, router: Linear::new(rng, HIDDEN, experts), shared: Expert::new(rng) }
    }

    pub fn expert(&self, id: usize) -> Expert {
        Expert::new(&mut Rng::with_seed(id as u64))
    }

    /// The experts with the highest scores, and as their weights the softmax of those.
    pub fn route(&self, token: &[f32]) -> Vec<(usize, f32)> {
        let mut scores = Vec::from_iter(self.router.apply(token).enumerate());
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        scores.truncate(self.top_k);
        let highest = scores[0].1;
        let total: f32 = scores.iter().map(|(_, score)| (score - highest).exp()).sum();
        scores.into_iter().map(|(id, score)| (id, (score - highest).exp() / total)).collect()
    }
}

/// A gated MLP: `down(silu(gate(x)) × up(x))`.
pub struct Expert {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Expert {
    fn new(rng: &mut Rng) -> Self {
        let [gate, up] = [(); 2].map(|()| Linear::new(rng, HIDDEN, INNER));
        Self { gate, up, down: Linear::new(rng, INNER, HIDDEN) }
    }

    /// Replaces each of `tokens` by the expert's output for it.
    pub fn apply(&self, tokens: &mut [f32]) {
        for token in tokens.chunks_mut(HIDDEN) {
            let pairs = self.gate.apply(token).zip(self.up.apply(token));
            let inner = Vec::from_iter(pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up));
            token.iter_mut().zip(self.down.apply(&inner)).for_each(|(old, new)| *old = new);
        }
    }
}

/// A row of weights for each output.
struct Linear(Vec<f32>);

impl Linear {
    fn new(rng: &mut Rng, inputs: usize, outputs: usize) -> Self {
        Self(noise(rng, inputs * outputs, (3.0 / inputs as f32).sqrt()))
    }

    fn apply(&self, input: &[f32]) -> impl Iterator<Item = f32> {
        self.0.chunks(input.len()).map(move |row| row.iter().zip(input).map(|(w, x)| w * x).sum())
    }
}

pub fn sample_tokens(count: usize) -> Vec<f32> {
    noise(&mut Rng::with_seed(u64::MAX - 1), count * HIDDEN, 2.0)
}

fn noise(rng: &mut Rng, len: usize, largest: f32) -> Vec<f32> {
    (0..len).map(|_| largest * (2.0 * rng.f32() - 1.0)).collect()
}
