//! The fused ops, against products in f64. `Estimate::tolerance` states how close they must be.

mod call;
mod matrix;
mod shape;

use std::time::Duration;

use fastrand::Rng;
use symheap::{Algorithm, Axis, DType, Error, Matmul, MemoryKind, Op, Result};

use super::bits::to_float;
use super::memory::Form;
use super::probe::Probe;
use super::reference;
use call::{Call, Factors, Fusion, Layout, Results};
use matrix::{Estimate, Matrix};
use shape::{DTYPES, Scale, Shape, gap, stride, uneven};

/// Changes the order in which shards arrive, which must not change the bits.
const LATENESS: Duration = Duration::from_micros(500);

/// Those of any team, and then the selector's choice.
const ALGORITHMS: &[Option<Algorithm>] = &[Some(Algorithm::Pull), Some(Algorithm::Staged), None];

pub fn all_gather_matmul(probe: &mut Probe, axis: Axis) -> Result<()> {
    Shape::sweep(probe, axis, ALGORITHMS).iter().try_for_each(|shape| gather(probe, shape))
}

pub fn matmul_reduce_scatter(probe: &mut Probe) -> Result<()> {
    Shape::sweep(probe, Axis::Rows, ALGORITHMS).iter().try_for_each(|shape| scatter(probe, shape))
}

pub fn tree_order(probe: &mut Probe) -> Result<()> {
    Matmul::ALGORITHMS.iter().try_for_each(|&algorithm| tree_order_of(probe, algorithm))
}

/// A check of its own, as it is the one that fails where the vendor's BLAS is missing.
pub fn copy_engine(probe: &mut Probe) -> Result<()> {
    const ONLY: &[Option<Algorithm>] = &[Some(Algorithm::CopyEngine)];
    if probe.team.memory_kind() == MemoryKind::Host {
        probe.begin("on the host");
        let matmul = Matmul::new(1, 1).algorithm(Algorithm::CopyEngine);
        let alone = probe.team.subset([probe.me])?;
        let refusal = alone.prepare_all_gather_matmul(&matmul, DType::F32);
        probe.expect("a refusal", matches!(refusal, Err(Error::Argument { .. })), true);
        return Ok(());
    }
    for axis in [Axis::Rows, Axis::K] {
        Shape::sweep(probe, axis, ONLY).iter().try_for_each(|shape| gather(probe, shape))?;
    }
    Shape::sweep(probe, Axis::Rows, ONLY).iter().try_for_each(|shape| scatter(probe, shape))?;
    tree_order_of(probe, Algorithm::CopyEngine)
}

/// A GPU has other kernels for products that fill it.
pub fn wide_products(probe: &mut Probe) -> Result<()> {
    let own = probe.gpu.as_ref().map_or(0, |gpu| gpu.driver().device().multiprocessors);
    let mut multiprocessors = [own as u64];
    probe.team.with_memory(MemoryKind::Host).all_reduce_in_place(&mut multiprocessors, Op::Max)?;
    let (m, n, k) = (250, 72 * multiprocessors[0] as usize + 8, 72);
    for dtype in DTYPES {
        let drawn = Shape::sample(probe, dtype, Axis::Rows, Scale::Aligned);
        let shape = Shape { algorithm: Some(Algorithm::Staged), m, n, k, shards: None, ..drawn };
        gather_by(probe, &shape, 1)?;
        scatter(probe, &shape)?;
    }
    Ok(())
}

/// With the identity as weights each local product is exact, and the sum must be a reduction's.
fn tree_order_of(probe: &mut Probe, algorithm: Algorithm) -> Result<()> {
    for dtype in DTYPES {
        for has_bias in [false, true] {
            let drawn = Shape::sample(probe, dtype, Axis::Rows, Scale::Ragged);
            let shape = Shape { algorithm: Some(algorithm), k: drawn.n, batches: 1, ..drawn };
            let layout = Layout { has_bias, output_gap: 0, ..Layout::sample(probe, &shape) };
            sum_in_tree_order(probe, &shape, layout)?;
        }
    }
    Ok(())
}

fn gather(probe: &mut Probe, shape: &Shape) -> Result<()> {
    let products = probe.pick(&[1, 1, 2, 3]);
    gather_by(probe, shape, products)
}

fn gather_by(probe: &mut Probe, shape: &Shape, products: usize) -> Result<()> {
    let &Shape { dtype, m, n, k, batches, input_gap, .. } = shape;
    let layouts: Vec<_> = (0..products).map(|_| Layout::sample(probe, shape)).collect();
    let gathered_gap = probe.rng.bool().then(|| gap(probe));
    probe.begin(format_args!("{shape:?}, {layouts:?}, gathered with a gap of {gathered_gap:?}"));
    let (a, own) =
        (Matrix::random(&mut probe.rng, dtype, batches * m, k), shape.shard(probe.me, probe.size));
    let input =
        if shape.axis == Axis::Rows { a.rows_of_each(batches, own) } else { a.columns(own) };

    let (mut rng, mut products, mut estimates) =
        (rank_rng(probe.rng.u64(..), probe.me), vec![], vec![]);
    for (index, layout) in layouts.into_iter().enumerate() {
        // Ranks, and the weights of one rank, need not agree on their columns.
        let n = n.div_ceil(1 + 3 * index) + if n > 0 { probe.me % 3 } else { 0 };
        let n = if shape.is_aligned { n.next_multiple_of(8) } else { n };
        let weights = Matrix::random(&mut rng, dtype, k, n);
        let bias = layout.has_bias.then(|| Matrix::random(&mut rng, dtype, 1, n));
        let mut estimate = Estimate::new(a.rows, n);
        estimate.add_product(&a, &weights);
        bias.iter().for_each(|bias| estimate.add_bias(bias));
        estimates.push(estimate);
        products.push(Factors { layout, weights, bias, output_rows: a.rows });
    }
    let gathered = gathered_gap.map(|gap| a.stored(dtype, gap));
    let gathered_stride = gathered_gap.and_then(|gap| stride(k, gap));
    let call = Call {
        fusion: Fusion::AllGather(gathered.as_ref().map(Vec::len)),
        dtype,
        matmul: gathered_stride
            .into_iter()
            .fold(shape.matmul(k, input.cols), Matmul::gathered_stride),
        input: input.stored(dtype, input_gap),
        longest_input: a.rows * (k + input_gap),
        products,
    };
    for results in call_twice(probe, shape, &call, &estimates)? {
        if let Some((found, expected)) = results.gathered.zip(gathered.as_ref()) {
            probe.compare("the gathered A", &found, expected);
        }
    }
    Ok(())
}

