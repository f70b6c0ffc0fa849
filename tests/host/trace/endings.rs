//! What a trace keeps when ranks end badly, or run for long.

use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;

use rustix::process::{Resource, WaitOptions, waitpid};
use symheap::{Error, Hooks, Op};

use super::timeline::{Slice, Timeline};
use super::{ROWS, await_shown, join, join_with, path, traced};
use crate::support::process::{self, Peer};
use crate::support::{Ranks, own_rank};

#[test]
fn a_killed_rank_shows_the_wait_that_it_was_in_and_its_peer_shows_why_it_failed() {
    let rank = || {
        Peer::introduce_self();
        let world = join();
        world.barrier().unwrap();
        if world.rank() == 1 {
            world.receive(&mut [0_u8], 0).unwrap();
        }
        await_shown(ROWS[1], "receive");
        await_shown(ROWS[1], "wait for rank 0");
        Peer::find(1).kill();
        assert_eq!(world.barrier(), Err(Error::died(1.into())));
        // As a launcher would, before the next period.
        process::kill_self();
    };
    let check = |timeline: Timeline| {
        assert!(timeline.only(ROWS[1], "barrier").end.is_some());
        assert_eq!(timeline.only(ROWS[1], "receive").end, None);
        let error = Error::died(1.into()).to_string();
        assert_eq!(timeline.only(ROWS[0], "failed").args["error"], error);
        assert_eq!(timeline.all(ROWS[0], "barrier").len(), 2);
    };
    traced(Ranks::new(2), &[0, 1], rank, check);
}

#[test]
fn a_rank_that_exits_with_its_world_loses_nothing_and_its_fork_adds_nothing() {
    let rank = || {
        let world = join();
        (0..50).for_each(|_| world.barrier().unwrap());
        let Some(child) = process::fork() else {
            assert!(world.barrier().is_err() && world.send(&[0], 0).is_err());
            if own_rank() == 0 {
                drop(world);
            }
            std::process::exit(0);
        };
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        world.barrier().unwrap();
        std::process::exit(0);
    };
    traced(Ranks::new(2), &[], rank, |timeline| {
        for row in ROWS {
            let count = |name| timeline.all(row, name).len();
            assert_eq!(["barrier", "exited", "left the world", "send"].map(count), [51, 1, 0, 0]);
        }
    });
}

#[test]
fn a_rank_that_cannot_write_its_last_mark_keeps_its_exit_status() {
    let rank = || {
        let _world = join();
        await_shown("rank 0 of 1", "joined");
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        process::limit(Resource::Fsize, 1);
        std::process::exit(0);
    };
    traced(Ranks::new(1), &[], rank, |it| assert!(it.all("rank 0 of 1", "exited").is_empty()));
}

#[test]
fn a_rank_that_cannot_write_its_trace_says_so() {
    let rank = || {
        let (world, (warnings, stderr)) = (join(), std::io::pipe().unwrap());
        await_shown("rank 0 of 1", "joined");
        // SAFETY: ignoring a signal runs no code, and standard error stays open.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::dup2(stderr.as_raw_fd(), libc::STDERR_FILENO);
        }
        process::limit(Resource::Fsize, 1);
        world.barrier().unwrap();
        let warning = BufReader::new(warnings).lines().next().unwrap().unwrap();
        // The test harness could not write its report either.
        std::process::exit(i32::from(!warning.contains("part of the trace is lost")));
    };
    traced(Ranks::new(1), &[], rank, |it| assert!(it.all("rank 0 of 1", "barrier").is_empty()));
}

#[test]
fn a_long_run_keeps_its_start_and_its_end_within_the_limit_and_counts_the_rest() {
    const LIMIT: u64 = 200_000;
    const CALLS: u64 = 100_000;
    const REASON: &str = "a \"quote\", a \\ and a\nnew line}\n";
    let rank = || {
        let world = join_with(Hooks { trace_limit: Some(LIMIT), ..Hooks::default() });
        // One span each, whose bytes tell them apart.
        let (window, data) = (world.window::<u8>(2).unwrap(), [0; 2]);
        window.put(0, 0, &data[..0]).unwrap();
        await_shown("rank 0 of 1", "put");
        (2..CALLS).for_each(|_| window.put(0, 0, &data[..1]).unwrap());
        window.put(0, 0, &data).unwrap();
        world.abort(REASON);
    };
    traced(Ranks::new(1), &[], rank, |timeline| {
        const ROW: &str = "rank 0 of 1";
        assert!((LIMIT / 8..=LIMIT).contains(&path().metadata().unwrap().len()));
        let (puts, marks) = (timeline.all(ROW, "put"), timeline.all(ROW, "dropped events"));
        assert_eq!([puts[0], puts[puts.len() - 1]].map(|it| &it.args["bytes"]), [0, 2]);
        let dropped: u64 = marks.iter().map(|mark| mark.args["count"].as_u64().unwrap()).sum();
        assert_eq!(dropped + puts.len() as u64, CALLS);
        assert!(timeline.only(ROW, "failed").args["error"].as_str().unwrap().contains(REASON));
    });
}

#[test]
fn a_full_trace_still_shows_a_stall() {
    let rank = || {
        let world = join_with(Hooks { trace_limit: Some(100_000), ..Hooks::default() });
        (0..1000).for_each(|_| world.all_reduce_in_place(&mut [1], Op::Max).unwrap());
        await_shown(ROWS[own_rank()], "the trace is full");
        if world.rank() == 1 {
            await_shown(ROWS[0], "barrier");
        }
        world.barrier().unwrap();
    };
    traced(Ranks::new(2), &[], rank, |timeline| {
        let calls = timeline.all(ROWS[0], "all-reduce");
        let number = |call: &Slice| call.args["call"].as_u64().unwrap();
        assert!(calls.len() < 1000);
        assert_eq!(number(calls[calls.len() - 1]) + 1, number(timeline.only(ROWS[0], "barrier")));
    });
}
