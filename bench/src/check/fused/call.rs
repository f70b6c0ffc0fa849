//! Makes one rank's fused call in any form.

use std::time::Duration;

use symheap::{Activation, DType, Matmul, Precision, Product, Result, Team, WeightLayout};

use super::matrix::Matrix;
use super::operand::{Operand, Placed};
use super::shape::{Shape, gap, stride};
use crate::check::bits::{Bits, poison, typed};
use crate::check::graphs;
use crate::check::memory::{Array, Form, Image, Memory};
use crate::check::probe::Probe;
use crate::check::untyped::Untyped;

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
    pub weights: Operand,
    pub bias: Option<Operand>,
    pub activation: Option<Activation>,
    /// The rows and the columns.
    pub output: [usize; 2],
}

impl Factors {
    fn describe<W, C>(
        &self,
        (weights, bias, output): (W, Option<W>, C),
        is_packed: bool,
    ) -> Product<W, C> {
        let ([_, n], layout) = (self.output, self.layout);
        let mut product = bias.into_iter().fold(Product::new(weights, output, n), Product::bias);
        product = self.activation.into_iter().fold(product, Product::activation);
        product = stride(n, layout.output_gap).into_iter().fold(product, Product::output_stride);
        if !is_packed {
            product = if layout.is_transposed { product.transposed() } else { product };
            product = self.weight_stride().into_iter().fold(product, Product::weight_stride);
        }
        product
    }

    fn weight_stride(&self) -> Option<usize> {
        let Matrix { rows, cols, .. } = self.weights.values;
        stride(if self.layout.is_transposed { rows } else { cols }, self.layout.weight_gap)
    }

