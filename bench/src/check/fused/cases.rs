//! One case of each fused matmul: its operands, its reference, and two calls that must agree.

use std::time::Duration;

use fastrand::Rng;
use symheap::{Algorithm, Axis, DType, Matmul, Op, Result};

use super::call::{Call, Factors, Fusion, Layout, Manner, Results};
use super::matrix::{Estimate, Matrix};
use super::operand::Operand;
use super::shape::{Repeat, Shape, gap, stride, uneven};
use crate::check::bits::to_float;
use crate::check::memory::Form;
use crate::check::probe::Probe;
use crate::check::reference;

/// Changes the order in which shards arrive, which must not change the bits.
const LATENESS: Duration = Duration::from_micros(500);

/// An all-gather-matmul.
pub fn gather(probe: &mut Probe, shape: &Shape) -> Result<()> {
    let products = probe.pick(&[1, 1, 2, 3]);
    gather_by(probe, shape, products)
}

pub fn gather_by(probe: &mut Probe, shape: &Shape, products: usize) -> Result<()> {
    let &Shape { dtype, m, n, k, batches, input_gap, formats, activation, .. } = shape;
    let layouts: Vec<_> = (0..products).map(|_| Layout::sample(probe, shape)).collect();
    // Scaled elements cannot be kept.
    let gathered_gap = probe.rng.bool().then(|| gap(probe)).filter(|_| formats[0].0 == dtype);
    probe.begin(format_args!("{shape:?}, {layouts:?}, gathered with a gap of {gathered_gap:?}"));
    let a = Operand::random(&mut probe.rng, formats[0], batches * m, k);
    let own = shape.shard(probe.me, probe.size);
    let shard =
        if shape.axis == Axis::Rows { a.rows_of_each(batches, own) } else { a.columns(own) };

    let (mut rng, mut products, mut estimates) =
        (rank_rng(probe.rng.u64(..), probe.me), vec![], vec![]);
    for (index, layout) in layouts.into_iter().enumerate() {
        // Ranks, and the weights of one rank, need not agree on their columns.
        let n = n.div_ceil(1 + 3 * index) + if n > 0 { probe.me % 3 } else { 0 };
        let n = if shape.is_aligned { n.next_multiple_of(8) } else { n };
        let weights = Operand::random(&mut rng, formats[1], k, n);
        let bias = random_bias(&mut rng, layout, dtype, n);
        let mut estimate = Estimate::new(batches * m, n, activation);
        estimate.add_product(&a, &weights);
        bias.iter().for_each(|bias| estimate.add_bias(bias));
        estimates.push(estimate);
        products.push(Factors { layout, weights, bias, activation, output: [batches * m, n] });
    }
    let gathered = gathered_gap.map(|gap| a.values.stored(dtype, gap));
    let gathered_stride = gathered_gap.and_then(|gap| stride(k, gap));
    let call = Call {
        fusion: Fusion::GatherFirst(gathered.as_ref().map(Vec::len)),
        dtype,
        matmul: gathered_stride
            .into_iter()
            .fold(shape.matmul(k, shard.values.cols), Matmul::gathered_stride),
        input: Operand { scales: a.scales, ..shard },
        input_gap,
        longest_input: batches * m * (k + input_gap),
        products,
    };
    for results in call_twice(probe, shape, &call, &estimates)? {
        if let Some((found, expected)) = results.gathered.zip(gathered.as_ref()) {
            probe.compare("the gathered A", &found, expected);
        }
    }
    Ok(())
}

/// A matmul-reduce-scatter.
pub fn scatter(probe: &mut Probe, shape: &Shape) -> Result<()> {
    reduce(probe, shape, Fusion::ReduceScatter)
}

/// A matmul-reduce-scatter or, of a shape without shards, a matmul-all-reduce.
pub fn reduce(probe: &mut Probe, shape: &Shape, fusion: Fusion) -> Result<()> {
    let &Shape { dtype, m, n, k, batches, input_gap, formats, activation, .. } = shape;
    let (layout, seed) = (Layout::sample(probe, shape), probe.rng.u64(..));
    // Together the ranks have twice `k`, so that the reference costs the same for any team.
    let unit = if shape.is_aligned { 8 } else { 1 };
    let depths: Vec<_> = uneven(probe, 2 * k / unit).iter().map(|depth| depth * unit).collect();
    probe.begin(format_args!("{fusion:?}, {shape:?}, {layout:?}, each rank's k {depths:?}"));
    let operands = |rank: usize| {
        let mut rng = rank_rng(seed, rank);
        let a = Operand::random(&mut rng, formats[0], batches * m, depths[rank]);
        (a, Operand::random(&mut rng, formats[1], depths[rank], n))
    };
    let (own, bias_rank) = match fusion {
        Fusion::AllReduce => (0..m, 0),
        _ => (shape.shard(probe.me, probe.size), probe.me),
    };
    let mut estimate = Estimate::new(batches * own.len(), n, activation);
    for (a, weights) in (0..probe.size).map(operands) {
        estimate.add_product(&a.rows_of_each(batches, own.clone()), &weights);
    }
    let bias = random_bias(&mut rank_rng(!seed, bias_rank), layout, dtype, n);
    bias.iter().for_each(|bias| estimate.add_bias(bias));

    let (input, weights) = operands(probe.me);
    let call = Call {
        fusion,
        dtype,
        matmul: shape.matmul(depths[probe.me], depths[probe.me]),
        input,
        input_gap,
        longest_input: batches * m * (2 * k + input_gap),
        products: vec![Factors { layout, weights, bias, activation, output: [estimate.rows, n] }],
    };
    call_twice(probe, shape, &call, &[estimate]).map(drop)
}

