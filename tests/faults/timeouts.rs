//! A late or stopped rank is waited for, and then named as late, not as dead.

use std::time::{Duration, Instant};

use symheap::{
    Collective, Config, Envelope, Error, Matmul, Op, Product, Result, Team, Until, World,
};

use crate::support::process::Peer;
use crate::support::{Ranks, Transport, assert_mentions, assert_sums, board};
use crate::{BRIEF, LARGE, assert_timed_out};

#[test]
fn a_stopped_rank_is_waited_for() {
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            let world = transport.join();
            Peer::introduce_self();
            let mut data = vec![1; LARGE];
            if world.rank() == 0 {
                let stopped = Peer::find(1).stop();
                let sum = world.start_in_place(&Collective::all_reduce(Op::Sum), data);
                // Longer than a death takes to be named.
                std::thread::sleep(Duration::from_millis(1500));
                assert!(!sum.is_done());
                drop(stopped);
                data = sum.wait().unwrap();
            } else {
                world.all_reduce_in_place(&mut data, Op::Sum).unwrap();
            }
            assert_eq!(data, vec![3; LARGE]);
        });
    }
}

#[test]
fn a_stopped_rank_is_named_as_late() {
    Ranks::new(2).run(|world| {
        Peer::introduce_self();
        if world.rank() == 0 {
            let _stopped = Peer::find(1).stop();
            assert_timed_out(world.with_timeout(BRIEF).barrier(), &[1]);
            board::post("gave up", "");
        } else {
            board::wait_for("gave up");
            assert_timed_out(world.barrier(), &[1]);
        }
    });
}

const SIZE: usize = 5;
const LATE: [usize; 2] = [1, 3];

/// Rank 0 calls with a brief timeout, once the other punctual ranks wait with a long one.
fn check_late_ranks_are_named(call: impl Fn(&Team) -> Result<()>) {
    Ranks::new(SIZE).run(|world| {
        // Errors count within the world, so the team counts differently.
        let team = world.subset((0..SIZE).map(|member| (member + 1) % SIZE)).unwrap();
        Peer::introduce_self();
        let (me, start) = (world.rank().index(), Instant::now());
        let outcome = if me == 0 {
            [2, 4].into_iter().for_each(|rank| Peer::find(rank).wait_until_asleep());
            call(&team.with_timeout(BRIEF))
        } else if LATE.contains(&me) {
            board::wait_for("gave up");
            call(&team)
        } else {
            call(&team)
        };
        let error = assert_timed_out(outcome, &LATE);
        assert_mentions(&error, &["rank 0 gave up", "100ms", "ranks 1, 3"]);
        assert!(me != 0 || start.elapsed() >= BRIEF);
        board::post("gave up", "");
        assert_eq!(team.barrier(), Err(error));
        assert_sums(&world, 1);
    });
}

#[test]
fn a_collective_that_times_out_names_exactly_the_late_ranks() {
    for collective in [Collective::barrier(), Collective::all_reduce(Op::Sum)] {
        for &algorithm in collective.algorithms() {
            let collective = collective.clone().algorithm(algorithm);
            check_late_ranks_are_named(|team| team.run_in_place(&collective, &mut [0; 1000]));
        }
    }
    check_late_ranks_are_named(|team| team.allocate::<u8>(1).map(drop));
    check_late_ranks_are_named(|team| team.split(0, 0).map(drop));
    check_late_ranks_are_named(|team| {
        let products = &mut [Product::new([1.0_f32], [0.0; SIZE], 1)];
        team.all_gather_matmul(&Matmul::new(SIZE, 1), &[1.0], products, None)
    });
}

#[test]
fn a_timeout_belongs_to_its_handle_and_to_what_is_made_through_it() {
    const OF_TEAM: Duration = Duration::from_millis(150);
    let limit_of = |error| match error {
        Error::Timeout { timeout, .. } => timeout,
        other => panic!("{other}"),
    };
    Ranks::new(3).run_unjoined(|| {
        let world = World::join(Config::new().timeout(Duration::from_secs(70))).unwrap();
        if world.rank() == 0 {
            // Alone, so that making them waits for nobody.
            let alone = world.with_timeout(OF_TEAM).subset([0]).unwrap();
            let flag = alone.window::<u64>(1).unwrap();
            let wait = Until::equal(1).from(0);
            assert_eq!(limit_of(alone.receive(&mut [0], 0).unwrap_err()), OF_TEAM);
            assert_eq!(limit_of(flag.with_timeout(BRIEF).wait_until(0, wait).unwrap_err()), BRIEF);
            assert_eq!(limit_of(flag.wait_until(0, wait).unwrap_err()), OF_TEAM);

            let received = world.with_timeout(BRIEF).receive(&mut [0], Envelope::any());
            assert_eq!(limit_of(assert_timed_out(received, &[1, 2])), BRIEF);
        }
        // The others have waited here for longer than any of those timeouts.
        assert_sums(&world, 1);
        assert_eq!(world.timeout(), Duration::from_secs(70));
    });
}