    fn place_weights<T: Bits>(&self, memory: &mut Memory, is_packed: bool) -> Result<Placed> {
        let Operand { dtype, ref values, .. } = self.weights;
        let dense = WeightLayout::new(values.rows, values.cols);
        let (stored, layout) = match self.layout.is_transposed {
            true => (values.transposed().stored(dtype, self.layout.weight_gap), dense.transposed()),
            false => (values.stored(dtype, self.layout.weight_gap), dense),
        };
        let mut placed = self.weights.place(memory, &stored, None)?;
        if is_packed {
            let layout = self.weight_stride().into_iter().fold(layout, WeightLayout::stride);
            placed.pack::<T>(layout, memory)?;
        }
        Ok(placed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusion {
    /// With the stored length of the gathered A, if that is kept.
    GatherFirst(Option<usize>),
    ReduceScatter,
    AllReduce,
    AllGather,
}

pub struct Call {
    pub fusion: Fusion,
    /// That of the output.
    pub dtype: DType,
    pub matmul: Matmul,
    pub input: Operand,
    pub input_gap: usize,
    /// No rank's input is longer.
    pub longest_input: usize,
    pub products: Vec<Factors>,
}

/// How one of a call's repeats is made.
pub struct Manner {
    pub memory: Memory,
    pub is_packed: bool,
    /// It comes after the allocations, which bring the ranks together.
    pub delay: Duration,
}

impl From<Memory> for Manner {
    fn from(memory: Memory) -> Self {
        Self { memory, is_packed: false, delay: Duration::ZERO }
    }
}

/// The buffers after a call.
pub struct Results {
    /// A started call keeps it.
    pub input: Option<Image>,
    pub outputs: Vec<Image>,
    pub gathered: Option<Image>,
}

impl Call {
    pub fn make(&self, manner: impl Into<Manner>) -> Result<Results> {
        typed!(self.dtype, make(self, manner.into()) for matmuls)
    }

    pub fn stored_input(&self) -> Vec<u64> {
        self.input.values.stored(self.input.dtype, self.input_gap)
    }

    fn prepare(&self, team: &Team) -> Result<()> {
        let (matmul, Factors { weights, output: [_, n], .. }) = (&self.matmul, &self.products[0]);
        let precision = Precision::new(self.input.dtype, weights.dtype, self.dtype);
        match self.fusion {
            Fusion::GatherFirst(_) => team.prepare_all_gather_matmul(matmul, precision),
            Fusion::ReduceScatter => team.prepare_matmul_reduce_scatter(matmul, precision, *n),
            Fusion::AllReduce => team.prepare_matmul_all_reduce(matmul, precision, *n),
            Fusion::AllGather => team.prepare_matmul_all_gather(matmul, precision, *n),
        }
    }
}

struct Arrays<T: Bits> {
    input: Placed,
    products: Vec<ProductArrays<T>>,
    gathered: Option<Array<T>>,
    is_packed: bool,
}

struct ProductArrays<T: Bits> {
    weights: Placed,
    bias: Option<Placed>,
    output: Array<T>,
}

fn make<T: Bits>(call: &Call, Manner { mut memory, is_packed, delay }: Manner) -> Result<Results> {
    let blank = |len| vec![poison(T::DTYPE); len];
    let input = call.input.place(&mut memory, &call.stored_input(), Some(call.longest_input))?;
    let mut products = Vec::new();
    for factors @ Factors { layout, bias, output: [rows, cols], .. } in &call.products {
        let output = blank(rows * (cols + layout.output_gap));
        products.push(ProductArrays::<T> {
            weights: factors.place_weights::<T>(&mut memory, is_packed)?,
            bias: bias
                .as_ref()
                .map(|it| it.place(&mut memory, &it.values.stored(T::DTYPE, 0), None))
                .transpose()?,
            output: match call.fusion {
                Fusion::AllReduce | Fusion::AllGather => memory.symmetric(&output, output.len())?,
                _ => memory.local(&output)?,
            },
        });
    }
    let gathered = match call.fusion {
        Fusion::GatherFirst(Some(len)) => Some(memory.local(&blank(len))?),
        _ => None,
    };
    let mut arrays = Arrays { input, products, gathered, is_packed };
    std::thread::sleep(delay);
    match memory.form {
        Form::Blocking => arrays.call_blocking(call, &memory.team),
        Form::Started => arrays.call_started(call, &memory.team),
        Form::Raw => arrays.call_raw(call, &memory),
    }?;
    Ok(Results {
        input: (memory.form != Form::Started).then(|| arrays.input.values.image()).transpose()?,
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
            let bias = arrays.bias.as_mut().map(Placed::borrow::<T>).transpose()?;
            let buffers = (arrays.weights.borrow::<T>()?, bias, arrays.output.output()?);
            products.push(factors.describe(buffers, self.is_packed));
        }
        let (matmul, input) = (&call.matmul, &self.input.borrow::<T>()?);
        let gathered = self.gathered.as_mut().map(Array::output).transpose()?;
        match call.fusion {
            Fusion::GatherFirst(_) => {
                team.all_gather_matmul(matmul, input, &mut products, gathered)
            }
            Fusion::ReduceScatter => team.matmul_reduce_scatter(matmul, input, &mut products[0]),
            Fusion::AllReduce => team.matmul_all_reduce(matmul, input, &mut products[0]),
            Fusion::AllGather => team.matmul_all_gather(matmul, input, &mut products[0]),
        }
    }

    fn call_started(&mut self, call: &Call, team: &Team) -> Result<()> {
        let mut products = Vec::new();
        for (factors, arrays) in call.products.iter().zip(&mut self.products) {
            let bias = arrays.bias.as_mut().map(Placed::give::<T>);
            let buffers = (arrays.weights.give::<T>(), bias, arrays.output.lend());
            products.push(factors.describe(buffers, self.is_packed));
        }
        let (matmul, input) = (&call.matmul, self.input.give::<T>());
        let mut gathered = self.gathered.as_mut().map(Array::lend);
        if let Fusion::GatherFirst(_) = call.fusion {
            (_, products, gathered) =
                team.start_all_gather_matmul(matmul, input, products, gathered).wait()?;
        } else {
            let product = products.remove(0);
            let pending = match call.fusion {
                Fusion::ReduceScatter => team.start_matmul_reduce_scatter(matmul, input, product),
                Fusion::AllReduce => team.start_matmul_all_reduce(matmul, input, product),
                _ => team.start_matmul_all_gather(matmul, input, product),
            };
            products.push(pending.wait()?.1);
        }
        for (arrays, product) in self.products.iter_mut().zip(products) {
            arrays.output.restore(product.output);
        }
        self.gathered.iter_mut().zip(gathered).for_each(|(array, store)| array.restore(store));
        Ok(())
    }

    fn call_raw(&mut self, call: &Call, memory: &Memory) -> Result<()> {
        let mut products = Vec::new();
        for (factors, arrays) in call.products.iter().zip(&mut self.products) {
            let bias = arrays.bias.as_mut().map(Placed::raw);
            let buffers = (arrays.weights.raw(), bias, arrays.output.raw());
            products.push(factors.describe(buffers, self.is_packed));
        }
        let (matmul, input, product) = (&call.matmul, self.input.raw(), &products[0]);
        let (team, stream) = (&memory.team, memory.stream);
        let gathered = self.gathered.as_mut().map(Array::raw);
        if memory.is_captured {
            call.prepare(team)?;
        }
        // SAFETY: the arrays are apart, and ours alone until the call has run.
        let queue = || unsafe {
            match call.fusion {
                Fusion::GatherFirst(_) => {
                    team.all_gather_matmul_raw(matmul, input, &products, gathered, stream)
                }
                Fusion::ReduceScatter => {
                    team.matmul_reduce_scatter_raw(matmul, input, product, stream)
                }
                Fusion::AllReduce => team.matmul_all_reduce_raw(matmul, input, product, stream),
                Fusion::AllGather => team.matmul_all_gather_raw(matmul, input, product, stream),
            }
        };
        let outputs = self.products.iter_mut().map(|it| &mut it.output as &mut dyn Untyped);
        graphs::run(memory, &queue, (&mut *self.input.values, &|_| 0), outputs.collect())
    }
}
