//! A small random GPT-2, to damage at will.

use std::collections::BTreeMap;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use symheap::{Bf16, F16};
use tempfile::NamedTempFile;

use crate::programs::{Outcome, gpt2_mlp, run};

pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Tensor {
    fn bytes(&self) -> Vec<u8> {
        let encode = |&value: &f32| match self.dtype {
            Dtype::F16 => F16::from_f32(value).to_bits().to_le_bytes().to_vec(),
            Dtype::BF16 => Bf16::from_f32(value).to_bits().to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        self.values.iter().flat_map(encode).collect()
    }
}

pub struct TinyModel {
    pub tensors: BTreeMap<String, Tensor>,
}

impl TinyModel {
    /// Primes, which no number of ranks here divides.
    pub fn new() -> Self {
        Self::with_shape(19, 43)
    }

    /// Three layers.
    pub fn with_shape(width: usize, inner: usize) -> Self {
        let mut shapes = vec![("wte.weight".to_owned(), vec![31, width])];
        for layer in 0..3 {
            let tensors = [
                ("ln_2.weight", vec![width]),
                ("ln_2.bias", vec![width]),
                ("mlp.c_fc.weight", vec![width, inner]),
                ("mlp.c_fc.bias", vec![inner]),
                ("mlp.c_proj.weight", vec![inner, width]),
                ("mlp.c_proj.bias", vec![width]),
            ];
            shapes.extend(tensors.map(|(name, shape)| (format!("h.{layer}.{name}"), shape)));
        }
        let mut random = fastrand::Rng::with_seed(2);
        let fill = |(name, shape): (String, Vec<usize>)| {
            let values = (0..shape.iter().product::<usize>()).map(|_| 2.0 * random.f32() - 1.0);
            (name, Tensor { dtype: Dtype::F32, values: values.collect(), shape })
        };
        Self { tensors: shapes.into_iter().map(fill).collect() }
    }

    pub fn tensor(&mut self, name: &str) -> &mut Tensor {
        self.tensors.get_mut(name).unwrap()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let encoded: Vec<_> = self.tensors.values().map(Tensor::bytes).collect();
        let views = self.tensors.iter().zip(&encoded).map(|((name, tensor), bytes)| {
            (name, TensorView::new(tensor.dtype, tensor.shape.clone(), bytes).unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    pub fn run(&self, ranks: usize, tokens: usize) -> Outcome {
        let file = file_of(&self.bytes());
        let counts = ["-n", &ranks.to_string(), "--tokens", &tokens.to_string()];
        run(gpt2_mlp().args(counts).arg("--weights").arg(file.path()))
    }
}

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}
