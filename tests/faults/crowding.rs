//! Ranks that share a core give it up while they wait.

use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use symheap::World;

use crate::support::{Ranks, board, process};

const SIZE: usize = 8;

fn keep_to_one_core() {
    let (allowed, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set((0..CpuSet::MAX_CPU).find(|&core| allowed.is_set(core)).unwrap());
    sched_setaffinity(None, &one).unwrap();
}

#[test]
fn ranks_on_one_core_make_progress_and_sleep_while_one_is_late() {
    let rank = || {
        keep_to_one_core();
        let (world, start) = (World::from_env().unwrap(), Instant::now());
        (0..1000).for_each(|_| world.barrier().unwrap());
        let (barriers, before) = (start.elapsed(), process::cpu_time());
        if world.rank() == SIZE - 1 {
            std::thread::sleep(Duration::from_secs(2));
        }
        world.barrier().unwrap();
        let (all, waiting) = (start.elapsed(), process::cpu_time() - before);
        assert!(all < Duration::from_secs(10), "{all:?}");
        assert!(waiting < Duration::from_millis(200), "{waiting:?}");
        if world.rank() == 0 {
            board::post("figures", format!("barriers: {barriers:?}; CPU in the wait: {waiting:?}"));
        }
    };
    Ranks::new(SIZE).exclusive().supervise(rank, |job| {
        assert_eq!(job.wait().unwrap(), []);
        println!("{}", board::read::<String>("figures"));
    });
}
