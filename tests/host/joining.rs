//! The ways in which ranks find each other.

use std::sync::Arc;
use std::{fs, io};

use rustix::process::Resource;
use symheap::{Config, Op, Store, World};

use crate::support::{Ranks, assert_sums, board, is_long_run, own_rank, process};

/// A file for each key, in the job's directory.
struct DirectoryStore;

fn file_name(key: &str) -> String {
    format!("key-{}", key.replace('%', "%25").replace('/', "%2F"))
}

impl Store for DirectoryStore {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        board::write(&file_name(key), value)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(board::directory().join(file_name(key))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }
}

/// The launcher's ranks, in the order that they have in `world`.
fn launched_ranks(world: &World) -> Vec<u64> {
    let mut all = vec![0; world.size()];
    world.all_gather(&[own_rank() as u64], &mut all).unwrap();
    all
}

#[test]
fn an_explicit_address_and_rank_override_the_launchers() {
    Ranks::new(3).run_unjoined(|| {
        let address = format!("127.0.0.1:{}", std::env::var("MASTER_PORT").unwrap());
        let world = World::join(Config::new().address(2 - own_rank(), 3, address)).unwrap();
        assert_eq!(launched_ranks(&world), [2, 1, 0]);
    });
}

#[test]
fn ranks_join_through_a_store_without_a_port() {
    Ranks::new(3).wrapped(&["env", "-u", "MASTER_ADDR", "-u", "MASTER_PORT"]).run_unjoined(|| {
        let config = Config::new().store((own_rank() + 1) % 3, 3, Arc::new(DirectoryStore), "job");
        assert_eq!(launched_ranks(&World::join(config).unwrap()), [2, 0, 1]);
    });
}

#[test]
fn a_rank_is_alone_if_it_asks_or_if_no_launcher_started_it() {
    let check = |config, is_launched| {
        assert_eq!(World::is_launched(), Ok(is_launched));
        let world = World::join(config).unwrap();
        assert_eq!((world.rank().index(), world.size()), (0, 1));
        assert_sums(&world, 100_000);
    };
    Ranks::new(2).run_unjoined(|| check(Config::new().alone(), true));
    let unlaunched = ["env", "-u", "RANK", "-u", "WORLD_SIZE"];
    Ranks::new(2).wrapped(&unlaunched).run_unjoined(|| check(Config::new(), false));
}

#[test]
fn a_process_holds_several_worlds_that_share_no_fate() {
    Ranks::new(3).run(|first| {
        let store = Arc::new(DirectoryStore);
        let reversed =
            World::join(Config::new().store(2 - own_rank(), 3, store.clone(), "reversed")).unwrap();
        let third = World::join(Config::new().store(own_rank(), 3, store, "third")).unwrap();
        assert_eq!(
            (launched_ranks(&first), launched_ranks(&reversed)),
            (vec![0, 1, 2], vec![2, 1, 0])
        );

        // To another world, a heap buffer is ordinary memory.
        let mut buffer = first.allocate::<i32>(100_000).unwrap();
        buffer.as_mut_slice().unwrap().fill(1);
        reversed.all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
        drop(first);
        assert!(reversed.broadcast_in_place(&mut [0], 3).is_err());
        third.all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
        assert!(buffer.as_slice().unwrap().iter().all(|&sum| sum == 9));
    });
}

#[test]
fn ranks_join_again_and_again_at_the_launchers_address() {
    Ranks::new(3).run(|first| {
        for _ in 0..10 {
            assert_sums(&World::from_env().unwrap(), 10);
        }
        assert_sums(&first, 10);
    });
}

#[test]
fn a_number_of_threads_beyond_the_limits_is_refused_before_any_starts() {
    for size in [0, 129, usize::MAX] {
        let error = World::threads::<()>(size, Config::new(), |_| unreachable!()).unwrap_err();
        assert!(error.to_string().contains(&format!("\"{size}\": use a number from 1 to 128")));
    }
}

#[test]
fn ranks_that_are_threads_need_only_a_few_descriptors_each() {
    let size = if is_long_run() { 128 } else { 32 };
    Ranks::new(1).run_unjoined(|| {
        process::limit(Resource::Nofile, 16 * size as u64);
        let count = |world: World| {
            let mut count = [1];
            world.all_reduce_in_place(&mut count, Op::Sum).map(|()| count[0])
        };
        assert_eq!(World::threads(size, Config::new(), count).unwrap(), vec![size as u32; size]);
    });
}
