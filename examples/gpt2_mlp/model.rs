//! Finds GPT-2's embeddings and MLP layers in a safetensors file, and checks their shapes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use crate::tensor::Tensor;

/// What GPT-2 adds to the variance in a layer norm.
pub const NORM_EPSILON: f32 = 1e-5;

/// GPT-2 without its attention: a layer adds `proj(gelu(fc(norm(x))))` to each token's `x`.
pub struct Model<'file> {
    pub vocabulary: usize,
    /// The length of a token's `x`.
    pub width: usize,
    /// The number of neurons between `fc` and `proj`.
    pub inner: usize,
    /// `vocabulary × width`.
    pub embeddings: Tensor<'file>,
    pub layers: Vec<Layer<'file>>,
}

pub struct Layer<'file> {
    pub norm_scale: Tensor<'file>,
    pub norm_bias: Tensor<'file>,
    /// `width × inner`.
    pub fc: Tensor<'file>,
    pub fc_bias: Tensor<'file>,
    /// `inner × width`.
    pub proj: Tensor<'file>,
    pub proj_bias: Tensor<'file>,
}

/// Mapped, not read, so that the ranks of a host share one copy.
pub struct WeightsFile {
    path: PathBuf,
    bytes: Mmap,
}

impl WeightsFile {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = map(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), bytes })
    }

    pub fn model(&self) -> Result<Model<'_>> {
        let model = Contents::parse(&self.bytes).and_then(|contents| contents.model());
        model.with_context(|| format!("cannot load {}", self.path.display()))
    }
}

fn map(path: &Path) -> Result<Mmap> {
    // Opening a pipe would wait for its writer.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    // SAFETY: nothing may change the file while it is mapped. This program only reads it, and a
    // download is never rewritten once it has its name.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

struct Contents<'file> {
    tensors: SafeTensors<'file>,
    /// A model that was saved with its language-model head has this before every name.
    prefix: &'static str,
}

impl<'file> Contents<'file> {
    fn parse(bytes: &'file [u8]) -> Result<Self> {
        ensure!(!bytes.is_empty(), "it is empty");
        let tensors =
            SafeTensors::deserialize(bytes).context("it is truncated, or not safetensors")?;
        let is_prefixed = tensors.names().iter().any(|name| name.starts_with("transformer."));
        Ok(Self { tensors, prefix: if is_prefixed { "transformer." } else { "" } })
    }

    fn model(&self) -> Result<Model<'file>> {
        let [vocabulary, width] = self.matrix_shape("wte.weight")?;
        let [_, inner] = self.matrix_shape("h.0.mlp.c_fc.weight")?;
        let layer = |index| {
            let tensor = |name, shape: &[usize]| self.tensor(&format!("h.{index}.{name}"), shape);
            Ok(Layer {
                norm_scale: tensor("ln_2.weight", &[width])?,
                norm_bias: tensor("ln_2.bias", &[width])?,
                fc: tensor("mlp.c_fc.weight", &[width, inner])?,
                fc_bias: tensor("mlp.c_fc.bias", &[inner])?,
                proj: tensor("mlp.c_proj.weight", &[inner, width])?,
                proj_bias: tensor("mlp.c_proj.bias", &[width])?,
            })
        };
        let layers = (0..=self.last_layer()).map(layer).collect::<Result<_>>()?;
        let embeddings = self.tensor("wte.weight", &[vocabulary, width])?;
        Ok(Model { vocabulary, width, inner, embeddings, layers })
    }

    /// The highest that any name mentions, so that a gap is an error and not a shorter model.
    fn last_layer(&self) -> usize {
        let layer_of = |name: &str| {
            name.strip_prefix(self.prefix)?.strip_prefix("h.")?.split('.').next()?.parse().ok()
        };
        self.tensors.names().into_iter().filter_map(layer_of).max().unwrap_or(0)
    }

    fn matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        match self.view(name)?.shape() {
            &[rows, columns] if rows > 0 && columns > 0 => Ok([rows, columns]),
            found => bail!("tensor {name} has shape {found:?}, not that of a matrix with elements"),
        }
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'file>> {
        let view = self.view(name)?;
        ensure!(view.shape() == shape, "tensor {name} has shape {:?}, not {shape:?}", view.shape());
        Tensor::new(name, &view)
    }

    fn view(&self, name: &str) -> Result<TensorView<'file>> {
        let view = self.tensors.tensor(&format!("{}{name}", self.prefix)).ok();
        view.with_context(|| format!("tensor {name} is missing"))
    }
}
