//! The matmuls whose output every rank gets, and what all four matmuls offer a layer.
//!
//! These sample and do not sweep, since on a GPU each type and algorithm has kernels to compile.

use symheap::{
    Activation, Algorithm, Axis, Bf16, DType, F8E4M3, F8E5M2, Matmul, MemoryKind, Product, Result,
    Scaled, Scaling, Team,
};

use super::call::{Fusion, Layout};
use super::cases::{gather, reduce, share, sum_in_tree_order};
use super::shape::{DTYPES, Repeat, Scale, Shape};
use crate::check::fp8;
use crate::check::mismatches::{disagreement, refusal};
use crate::check::probe::Probe;

/// A fused op, and the side that it shards.
type Route = (Fusion, Axis);

const ALL_REDUCE: Route = (Fusion::AllReduce, Axis::Rows);

const ROUTES: [Route; 6] = [
    (Fusion::GatherFirst(None), Axis::Rows),
    (Fusion::GatherFirst(None), Axis::K),
    (Fusion::ReduceScatter, Axis::Rows),
    ALL_REDUCE,
    (Fusion::AllGather, Axis::Rows),
    (Fusion::AllGather, Axis::Columns),
];

pub fn all_reduce(probe: &mut Probe) -> Result<()> {
    every_scale(probe, ALL_REDUCE)?;
    for &algorithm in Matmul::ALGORITHMS {
        let drawn = sample(probe, ALL_REDUCE, DType::Bf16, Scale::Ragged);
        let shape = Shape { algorithm: Some(algorithm), k: drawn.n, batches: 1, ..drawn };
        let layout = Layout { output_gap: 0, ..Layout::sample(probe, &shape) };
        sum_in_tree_order(probe, &shape, layout, Fusion::AllReduce)?;
    }
    Ok(())
}

pub fn all_gather(probe: &mut Probe) -> Result<()> {
    every_scale(probe, (Fusion::AllGather, Axis::Rows))?;
    every_scale(probe, (Fusion::AllGather, Axis::Columns))
}

/// Every op with an activation, on a GPU.
pub fn copy_engine(probe: &mut Probe) -> Result<()> {
    for (route, &activation) in ROUTES.into_iter().zip(Activation::ALL.iter().cycle()) {
        let drawn = sample(probe, route, DType::Bf16, Scale::Ragged);
        let (algorithm, activation) = (Some(Algorithm::CopyEngine), Some(activation));
        run(probe, route, &Shape { algorithm, activation, ..drawn })?;
    }
    Ok(())
}

pub fn activations(probe: &mut Probe) -> Result<()> {
    // Only f32 tells the two GELUs apart.
    Activation::ALL.iter().try_for_each(|&activation| {
        every_route(probe, &[Scale::Ragged], &mut |probe, route, scale| {
            let dtype = probe.pick(&[DType::F32, DType::F32, DType::Bf16]);
            Shape { activation: Some(activation), ..sample(probe, route, dtype, scale) }
        })
    })
}

pub fn packed_weights(probe: &mut Probe) -> Result<()> {
    every_route(probe, &[Scale::Tiny, Scale::Ragged, Scale::Aligned], &mut |probe, route, scale| {
        let dtype = usual_dtype(probe);
        Shape { repeat: Repeat::Packed, ..sample(probe, route, dtype, scale) }
    })
}

pub fn in_fp8(probe: &mut Probe) -> Result<()> {
    every_route(probe, &[Scale::Ragged, Scale::Aligned], &mut |probe, route, scale| {
        let dtype = usual_dtype(probe);
        let mut dtypes = fp8::FORMATS;
        if probe.gpu.is_none() {
            dtypes = dtypes.map(|_| probe.pick(&fp8::FORMATS));
        }
        let scalings = [Scaling::PerRow, Scaling::PerColumn]
            .map(|each| probe.pick(&[each, each, Scaling::PerTensor]));
        Shape {
            formats: [0, 1].map(|side| (dtypes[side], Some(scalings[side]))),
            activation: probe.pick(&[None, Some(Activation::Silu)]),
            repeat: probe.pick(&[Repeat::InAnyForm, Repeat::Packed]),
            ..sample(probe, route, dtype, scale)
        }
    })
}

