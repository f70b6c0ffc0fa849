//! Members that come to a shrink, or stall in it, just as the others give up on them.
//!
//! `TESTS_FAULTS` sets the runs of each test, and `TESTS_SEED` the seed of the first.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use symheap::{Error, Op, Team};

use crate::support::process::Peer;
use crate::support::{Ranks, Transport, board, own_rank};
use crate::{BRIEF, seeds};

/// When a shrink with a brief timeout holds a member silent.
const GIVEN_UP: Duration = Duration::from_secs(2);

/// Each rank's part: when it is stopped, from the start of the shrink, and for how long.
fn stalls(seed: u64) -> Vec<Option<(Duration, Duration)>> {
    let mut rng = Rng::with_seed(seed);
    let size = rng.usize(3..=6);
    let mut stalls = vec![None; size];
    for stall in &mut stalls[..rng.usize(1..size)] {
        let stopped = Duration::from_micros(rng.u64(..3000));
        *stall = Some((stopped, GIVEN_UP + Duration::from_micros(rng.u64(..15_000)) - stopped));
    }
    rng.shuffle(&mut stalls);
    stalls
}

/// Sums and shrinks until the job is over, and notes each team that has worked.
fn carry_on(mut team: Team) {
    let (state, mut worked) = (format!("state-{}", own_rank()), Vec::new());
    while !board::has("over") {
        board::post(&state, "null");
        match team.with_timeout(BRIEF).shrink() {
            Ok(shrunk) => team = shrunk.with_timeout(Duration::from_secs(60)),
            Err(Error::Minority { .. } | Error::Timeout { .. }) => {
                board::post("a shrink failed", "");
                continue;
            }
            Err(Error::Excluded { .. }) => {
                board::post(&state, "[]");
                break;
            }
            Err(error) => panic!("{error}"),
        }
        let members = Vec::from_iter(team.members().iter().map(|rank| rank.index()));
        let mut shares = [1_u64 << own_rank()];
        if team.all_reduce_in_place(&mut shares, Op::Sum).is_ok() {
            assert_eq!(shares, [members.iter().map(|rank| 1 << rank).sum::<u64>()]);
            board::post(&state, format!("{members:?}"));
            worked.push(members);
            while !board::has("over") && team.barrier().is_ok() {
                std::thread::sleep(Duration::from_millis(5));
            }
        } else {
            board::post("a new team failed", "");
        }
    }
    board::post(&format!("worked-{}", own_rank()), format!("{worked:?}"));
}

/// The team, once each of its members has worked with it and all others know that they are out.
fn settled_team(size: usize) -> Option<Vec<usize>> {
    let state = |rank| serde_json::from_str(&board::read::<String>(&format!("state-{rank}")));
    let states: Vec<Vec<usize>> = (0..size).map(state).collect::<Result<_, _>>().ok()?;
    let team = states.iter().max_by_key(|members| members.len())?;
    let fits = |(rank, members): (usize, &Vec<usize>)| match team.contains(&rank) {
        true => members == team,
        false => members.is_empty(),
    };
    states.iter().enumerate().all(fits).then(|| team.clone())
}

fn check(transport: Transport) {
    for seed in seeds([2, 60]) {
        let stalls = stalls(seed);
        let rank = || {
            let world = transport.join();
            Peer::introduce_self();
            board::meet("joined", 0..stalls.len());
            carry_on(Team::clone(&world));
            board::wait_for("over");
        };
        Ranks::new(stalls.len()).supervise(rank, |job| {
            println!("seed {seed}: {stalls:?}");
            let peers = Vec::from_iter((0..stalls.len()).map(Peer::find));
            (0..stalls.len()).for_each(|rank| board::wait_for(&format!("joined-{rank}")));
            let start = Instant::now();
            let mut events = Vec::new();
            for (rank, stall) in stalls.iter().enumerate() {
                events.extend(stall.iter().flat_map(|&(at, long)| [(at, rank), (at + long, rank)]));
            }
            events.sort();
            let mut stopped = Vec::from_iter(peers.iter().map(|_| None));
            for (time, rank) in events {
                std::thread::sleep(time.saturating_sub(start.elapsed()));
                stopped[rank] = stopped[rank].is_none().then(|| peers[rank].stop());
            }
            let mut team = None;
            board::poll_until("one team", || {
                team = settled_team(stalls.len());
                team.is_some()
            });
            let setbacks = ["a shrink failed", "a new team failed"].map(board::has);
            println!("{team:?} with setbacks {setbacks:?} after {:?}", start.elapsed());
            board::post("over", "");
            assert!(job.wait().unwrap().is_empty());

            assert!(team.unwrap().len() > 1, "no majority went on");
            let worked = |rank| -> Vec<BTreeSet<usize>> {
                serde_json::from_str(&board::read::<String>(&format!("worked-{rank}"))).unwrap()
            };
            let mut teams = Vec::from_iter((0..stalls.len()).flat_map(worked));
            teams.sort_by_key(BTreeSet::len);
            assert!(teams.is_sorted_by(BTreeSet::is_subset), "rival teams worked: {teams:?}");
        });
    }
}

#[test]
fn all_end_in_one_team_or_excluded_on_mapped_memory() {
    check(Transport::Mapped);
}

#[test]
fn all_end_in_one_team_or_excluded_over_tcp() {
    check(Transport::Tcp);
}