fn scatter(probe: &mut Probe, shape: &Shape) -> Result<()> {
    let &Shape { dtype, m, n, k, batches, input_gap, .. } = shape;
    let (layout, seed) = (Layout::sample(probe, shape), probe.rng.u64(..));
    // Together the ranks have twice `k`, so that the reference costs the same for any team.
    let unit = if shape.is_aligned { 8 } else { 1 };
    let depths: Vec<_> = uneven(probe, 2 * k / unit).iter().map(|depth| depth * unit).collect();
    probe.begin(format_args!("{shape:?}, {layout:?}, each rank's k {depths:?}"));
    let operands = |rank: usize| {
        let mut rng = rank_rng(seed, rank);
        let a = Matrix::random(&mut rng, dtype, batches * m, depths[rank]);
        (a, Matrix::random(&mut rng, dtype, depths[rank], n))
    };
    let own = shape.shard(probe.me, probe.size);
    let mut estimate = Estimate::new(batches * own.len(), n);
    for (a, weights) in (0..probe.size).map(operands) {
        estimate.add_product(&a.rows_of_each(batches, own.clone()), &weights);
    }
    let bias = layout.has_bias.then(|| Matrix::random(&mut rank_rng(!seed, probe.me), dtype, 1, n));
    bias.iter().for_each(|bias| estimate.add_bias(bias));

    let (a, weights) = operands(probe.me);
    let call = Call {
        fusion: Fusion::ReduceScatter,
        dtype,
        matmul: shape.matmul(a.cols, a.cols),
        input: a.stored(dtype, input_gap),
        longest_input: a.rows * (2 * k + input_gap),
        products: vec![Factors { layout, weights, bias, output_rows: estimate.rows }],
    };
    call_twice(probe, shape, &call, &[estimate]).map(drop)
}

fn sum_in_tree_order(probe: &mut Probe, shape: &Shape, layout: Layout) -> Result<()> {
    let &Shape { dtype, m, n, input_gap, .. } = shape;
    probe.begin(format_args!("{shape:?}, {layout:?}"));
    let (values, own) = (probe.values(dtype), shape.shard(probe.me, probe.size));
    let bits = values.of(probe.me, 0..m * n);
    let a = Matrix::from_fn(m, n, |row, col| to_float(dtype, bits[row * n + col]));
    let weights = Matrix::from_fn(n, n, |row, col| f64::from(row == col));
    let bias = layout.has_bias.then(|| Matrix::from_fn(1, n, |_, _| 0.0));
    let call = Call {
        fusion: Fusion::ReduceScatter,
        dtype,
        matmul: shape.matmul(n, n),
        input: a.stored(dtype, input_gap),
        longest_input: m * (n + input_gap),
        products: vec![Factors { layout, weights, bias, output_rows: own.len() }],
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
    let mut memories = [Form::Blocking, form].map(|form| probe.memory(shape.placement, form));
    // A BLAS may choose another kernel for another alignment.
    if shape.algorithm == Some(Algorithm::CopyEngine) {
        (memories[0].form, memories[0].rng) = (form, memories[1].rng.clone());
    }
    let [first, second] = memories;
    let first = call.make(first)?;
    if shape.algorithm.is_some() {
        probe.expect("the algorithm that ran", probe.team.last_algorithm(), shape.algorithm);
    }
    let delay = if probe.me == late { LATENESS } else { Duration::ZERO };
    let second = call.make_after(delay, second)?;

    for (index, (estimate, factors)) in estimates.iter().zip(&call.products).enumerate() {
        let (role, output) = (format!("output {index}"), &first.outputs[index]);
        let gap = factors.layout.output_gap;
        let arithmetic = (call.dtype, probe.gpu.is_some());
        if let Some(error) = estimate.first_error(arithmetic, output.elements(), gap) {
            probe.fail(format_args!("in {role}, {error}"));
        }
        probe.check_guards(&role, output);
        let role = format!("{role} of a {form:?} repeat");
        probe.compare(&role, &second.outputs[index], output.elements());
    }
    for results in [&first, &second] {
        probe.compare("the input", &results.input, &call.input);
    }
    Ok([first, second])
}

fn rank_rng(seed: u64, rank: usize) -> Rng {
    Rng::with_seed(seed.wrapping_add(rank as u64)).fork()
}