/// The host has no graphs, so there the repeat is just a raw call.
pub fn graphs(probe: &mut Probe) -> Result<()> {
    every_route(probe, &[Scale::Ragged], &mut |probe, route, scale| Shape {
        repeat: Repeat::Captured,
        ..sample(probe, route, DType::Bf16, scale)
    })
}

pub fn errors(probe: &mut Probe) -> Result<()> {
    fn sum(team: &Team, m: usize, activation: Activation) -> Result<()> {
        let product = &mut Product::new([1.0_f32], vec![0.0; m], 1).activation(activation);
        team.matmul_all_reduce(&Matmul::new(m, 1), &vec![1.0; m], product)
    }
    disagreement(probe, ["gelu", "silu"], &|team, is_odd| {
        sum(team, 8, if is_odd { Activation::Silu } else { Activation::Gelu })
    })?;
    disagreement(probe, ["24", "37"], &|team, is_odd| {
        sum(team, if is_odd { 37 } else { 24 }, Activation::Gelu)
    })?;
    disagreement(probe, ["24", "37"], &|team, is_odd| {
        let n = if is_odd { 37 } else { 24 };
        let product = &mut Product::new(vec![1.0_f32; n], vec![0.0; team.size() * n], n);
        team.matmul_all_gather(&Matmul::new(team.size(), 1), &[1.0], product)
    })?;
    refusal(probe, "too few scales", &["scale", "7", "8"], &|team, is_odd| {
        let one = F8E4M3::from_f32(1.0);
        let input = Scaled::new([one; 8], vec![1.0_f32; 8 - usize::from(is_odd)], Scaling::PerRow);
        let weights = Scaled::new([F8E5M2::from_f32(1.0)], [1.0_f32], Scaling::PerTensor);
        let product = &mut Product::new(weights, [Bf16::default(); 8], 1);
        team.matmul_all_reduce(&Matmul::new(8, 1), &input, product)
    })
}

fn every_scale(probe: &mut Probe, route: Route) -> Result<()> {
    use Scale::{Aligned, Empty, Large, Ragged, Tiny};
    let is_on_host = probe.team.memory_kind() == MemoryKind::Host;
    for &algorithm in Matmul::ALGORITHMS {
        for scale in [Empty, Tiny, Ragged, if is_on_host { Large } else { Aligned }] {
            let dtype = usual_dtype(probe);
            let drawn = sample(probe, route, dtype, scale);
            run(probe, route, &Shape { algorithm: Some(algorithm), ..drawn })?;
        }
    }
    DTYPES.into_iter().filter(|&dtype| is_on_host || dtype != DType::F16).try_for_each(|dtype| {
        let shape = sample(probe, route, dtype, Ragged);
        run(probe, route, &shape)
    })
}

/// The algorithms take turns.
fn every_route(
    probe: &mut Probe,
    scales: &[Scale],
    draw: &mut dyn FnMut(&mut Probe, Route, Scale) -> Shape,
) -> Result<()> {
    for route in ROUTES {
        let algorithms = Matmul::ALGORITHMS.iter().cycle().skip(probe.rng.usize(..2));
        for (&scale, &algorithm) in scales.iter().zip(algorithms) {
            let drawn = draw(probe, route, scale);
            run(probe, route, &Shape { algorithm: Some(algorithm), ..drawn })?;
        }
    }
    Ok(())
}

fn usual_dtype(probe: &mut Probe) -> DType {
    if probe.gpu.is_some() { DType::Bf16 } else { probe.pick(&DTYPES) }
}

fn sample(probe: &mut Probe, (fusion, axis): Route, dtype: DType, scale: Scale) -> Shape {
    let drawn = Shape::sample(probe, dtype, axis, scale);
    if fusion == Fusion::AllReduce { Shape { shards: None, ..drawn } } else { drawn }
}

fn run(probe: &mut Probe, (fusion, _): Route, shape: &Shape) -> Result<()> {
    match fusion {
        Fusion::GatherFirst(_) => gather(probe, shape),
        Fusion::AllGather => share(probe, shape),
        _ => reduce(probe, shape, fusion),
    }
}
