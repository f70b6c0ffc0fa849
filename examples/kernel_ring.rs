//! Runs `kernel_ring.cu`, a kernel that talks to the other ranks' GPUs by itself. The same source
//! serves NVIDIA, AMD and MUSA.
//!
//! ```text
//! cargo build --release --bins --example kernel_ring
//! target/release/symheap run -n 4 target/release/examples/kernel_ring
//! ```

use anyhow::{Context, ensure};
use symheap::{Grid, World};

const LEN: usize = 10_000;

/// Blocks that wait must all be running, so they are few.
const BLOCKS: usize = 4;

fn main() -> anyhow::Result<()> {
    let world = World::from_env()?;
    let (rank, size) = (world.rank().index(), world.size());
    let gpu =
        world.gpu().context("this example needs GPUs; `symheap doctor` says what is missing")?;
    let kernel = gpu.compile(include_str!("kernel_ring.cu"))?.kernel("ring_sum")?;

    let (inbox, steps) = (world.window::<f32>((size - 1) * LEN)?, world.window::<u64>(BLOCKS)?);
    let mut vector = world.allocate::<f32>(LEN)?;
    vector.write(0, &(0..LEN).map(|index| (index + rank) as f32).collect::<Vec<_>>())?;

    let stream = gpu.stream()?;
    // SAFETY: these are the kernel's parameters, and its memory outlives the wait.
    unsafe {
        kernel.launch(
            Grid::new(BLOCKS, 256),
            &[&inbox.kernel_argument()?, &steps.kernel_argument()?, &vector.as_mut_ptr(), &LEN],
            stream.handle(),
        )
    }?;
    world.synchronize(stream.handle())?;

    let sums = vector.to_vec()?;
    let expected = (0..LEN).map(|index| (size * index + size * (size - 1) / 2) as f32);
    ensure!(expected.eq(sums.iter().copied()), "rank {rank} has wrong sums");
    println!("rank {rank} has the sums {:?} and so on", &sums[..3]);
    Ok(())
}
