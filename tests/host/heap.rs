//! Collective allocation: agreement, reuse, growth and running out.

use std::ops::Range;
use std::process::Command;

use symheap::{Config, Error, Op, Team, World};

use crate::support::{Ranks, assert_mentions, board, job, own_rank, process, skip};

const MIB: usize = 1 << 20;

fn assert_same_on_all(team: &Team, offset: usize) {
    let mut all = vec![0; team.size()];
    team.all_gather(&[offset as u64], &mut all).unwrap();
    assert_eq!(all, vec![offset as u64; team.size()]);
}

fn assert_apart(a: Range<usize>, b: Range<usize>) {
    assert!(a.end <= b.start || b.end <= a.start, "{a:?} overlaps {b:?}");
}

/// Allocates `bytes`, and sums them across the team.
fn assert_heap_works(team: &Team, bytes: usize) {
    let mut buffer = team.allocate::<u8>(bytes).unwrap();
    assert!(buffer.as_slice().unwrap().iter().all(|&byte| byte == 0));
    buffer.as_mut_slice().unwrap().fill(3);
    team.all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
    assert!(buffer.as_slice().unwrap().iter().all(|&byte| usize::from(byte) == 3 * team.size()));
}

#[test]
fn a_tiny_dev_shm_does_not_matter_and_a_kill_leaves_nothing_in_it() {
    const MOUNT: &str = "mount -t tmpfs -o size=1M tmpfs /dev/shm";
    let unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"];
    let can_mount = || Command::new(unshare[0]).args(&unshare[1..]).arg(MOUNT).output();
    if !job::is_rank() && !can_mount().is_ok_and(|output| output.status.success()) {
        return skip("`unshare` cannot make a mount namespace here");
    }
    // The shell outlives its rank, to look at what the kill has left.
    let script = format!(r#"{MOUNT} || exit; "$@"; [ $? = 137 ] && [ -z "$(ls -A /dev/shm)" ]"#);
    Ranks::new(2)
        .wrapped(&[&unshare[..], &[&script, "sh"]].concat())
        .env("TMPDIR", "/dev/shm")
        .env("XDG_RUNTIME_DIR", "/dev/shm")
        .run(|world| {
            let shm = rustix::fs::statvfs("/dev/shm").unwrap();
            assert_eq!(shm.f_blocks * shm.f_frsize, MIB as u64);
            assert_heap_works(&world, 256 * MIB);
            board::meet("checked", 0..2);
            process::kill_self();
        });
}

#[test]
fn allocations_that_differ_are_an_error_on_all_and_fail_nothing() {
    Ranks::new(3).run(|world| {
        let is_odd = world.rank() == 2;
        let sizes = world.allocate::<u8>(if is_odd { 8192 } else { 4096 }).unwrap_err();
        assert_mentions(&sizes, &["ranks 0 and 2", "size", "4096 bytes against 8192 bytes"]);
        let types = if is_odd {
            world.allocate::<i32>(8).map(drop)
        } else {
            world.allocate::<f32>(8).map(drop)
        };
        assert_mentions(&types.unwrap_err(), &["ranks 0 and 2", "dtype", "f32 against i32"]);
        let uses = if is_odd {
            world.window::<u8>(8).map(drop)
        } else {
            world.allocate::<u8>(8).map(drop)
        };
        assert_mentions(&uses.unwrap_err(), &["ranks 0 and 2", "a buffer against a window"]);
        assert_heap_works(&world, 4096);
    });
}

#[test]
fn freeing_different_blocks_is_an_error_on_all() {
    Ranks::new(2).run(|world| {
        let [x, y] = [(); 2].map(|()| world.allocate::<u8>(4096).unwrap());
        let offsets = [x.offset(), y.offset()].map(|offset| format!("offset {offset}"));
        let error = world.free(if world.rank() == 0 { x } else { y }).unwrap_err();
        assert_mentions(&error, &["ranks 0 and 1", "block", &offsets[0], &offsets[1]]);
        assert_heap_works(&world, 4096);
    });
}

#[test]
fn blocks_dropped_in_any_order_are_reused_at_one_offset() {
    Ranks::new(2).run(|world| {
        let [x, y] = [(); 2].map(|()| world.allocate::<u8>(MIB).unwrap());
        let first = x.offset();
        // A drop that waited for its peer would wait for ever.
        if world.rank() == 0 {
            drop((x, y));
            board::post("dropped", "");
        } else {
            board::wait_for("dropped");
            drop((y, x));
        }
        assert_eq!(world.allocate::<u8>(2 * MIB).unwrap().offset(), first);
    });
}

#[test]
fn a_buffer_that_a_peer_still_holds_is_not_reused() {
    Ranks::new(2).run(|world| {
        let [mut x, mut y] = [(); 2].map(|()| world.allocate::<u8>(MIB).unwrap());
        let both = x.offset()..y.offset() + MIB;
        x.as_mut_slice().unwrap().fill(1);
        y.as_mut_slice().unwrap().fill(1);
        let (kept, dropped) = if world.rank() == 0 { (x, y) } else { (y, x) };
        drop(dropped);

        let z = world.allocate::<u8>(MIB).unwrap();
        assert_same_on_all(&world, z.offset());
        assert_apart(both, z.offset()..z.offset() + MIB);
        assert!(kept.as_slice().unwrap().iter().all(|&byte| byte == 1));
    });
}

#[test]
fn a_window_that_a_peer_still_holds_is_not_reused_by_another_team() {
    Ranks::new(2).run(|world| {
        let alone = world.subset([world.rank()]).unwrap();
        let window = world.window::<u8>(MIB).unwrap();
        let offset = window.offset();
        if world.rank() == 1 {
            board::wait_for("allocated");
            window.put(0, 0, &vec![9; MIB]).unwrap();
            drop(window);
            return board::post("put and dropped", "");
        }
        drop(window);
        let buffer = alone.allocate::<u8>(MIB).unwrap();
        assert_apart(offset..offset + MIB, buffer.offset()..buffer.offset() + MIB);
        board::post("allocated", "");
        board::wait_for("put and dropped");
        assert!(buffer.as_slice().unwrap().iter().all(|&byte| byte == 0));

        let reused = alone.allocate::<u8>(MIB).unwrap();
        assert_eq!(reused.offset(), offset);
        assert!(reused.as_slice().unwrap().iter().all(|&byte| byte == 0));
    });
}

#[test]
fn a_buffer_for_which_a_subteam_grew_the_heap_serves_the_world() {
    const LEN: usize = 25 * MIB;
    Ranks::new(3).run(|world| {
        let me = world.rank().index();
        if me == 1 {
            let mut ordinary = vec![2_u32; LEN];
            world.all_reduce_in_place(&mut ordinary, Op::Sum).unwrap();
            assert!(ordinary.iter().all(|&sum| sum == 7));
            assert_same_on_all(&world, world.allocate::<u8>(MIB).unwrap().offset());
        } else {
            let mut buffer = world.subset([0, 2]).unwrap().allocate::<u32>(LEN).unwrap();
            buffer.as_mut_slice().unwrap().fill(1 << me);
            world.all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
            // The heaps now differ, and the world must still find a common offset.
            assert_same_on_all(&world, world.allocate::<u8>(MIB).unwrap().offset());
            assert!(buffer.as_slice().unwrap().iter().all(|&sum| sum == 7));
        }
    });
}

#[test]
fn a_request_beyond_the_limit_names_the_setting_and_leaves_the_heap_usable() {
    Ranks::new(3).env("SYMHEAP_HEAP_LIMIT", "16M").run(|world| {
        let error = world.allocate::<u8>(32 * MIB).unwrap_err();
        let Error::OutOfMemory { requested, free, limit, .. } = error else { panic!("{error}") };
        assert_eq!((requested, limit), (32 * MIB, 16 * MIB));
        assert!((MIB..limit).contains(&free), "{error}");
        assert_mentions(&error, &["33554432", &free.to_string(), "SYMHEAP_HEAP_LIMIT"]);
        assert!(matches!(world.window::<f64>(usize::MAX), Err(Error::OutOfMemory { .. })));
        assert_heap_works(&world, MIB);
    });
}

#[test]
fn one_rank_out_of_memory_is_named_on_all_and_leaves_the_heap_usable() {
    Ranks::new(3).run_unjoined(|| {
        let limit = if own_rank() == 1 { 16 * MIB } else { 1024 * MIB };
        let world = World::join(Config::new().heap_limit(limit)).unwrap();
        let next_offset = || world.allocate::<u8>(MIB).unwrap().offset();
        let before = next_offset();
        for error in
            [world.allocate::<u8>(32 * MIB).unwrap_err(), world.window::<u8>(32 * MIB).unwrap_err()]
        {
            assert!(matches!(error, Error::OutOfMemory { rank, .. } if rank == 1), "{error}");
        }
        assert_eq!(next_offset(), before);
        assert_heap_works(&world, MIB);
    });
}

#[test]
fn one_rank_that_cannot_grow_its_heap_is_named_on_all_and_leaves_the_heap_usable() {
    Ranks::new(3).run(|world| {
        if world.rank() == 1 {
            process::limit(rustix::process::Resource::Fsize, 100 << 20);
        }
        let error = world.allocate::<u8>(128 * MIB).unwrap_err();
        assert_mentions(&error, &["rank 1 cannot grow its heap", "ulimit -f"]);
        assert_heap_works(&world, MIB);
    });
}

#[test]
fn a_request_beyond_physical_memory_is_an_error_and_not_a_kill() {
    let total = |field| process::bytes_in("/proc/meminfo", field);
    let request = 2 * (total("MemTotal") + total("SwapTotal"));
    Ranks::new(2).env("SYMHEAP_HEAP_LIMIT", 2 * request).run(|world| {
        let error = world.allocate::<u8>(request).unwrap_err();
        assert_mentions(&error, &[&format!("cannot allocate {request} bytes"), "allocate less"]);
        assert_heap_works(&world, 80 * MIB);
    });
}
