//! All-reduce with RMSNorm on GPUs.

#[path = "../host/norm/rig.rs"]
mod rig;

use symheap::{Bf16, DType, RmsNorm, World};

use crate::far_windows::Gap;
use crate::support::is_long_run;
use crate::{assert_all, driver_calls, filled, log_driver_calls, new_stream, ranks_on, raw};
use rig::{Case, Rig, check_disagreements};

/// Rows of one thread and of whole blocks, none, and some that take a lane several rounds.
fn check_shapes(world: &World, dtype: DType) {
    let team = world.with_blocks(2);
    let mut rig = Rig::new(&team, 100_000);
    let shapes = [(1, 1), (37, 5), (0, 8), (9, 1027), (4, 4096), (2, 45_001)];
    for (seed, (rows, hidden)) in (0..).zip(shapes) {
        rig.check(&Case { dtype, rows, hidden, seed });
    }
}

#[test]
fn ragged_shapes_match_the_reference_on_each_vendor() {
    let teams = [("nvidia", 5, DType::Bf16), ("amd", 2, DType::F32), ("musa", 1, DType::F16)];
    for (vendor, size, dtype) in teams {
        ranks_on(vendor, size).run(|world| check_shapes(&world, dtype));
    }
}

#[test]
fn far_members_get_the_same_bits() {
    let more = [Gap::Tcp, Gap::Direct, Gap::IbgdaUnordered, Gap::IbgdaMixed];
    for gap in
        [Gap::Mixed, Gap::Ibgda].into_iter().chain(more.into_iter().filter(|_| is_long_run()))
    {
        gap.run("nvidia", 3, |world| check_shapes(&world, DType::Bf16));
    }
}

#[test]
fn each_of_many_calls_gives_its_own_result() {
    let calls = if is_long_run() { 1000 } else { 120 };
    ranks_on("nvidia", 3).run(|world| Rig::new(&world, 2700).race(DType::Bf16, calls));
}

#[test]
fn ranks_that_disagree_are_told_on_what() {
    ranks_on("nvidia", 2).run(|world| check_disagreements(&world));
}

#[test]
fn a_prepared_call_is_one_launch_and_a_graph_replays_it() {
    ranks_on("nvidia", 2).run_unjoined(|| {
        log_driver_calls();
        let world = World::from_env().unwrap();
        let [input, residual, weight, output] = [(3, 0.5), (3, 0.0), (1, 3.0), (3, 0.0)]
            .map(|(rows, value)| filled(&world, rows * 4096, Bf16::from_f32(value)));
        let (norm, stream) = (RmsNorm::new(0.0), new_stream(&world));
        world.prepare_all_reduce_rms_norm(&norm, DType::Bf16).unwrap();
        let [a, b, c, d] = [&input, &residual, &weight, &output].map(raw);
        // SAFETY: the buffers outlive the call and the graph's launches.
        let call = || unsafe { world.all_reduce_rms_norm_raw(&norm, a, b, c, d, stream.handle()) };
        let before = driver_calls().len();
        call().unwrap();
        let is_work =
            |call: &String| ["Launch", "Mem", "Module"].iter().any(|it| call.contains(it));
        let work = Vec::from_iter(driver_calls().into_iter().skip(before).filter(is_work));
        assert!(work.len() == 1 && work[0].contains("Launch"), "{work:?}");
        let graph = world.gpu().unwrap().capture(stream.handle(), call).unwrap();
        for _ in 0..7 {
            // SAFETY: as above.
            unsafe { graph.launch(stream.handle()) }.unwrap();
        }
        world.synchronize(stream.handle()).unwrap();
        assert_all(&residual, Bf16::from_f32(8.0));
        assert_all(&output, Bf16::from_f32(3.0));
    });
}
