//! Makes one rank's fused call in any form.

use std::time::Duration;

use symheap::{DType, Matmul, Product, Result, Stream, Team};

use super::matrix::Matrix;
use super::shape::{Shape, gap, stride};
use crate::check::bits::{Bits, poison, typed};
use crate::check::memory::{Array, Form, Image, Memory};
use crate::check::probe::Probe;

/// How a product's weights and output are stored.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub is_transposed: bool,
    pub weight_gap: usize,
    pub output_gap: usize,
    pub has_bias: bool,
}

impl Layout {
    pub fn sample(probe: &mut Probe, shape: &Shape) -> Self {
        let (is_transposed, has_bias) = (probe.rng.bool(), probe.rng.bool());
        let gap =
            |probe: &mut Probe| if shape.is_aligned { probe.pick(&[0, 8]) } else { gap(probe) };
        Self { is_transposed, weight_gap: gap(probe), output_gap: gap(probe), has_bias }
    }
}

/// What one product multiplies by and adds.
pub struct Factors {
    pub layout: Layout,
    pub weights: Matrix,
    pub bias: Option<Matrix>,
    pub output_rows: usize,
}

impl Factors {
    fn describe<W, C>(&self, weights: W, bias: Option<W>, output: C) -> Product<W, C> {
        let (Matrix { rows: k, cols: n, .. }, layout) = (&self.weights, self.layout);
        let product = bias.into_iter().fold(Product::new(weights, output, *n), Product::bias);
        let (product, stored_cols) =
            if layout.is_transposed { (product.transposed(), *k) } else { (product, *n) };
        let product = stride(stored_cols, layout.weight_gap)
            .into_iter()
            .fold(product, Product::weight_stride);
        stride(*n, layout.output_gap).into_iter().fold(product, Product::output_stride)
    }

    fn stored_weights(&self, dtype: DType) -> Vec<u64> {
        match self.layout.is_transposed {
            true => self.weights.transposed().stored(dtype, self.layout.weight_gap),
            false => self.weights.stored(dtype, self.layout.weight_gap),
        }
    }
}

pub enum Fusion {
    /// With the stored length of the gathered A, if that is kept.
    AllGather(Option<usize>),
    ReduceScatter,
}

pub struct Call {
    pub fusion: Fusion,
    pub dtype: DType,
    pub matmul: Matmul,
    pub input: Vec<u64>,
    /// No rank's input is longer.
    pub longest_input: usize,
    pub products: Vec<Factors>,
}

/// The buffers after a call.
pub struct Results {
    pub input: Image,
    pub outputs: Vec<Image>,
    pub gathered: Option<Image>,
}

impl Call {
    pub fn make(&self, memory: Memory) -> Result<Results> {
        self.make_after(Duration::ZERO, memory)
    }

    /// The delay comes after the allocations, which bring the ranks together.
    pub fn make_after(&self, delay: Duration, memory: Memory) -> Result<Results> {
        typed!(self.dtype, make(self, delay, memory) for matmuls)
    }
}

struct Arrays<T: Bits> {
    input: Array<T>,
    products: Vec<ProductArrays<T>>,
    gathered: Option<Array<T>>,
}

struct ProductArrays<T: Bits> {
    weights: Array<T>,
    bias: Option<Array<T>>,
    output: Array<T>,
}

