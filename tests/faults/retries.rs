//! Waits whose timeout fails nothing can be tried again, and lose nothing.

use symheap::{Signal, Until};

use crate::support::process::Peer;
use crate::support::{Ranks, Transport, assert_sums, board};
use crate::{BRIEF, LARGE, assert_timed_out};

#[test]
fn a_receive_that_timed_out_can_be_tried_again() {
    for transport in Transport::ALL {
        Ranks::new(2).run_unjoined(|| {
            let world = transport.join();
            if world.rank() == 1 {
                board::wait_for("gave up");
                [[1], [2]].iter().for_each(|message| world.send(message, 0).unwrap());
            } else {
                let (hasty, mut message) = (world.with_timeout(BRIEF), [0]);
                assert_timed_out(hasty.receive(&mut message, 1), &[1]);
                assert_timed_out(hasty.start_receive([0], 1).wait().map_err(Into::into), &[1]);
                board::post("gave up", "");
                for expected in [[1], [2]] {
                    world.receive(&mut message, 1).unwrap();
                    assert_eq!(message, expected);
                }
            }
            assert_sums(&world, 1);
        });
    }
}

#[test]
fn a_receive_that_timed_out_in_mid_message_loses_nothing() {
    // By cross-memory attach the whole message would arrive, even from a stopped sender.
    Ranks::new(2).env("SYMHEAP_ATTACH", "off").run(|world| {
        let message: Vec<u64> = (1..=LARGE as u64).collect();
        if world.rank() == 1 {
            // Starting the send fills the ring, and the rest must wait for the receiver.
            let sending = world.start_send(message, 0);
            Peer::introduce_self();
            sending.wait().unwrap();
            return world.send(&[5], 0).unwrap();
        }
        let (stopped, mut first_try) = (Peer::find(1).stop(), vec![0_u64; LARGE]);
        assert_timed_out(world.with_timeout(BRIEF).receive(&mut first_try, 1), &[1]);
        assert_eq!((first_try[0], first_try[LARGE - 1]), (1, 0), "it was not in mid-message");
        first_try.fill(0);
        drop(stopped);

        let (mut second_try, mut next) = (vec![0_u64; LARGE], [0]);
        world.receive(&mut second_try, 1).unwrap();
        world.receive(&mut next, 1).unwrap();
        assert!(second_try == message && next == [5]);
        assert!(first_try.iter().all(|&element| element == 0));
    });
}

#[test]
fn a_receive_that_could_not_map_a_stopped_senders_buffer_can_be_tried_again() {
    Ranks::new(2).run(|world| {
        let alone = world.subset([world.rank()]).unwrap();
        if world.rank() == 1 {
            // The buffer lies in a chunk that the receiver has not mapped.
            let _filler = alone.allocate::<u8>(64 << 20).unwrap();
            let mut message = alone.allocate::<u64>(LARGE).unwrap();
            message.as_mut_slice().unwrap().fill(7);
            let sending = world.start_send(message, 0);
            Peer::introduce_self();
            sending.wait().unwrap();
        } else {
            let (stopped, mut message) = (Peer::find(1).stop(), vec![0_u64; LARGE]);
            assert_timed_out(world.with_timeout(BRIEF).receive(&mut message, 1), &[1]);
            world.send(&[1], 0).unwrap();
            drop(stopped);
            world.receive(&mut message, 1).unwrap();
            assert!(message.iter().all(|&element| element == 7));
        }
        assert_sums(&world, 1);
    });
}

#[test]
fn a_wait_until_that_timed_out_can_be_tried_again() {
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            let world = transport.join();
            let (data, flag) = (world.window::<i32>(2).unwrap(), world.window::<u64>(1).unwrap());
            if world.rank() == 0 {
                let hasty = flag.with_timeout(BRIEF);
                assert_timed_out(hasty.wait_until(0, Until::equal(1).from(1)), &[1]);
                assert_timed_out(hasty.wait_until(0, Until::equal(1)), &[1, 2]);
                board::post("gave up", "");
                assert_eq!(flag.wait_until(0, Until::equal(1)), Ok(1));
                assert_eq!(data.to_vec().unwrap(), [3, 4]);
            } else if world.rank() == 1 {
                board::wait_for("gave up");
                data.put_signal(0, 0, &[3, 4], Signal::set(&flag, 0, 1)).unwrap();
            }
            assert_sums(&world, 1);
        });
    }
}

/// Rank 0 gives up `tries` times before rank 1 first calls. Then both get the team.
fn check_team_creation_is_retried(tries: usize) {
    Ranks::new(3).run(|world| {
        if world.rank() == 0 {
            for _ in 0..tries {
                assert_timed_out(world.with_timeout(BRIEF).subset([0, 1]), &[1]);
            }
            board::post("gave up", "");
            assert_sums(&world.subset([0, 1]).unwrap(), LARGE);
        } else if world.rank() == 1 {
            board::wait_for("gave up");
            assert_sums(&world.subset([0, 1]).unwrap(), LARGE);
        }
        assert_sums(&world, 1);
    });
}

#[test]
fn a_team_creation_that_timed_out_can_be_tried_again() {
    check_team_creation_is_retried(1);
}

#[test]
fn a_team_creation_that_timed_out_many_times_can_be_tried_again() {
    check_team_creation_is_retried(6);
}
