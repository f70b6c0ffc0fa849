//! GPT-2's MLP layers, sharded over the ranks.
//!
//! Between layers a rank holds some of the tokens. Within a layer it holds some of the neurons, for
//! all tokens. All-gather-matmul leads from the one to the other, and matmul-reduce-scatter back.
//!
//! It runs unchanged on any driver. On a GPU the weights stay in device memory, the fused ops run
//! there, and the steps between them run on the CPU.

use anyhow::Result;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use symheap::{Buffer, Collective, Matmul, Part, Product, World};

use crate::activations::{gelu, layer_norm};
use crate::model::{Layer, Model};
use crate::trace::Trace;

/// The activations that a thread takes at a time.
const GELU_CHUNK: usize = 16_384;

/// One rank's part of the model, and of the tokens that go through it.
pub struct ParallelMlp<'a> {
    world: &'a World,
    threads: ThreadPool,
    layers: Vec<LayerShard>,
    tokens: usize,
    width: usize,
    own_neurons: usize,
    /// Own tokens × width, as are the next four.
    embeddings: Vec<f32>,
    residual: Vec<f32>,
    normalised: Vec<f32>,
    mlp_output: Vec<f32>,
    /// A copy of `normalised` on the symmetric heap, where peers read it in place.
    shared: Buffer<f32>,
    /// All tokens × own neurons.
    hidden: Vec<f32>,
}

impl<'a> ParallelMlp<'a> {
    pub fn new(world: &'a World, model: &Model, token_ids: &[usize]) -> Result<Self> {
        let (tokens, width) = (token_ids.len(), model.width);
        let neurons = world.shard(model.inner, world.rank());
        let own_ids = &token_ids[world.shard(tokens, world.rank())];
        let layers = model.layers.iter().map(|layer| LayerShard::new(world, model, layer));
        let zeros = vec![0.0; own_ids.len() * width];
        Ok(Self {
            world,
            threads: ThreadPoolBuilder::new().num_threads(world.matmul_threads()).build()?,
            layers: layers.collect::<Result<_>>()?,
            tokens,
            width,
            own_neurons: neurons.len(),
            embeddings: own_ids.iter().flat_map(|&id| model.embeddings.row(id)).collect(),
            residual: zeros.clone(),
            normalised: zeros.clone(),
            mlp_output: zeros,
            // A heap buffer is equally long on all ranks, so it has room for the largest shard.
            shared: world.allocate(tokens.div_ceil(world.size()) * width)?,
            hidden: vec![0.0; tokens * neurons.len()],
        })
    }

    /// Takes the tokens through all layers.
    pub fn forward(&mut self) -> Result<()> {
        self.residual.copy_from_slice(&self.embeddings);
        (0..self.layers.len()).try_for_each(|index| self.apply_layer(index))
    }

    /// Does the same, and gathers what each layer gives.
    pub fn trace(&mut self) -> Result<Trace> {
        self.residual.copy_from_slice(&self.embeddings);
        let mut mlp_outputs = Vec::new();
        for index in 0..self.layers.len() {
            self.apply_layer(index)?;
            mlp_outputs.push(self.gather_tokens(&self.mlp_output)?);
        }
        Ok(Trace { mlp_outputs, residual: self.gather_tokens(&self.residual)? })
    }

    fn apply_layer(&mut self, index: usize) -> Result<()> {
        let Self { world, tokens, width, own_neurons, .. } = *self;
        let layer = &self.layers[index];

        layer_norm(&self.residual, &layer.norm_scale, &layer.norm_bias, &mut self.normalised);
        self.shared.write(0, &self.normalised)?;

        // hidden = (every rank's tokens) × (own columns of fc) + bias
        let own_tokens = self.shared.part(..self.normalised.len())?;
        let fc = Product::new(layer.fc.own()?, &mut self.hidden, own_neurons);
        let fc = fc.bias(layer.fc_bias.own()?);
        world.all_gather_matmul(&Matmul::new(tokens, width), &own_tokens, &mut [fc], None)?;

        self.threads.install(|| self.hidden.par_chunks_mut(GELU_CHUNK).for_each(gelu));

        // mlp_output = own tokens of the sum over ranks of hidden × (own rows of proj), + bias
        let proj = Product::new(layer.proj.own()?, &mut self.mlp_output, width);
        let mut proj = proj.bias(layer.proj_bias.own()?);
        world.matmul_reduce_scatter(&Matmul::new(tokens, own_neurons), &self.hidden, &mut proj)?;

        self.residual.iter_mut().zip(&self.mlp_output).for_each(|(x, output)| *x += output);
        Ok(())
    }

    fn gather_tokens(&self, own: &[f32]) -> Result<Vec<f64>> {
        let count = |rank| self.world.shard(self.tokens, rank).len() * self.width;
        let counts: Vec<usize> = (0..self.world.size()).map(count).collect();
        let mut all = vec![0.0_f32; self.tokens * self.width];
        self.world.run(&Collective::all_gather_uneven(&counts), own, &mut all)?;
        Ok(all.into_iter().map(f64::from).collect())
    }
}

/// The weights that some of a layer's neurons need.
struct LayerShard {
    norm_scale: Vec<f32>,
    norm_bias: Vec<f32>,
    fc: Weights,
    fc_bias: Weights,
    proj: Weights,
    /// Whole on every rank: it is added once, after the sum.
    proj_bias: Weights,
}

impl LayerShard {
    fn new(world: &World, model: &Model, layer: &Layer) -> Result<Self> {
        let neurons = world.shard(model.inner, world.rank());
        let (most, width) = (model.inner.div_ceil(world.size()), model.width);
        Ok(Self {
            norm_scale: layer.norm_scale.all(),
            norm_bias: layer.norm_bias.all(),
            fc: Weights::new(world, &layer.fc.columns(neurons.clone()), width * most)?,
            fc_bias: Weights::new(world, &layer.fc_bias.columns(neurons.clone()), most)?,
            proj: Weights::new(world, &layer.proj.rows(neurons), most * width)?,
            proj_bias: Weights::new(world, &layer.proj_bias.all(), width)?,
        })
    }
}

/// Values on the heap. From a slice, a GPU would have to fetch them again for every call.
struct Weights {
    buffer: Buffer<f32>,
    len: usize,
}

impl Weights {
    /// `room` is the most values that any rank has.
    fn new(world: &World, values: &[f32], room: usize) -> Result<Self> {
        let mut buffer = world.allocate(room)?;
        buffer.write(0, values)?;
        Ok(Self { buffer, len: values.len() })
    }

    fn own(&self) -> Result<Part<'_, f32>> {
        Ok(self.buffer.part(..self.len)?)
    }
}
