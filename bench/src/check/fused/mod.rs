//! The fused ops, against products in f64. `Estimate::tolerance` states how close they must be.

mod call;
mod cases;
pub mod layers;
mod matrix;
mod operand;
mod shape;

use symheap::{Algorithm, Axis, DType, Error, Matmul, MemoryKind, Op, Result};

use super::probe::Probe;
use call::{Fusion, Layout};
use cases::{gather, gather_by, scatter, sum_in_tree_order};
use shape::{DTYPES, Scale, Shape};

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
    tree_order_of(probe, Algorithm::CopyEngine)?;
    layers::copy_engine(probe)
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
            sum_in_tree_order(probe, &shape, layout, Fusion::ReduceScatter)?;
        }
    }
    Ok(())
}