/// A matmul-all-gather.
pub fn share(probe: &mut Probe, shape: &Shape) -> Result<()> {
    let &Shape { dtype, m, n, k, batches, input_gap, formats, activation, .. } = shape;
    let layout = Layout::sample(probe, shape);
    probe.begin(format_args!("AllGather, {shape:?}, {layout:?}"));
    let a = Operand::random(&mut probe.rng, formats[0], batches * m, k);
    let b = Operand::random(&mut probe.rng, formats[1], k, n);
    let bias = random_bias(&mut probe.rng, layout, dtype, n);
    let mut estimate = Estimate::new(batches * m, n, activation);
    estimate.add_product(&a, &b);
    bias.iter().for_each(|bias| estimate.add_bias(bias));

    let own = shape.shard(probe.me, probe.size);
    let (input, weights, bias) = match shape.axis {
        Axis::Rows => (a.rows_of_each(batches, own), b, bias),
        _ => (a, b.columns(own.clone()), bias.map(|bias| bias.columns(own))),
    };
    let call = Call {
        fusion: Fusion::AllGather,
        dtype,
        matmul: shape.matmul(k, k),
        input,
        input_gap,
        longest_input: batches * m * (k + input_gap),
        products: vec![Factors { layout, weights, bias, activation, output: [batches * m, n] }],
    };
    call_twice(probe, shape, &call, &[estimate]).map(drop)
}

pub fn sum_in_tree_order(
    probe: &mut Probe,
    shape: &Shape,
    layout: Layout,
    fusion: Fusion,
) -> Result<()> {
    let &Shape { dtype, m, n, input_gap, .. } = shape;
    probe.begin(format_args!("the order of {fusion:?}, {shape:?}, {layout:?}"));
    let values = probe.values(dtype);
    let own = if fusion == Fusion::AllReduce { 0..m } else { shape.shard(probe.me, probe.size) };
    let bits = values.of(probe.me, 0..m * n);
    let plain = |matrix| Operand::plain(dtype, matrix);
    let weights = plain(Matrix::from_fn(n, n, |row, col| f64::from(row == col)));
    let bias = layout.has_bias.then(|| plain(Matrix::from_fn(1, n, |_, _| 0.0)));
    let call = Call {
        fusion,
        dtype,
        matmul: shape.matmul(n, n),
        input: plain(Matrix::from_fn(m, n, |row, col| to_float(dtype, bits[row * n + col]))),
        input_gap,
        longest_input: m * (n + input_gap),
        products: vec![Factors { layout, weights, bias, activation: None, output: [own.len(), n] }],
    };
    let results = call.make(probe.memory(shape.placement, Form::Blocking))?;
    let expected = reference::reduce(&values, Op::Sum, own.start * n..own.end * n);
    probe.compare("the output", &results.outputs[0], &expected);
    Ok(())
}

/// The first call must be close to the estimates. The second, in any form, must repeat its bits.
fn call_twice(
    probe: &mut Probe,
    shape: &Shape,
    call: &Call,
    estimates: &[Estimate],
) -> Result<[Results; 2]> {
    let (form, late) = (probe.pick(&Form::ALL), probe.rng.usize(..probe.size));
    let [mut first, second] = [Form::Blocking, form].map(|it| probe.memory(shape.placement, it));
    let second = if shape.repeat == Repeat::Captured { probe.captured_memory() } else { second };
    let form = second.form;
    // A BLAS may choose another kernel for another alignment.
    if shape.algorithm == Some(Algorithm::CopyEngine) {
        (first.form, first.rng) = (form, second.rng.clone());
    }
    let first = call.make(first)?;
    if shape.algorithm.is_some() {
        probe.expect("the algorithm that ran", probe.team.last_algorithm(), shape.algorithm);
    }
    let delay = if probe.me == late { LATENESS } else { Duration::ZERO };
    let is_packed = shape.repeat == Repeat::Packed;
    let second = call.make(Manner { memory: second, is_packed, delay })?;

    for (index, (estimate, factors)) in estimates.iter().zip(&call.products).enumerate() {
        let (role, output) = (format!("output {index}"), &first.outputs[index]);
        let gap = factors.layout.output_gap;
        let arithmetic = (call.dtype, probe.gpu.is_some() && call.input.dtype != DType::F32);
        if let Some(error) = estimate.first_error(arithmetic, output.elements(), gap) {
            probe.fail(format_args!("in {role}, {error}"));
        }
        probe.check_guards(&role, output);
        if matches!(call.fusion, Fusion::AllReduce | Fusion::AllGather) {
            probe.compare_with_peers(&role, output)?;
        }
        let role = format!("{role} of a {form:?} repeat");
        probe.compare(&role, &second.outputs[index], output.elements());
    }
    for input in first.input.iter().chain(&second.input) {
        probe.compare("the input", input, &call.stored_input());
    }
    Ok([first, second])
}

fn random_bias(rng: &mut Rng, layout: Layout, dtype: DType, n: usize) -> Option<Operand> {
    layout.has_bias.then(|| Operand::random(rng, (dtype, None), 1, n))
}

fn rank_rng(seed: u64, rank: usize) -> Rng {
    Rng::with_seed(seed.wrapping_add(rank as u64)).fork()
}
