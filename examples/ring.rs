//! Each rank puts a message into the memory of the next, and waits for that of the one before.
//!
//! ```text
//! cargo build --release --bins --example ring
//! target/release/symheap run -n 4 target/release/examples/ring
//! ```

use symheap::{Signal, Until, World};

fn main() -> anyhow::Result<()> {
    let world = World::from_env()?;
    let (rank, size) = (world.rank().index(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    // Every rank gets its own copy of a window, which the others can write.
    let inbox = world.window::<u64>(3)?;
    let arrived = world.window::<u64>(1)?;

    // The signal lands after the data, so a rank that sees it can read the whole message.
    let message = [1, 2, 3].map(|word| 10 * rank as u64 + word);
    inbox.put_signal(next, 0, &message, Signal::set(&arrived, 0, 1))?;
    arrived.wait_until(0, Until::equal(1).from(previous))?;

    println!("rank {rank} got {:?} from rank {previous}", inbox.to_vec()?);
    Ok(())
}
