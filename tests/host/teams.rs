//! Teams that share ranks share nothing else.

use std::time::Duration;

use symheap::{Error, Signal, Team, Until};

use crate::model::Round;
use crate::operands::{Operands, Placement};
use crate::support::{Ranks, Transport, assert_mentions, assert_sums, board};

#[test]
fn a_signal_or_message_in_one_team_ends_no_wait_in_another() {
    Ranks::new(3).run(|big| {
        let big_flag = big.window::<u64>(1).unwrap();
        let small = (big.rank() != 1).then(|| big.subset([0, 2]).unwrap());
        if let Some(small) = &small {
            // Rank 2 is member 1 here, as rank 1 is in the big team.
            let small_flag = small.window::<u64>(1).unwrap();
            if big.rank() == 2 {
                small.send(&[5], 0).unwrap();
                small_flag.put_signal(0, 0, &[], Signal::set(&small_flag, 0, 1)).unwrap();
            } else {
                small_flag.wait_until(0, Until::equal(1).from(1)).unwrap();
                let (brief, mut message) = (Duration::from_millis(50), [0]);
                let waited =
                    big_flag.with_timeout(brief).wait_until(0, Until::not_equal(0).from(1));
                let received = big.with_timeout(brief).receive(&mut message, 1);
                for error in [waited.unwrap_err(), received.unwrap_err()] {
                    assert!(
                        matches!(error, Error::Timeout { .. }) && error.ranks() == [1],
                        "{error}"
                    );
                }
                assert_eq!((small.receive(&mut message, 1), message), (Ok(1.into()), [5]));
            }
        }
        for len in [1, 700, 100_000].repeat(20) {
            assert_sums(&big, len);
            small.iter().for_each(|small| assert_sums(small, len));
        }
    });
}

#[test]
fn a_barrier_in_one_team_counts_for_no_other() {
    Ranks::new(3).run(|world| {
        let big = world.subset(0..3).unwrap();
        if world.rank() != 1 {
            let small = world.subset([0, 2]).unwrap();
            let in_big = big.start_barrier();
            small.barrier().unwrap();
            assert!(!in_big.is_done());
            board::meet("checked", 0..3);
            in_big.wait().unwrap();
        } else {
            board::meet("checked", 0..3);
            big.barrier().unwrap();
        }
    });
}

#[test]
fn teams_are_made_and_used_from_different_threads_at_once() {
    fn work(team: &Team) {
        for number in 0..10 {
            let count = [3, 900, 40_000][number % 3];
            let mut operands = Operands::new(team, Placement::MIXED, team.size() * count);
            let round = Round { team, number, count };
            round.check_every_collective(&mut operands);
            round.check_every_fused_op(&mut operands);
            round.check_ring(&mut operands);
        }
    }
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            let world = transport.join();
            std::thread::scope(|scope| {
                for pair in [[0, 1], [1, 2], [2, 0]] {
                    let world = &world;
                    if pair.contains(&world.rank().index()) {
                        scope.spawn(move || work(&world.subset(pair).unwrap()));
                    }
                }
                work(&world);
            });
        });
    }
}

#[test]
fn members_listed_in_different_orders_are_an_error_on_all() {
    Ranks::new(3).run(|world| {
        let error =
            world.subset(if world.rank() == 2 { [1, 0, 2] } else { [0, 1, 2] }).unwrap_err();
        assert_mentions(&error, &["and 2 disagree on the order of the members"]);
        assert_sums(&world.subset([1, 0, 2]).unwrap(), 10);
    });
}