fn make<T: Bits>(call: &Call, delay: Duration, mut memory: Memory) -> Result<Results> {
    let blank = |len| vec![poison(T::DTYPE); len];
    let input = memory.symmetric::<T>(&call.input, call.longest_input)?;
    let mut products = Vec::new();
    for factors @ Factors { layout, weights, bias, output_rows } in &call.products {
        products.push(ProductArrays {
            weights: memory.local(&factors.stored_weights(T::DTYPE))?,
            bias: bias.as_ref().map(|bias| memory.local(&bias.stored(T::DTYPE, 0))).transpose()?,
            output: memory.local(&blank(output_rows * (weights.cols + layout.output_gap)))?,
        });
    }
    let gathered = match call.fusion {
        Fusion::AllGather(Some(len)) => Some(memory.local(&blank(len))?),
        _ => None,
    };
    let mut arrays = Arrays { input, products, gathered };
    std::thread::sleep(delay);
    match memory.form {
        Form::Blocking => arrays.call_blocking(call, &memory.team),
        Form::Started => arrays.call_started(call, &memory.team),
        Form::Raw => arrays.call_raw(call, &memory.team, memory.stream),
    }?;
    Ok(Results {
        input: arrays.input.image()?,
        outputs: arrays
            .products
            .iter()
            .map(|arrays| arrays.output.image())
            .collect::<Result<_>>()?,
        gathered: arrays.gathered.as_ref().map(Array::image).transpose()?,
    })
}

impl<T: Bits> Arrays<T> {
    fn call_blocking(&mut self, call: &Call, team: &Team) -> Result<()> {
        let mut products = Vec::new();
        for (factors, arrays) in call.products.iter().zip(&mut self.products) {
            let bias = arrays.bias.as_ref().map(Array::input).transpose()?;
            products.push(factors.describe(arrays.weights.input()?, bias, arrays.output.output()?));
        }
        let (matmul, input) = (&call.matmul, &self.input.input()?);
        let gathered = self.gathered.as_mut().map(Array::output).transpose()?;
        match call.fusion {
            Fusion::AllGather(_) => {
                team.all_gather_matmul::<T, _, _, _>(matmul, input, &mut products, gathered)
            }
            Fusion::ReduceScatter => {
                team.matmul_reduce_scatter::<T, _, _, _>(matmul, input, &mut products[0])
            }
        }
    }

    fn call_started(&mut self, call: &Call, team: &Team) -> Result<()> {
        let mut products = Vec::new();
        for (factors, arrays) in call.products.iter().zip(&mut self.products) {
            let bias = arrays.bias.as_mut().map(Array::lend);
            products.push(factors.describe(arrays.weights.lend(), bias, arrays.output.lend()));
        }
        let (matmul, input) = (&call.matmul, self.input.lend());
        let gathered = self.gathered.as_mut().map(Array::lend);
        let (input, products, gathered) = match call.fusion {
            Fusion::AllGather(_) => team
                .start_all_gather_matmul::<T, _, _, _, _>(matmul, input, products, gathered)
                .wait()?,
            Fusion::ReduceScatter => {
                let product = products.remove(0);
                let (input, product) = team
                    .start_matmul_reduce_scatter::<T, _, _, _, _>(matmul, input, product)
                    .wait()?;
                (input, vec![product], None)
            }
        };
        self.input.restore(input);
        for (arrays, product) in self.products.iter_mut().zip(products) {
            arrays.output.restore(product.output);
        }
        self.gathered.iter_mut().zip(gathered).for_each(|(array, store)| array.restore(store));
        Ok(())
    }

    fn call_raw(&mut self, call: &Call, team: &Team, stream: Stream) -> Result<()> {
        let mut products = Vec::new();
        for (factors, arrays) in call.products.iter().zip(&mut self.products) {
            let bias = arrays.bias.as_mut().map(Array::raw);
            products.push(factors.describe(arrays.weights.raw(), bias, arrays.output.raw()));
        }
        let (matmul, input) = (&call.matmul, self.input.raw());
        let gathered = self.gathered.as_mut().map(Array::raw);
        // SAFETY: the arrays are apart, and ours alone for the call.
        unsafe {
            match call.fusion {
                Fusion::AllGather(_) => {
                    team.all_gather_matmul_raw(matmul, input, &products, gathered, stream)
                }
                Fusion::ReduceScatter => {
                    team.matmul_reduce_scatter_raw(matmul, input, &products[0], stream)
                }
            }
        }?;
        team.synchronize(stream)
    }
}
