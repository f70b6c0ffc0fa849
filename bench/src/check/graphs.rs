//! A captured all-reduce gives each replay's own sum, with plain calls in between.

use std::time::Duration;

use symheap::{Collective, DType, Op, RawSlice, Result};

use super::bits::pack_all;
use super::memory::Image;
use super::probe::Probe;
use super::{edges, reference};

const REPLAYS: usize = 6;
const LATENESS: Duration = Duration::from_millis(1);

/// The host has no graphs, and so no cases.
pub fn check(probe: &mut Probe) -> Result<()> {
    let Some(gpu) = probe.gpu.clone() else { return Ok(()) };
    let (team, stream) = (probe.team.clone(), probe.stream());
    for &algorithm in Collective::all_reduce(Op::Sum).algorithms() {
        let len = edges::inbox(probe.size) + probe.rng.usize(..100);
        probe.begin(format_args!("replays of a captured {algorithm} all-reduce of {len} f32"));
        let (mut input, mut output) = (team.allocate::<f32>(len)?, team.allocate::<f32>(len)?);
        let [from, to] = [input.as_mut_ptr(), output.as_mut_ptr()]
            .map(|start| RawSlice::new(start.cast(), len, DType::F32));
        let sum = Collective::all_reduce(Op::Sum).algorithm(algorithm);
        team.prepare(&sum, DType::F32)?;
        // SAFETY: the buffers are touched only between replays, and outlive the graph.
        let graph = gpu.capture(stream, || unsafe { team.run_raw(&sum, from, to, stream) })?;
        for replay in 0..REPLAYS {
            let values = probe.values(DType::F32);
            input.write(0, &pack_all(&values.of(probe.me, 0..len)))?;
            if replay % probe.size == probe.me {
                std::thread::sleep(LATENESS);
            }
            // SAFETY: as above.
            unsafe { graph.launch(stream) }?;
            team.synchronize(stream)?;
            let expected = reference::reduce(&values, Op::Sum, 0..len);
            probe.compare(&format!("replay {replay}"), &Image::of(&output.to_vec()?), &expected);
            if replay % 2 == 1 {
                team.barrier()?;
            }
        }
    }
    Ok(())
}
