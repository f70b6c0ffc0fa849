//! The kernels of `kernels.cu`. The header's own tests run each of its functions across each gap.

use symheap::{Argument, Grid, Result, Stream, World};

use super::{Gap, meet};
use crate::imports::{read, register, write};
use crate::support::{assert_mentions, board};
use crate::{assert_all, filled};

fn run(world: &World, name: &str, grid: Grid, arguments: &[&dyn Argument]) -> Result<()> {
    let module = world.gpu().unwrap().compile(include_str!("kernels.cu")).unwrap();
    // Loading it holds the driver up, which a peer's kernel may need.
    meet(world);
    // SAFETY: each test passes the kernel's parameters, and keeps them during the wait.
    unsafe { module.kernel(name).unwrap().launch(grid, arguments, Stream::DEFAULT) }.unwrap();
    world.synchronize(Stream::DEFAULT)
}

/// Three laps of the ring.
#[test]
fn many_threads_fill_the_ring_and_each_signal_follows_its_data() {
    const THREADS: usize = 256;
    const ROUNDS: usize = 12;
    for (gap, vendor) in [(Gap::Tcp, "amd"), (Gap::Direct, "nvidia")] {
        gap.run(vendor, 2, |world| {
            let (inbox, counts) = (
                world.window::<u32>(3 * THREADS * ROUNDS).unwrap(),
                world.window::<u64>(THREADS).unwrap(),
            );
            let windows = [inbox.kernel_argument().unwrap(), counts.kernel_argument().unwrap()];
            let wrong = filled(&world, 1, 0_u32);
            let arguments: [&dyn Argument; 4] =
                [&windows[0], &windows[1], &(ROUNDS as u32), &wrong.as_ptr()];
            run(&world, "flood", Grid::new(2, THREADS / 2), &arguments).unwrap();
            assert_all(&wrong, 0);
            assert!(inbox.to_vec().unwrap() == Vec::from_iter(1..=inbox.len() as u32));
            assert_eq!(counts.to_vec().unwrap(), [ROUNDS as u64; THREADS]);
        });
    }
}

#[test]
fn the_hosts_wait_covers_a_put_from_shared_memory() {
    Gap::Hosts.run("nvidia", 2, |world| {
        let words = world.window::<u32>(64).unwrap();
        for round in 1..=3 {
            run(&world, "increment", Grid::new(1, 64), &[&words.kernel_argument().unwrap()])
                .unwrap();
            meet(&world);
            assert_eq!(words.to_vec().unwrap(), Vec::from_iter((1..=64).map(|it| it * round)));
        }
    });
}

#[test]
fn the_target_refuses_what_is_out_of_bounds_and_the_signal_after_it() {
    for is_registered in [false, true] {
        Gap::Tcp.run("nvidia", 2, |world| {
            let pool = world.gpu().unwrap().allocate(4096).unwrap();
            write(&world, pool.as_ptr() as usize, &[0; 6]);
            let (words, index) = match is_registered {
                true => (register(&world, pool.as_ptr() as usize, 4).unwrap(), 2_u64),
                false => (world.window::<u32>(4).unwrap(), 1 << 30),
            };
            if world.rank() == 0 {
                let outcome = run(
                    &world,
                    "stray",
                    Grid::new(1, 1),
                    &[&words.kernel_argument().unwrap(), &index],
                );
                assert_mentions(
                    &outcome.unwrap_err(),
                    &["rank 1 cannot serve a request of rank 0", "not within"],
                );
            } else {
                meet(&world);
            }
            board::meet("refused", 0..2);
            assert_eq!(words.to_vec().unwrap(), [0; 4]);
            assert_eq!(read(&world, pool.as_ptr() as usize, 6), [0; 6]);
        });
    }
}
