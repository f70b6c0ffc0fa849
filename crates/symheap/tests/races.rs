//! Orders of events that are easiest to stage with ranks that are threads.

use std::sync::Barrier;
use std::time::Duration;

use symheap::{Config, Error, Result, World};

fn on_threads(size: usize, rank: impl Fn(World) -> Result<()> + Sync) {
    World::threads(size, Config::new().timeout(Duration::from_secs(60)), rank).unwrap();
}

#[test]
fn a_send_after_one_that_was_given_up_is_not_taken_for_its_rest() {
    const LEN: usize = 4 << 20;
    let given_up = Barrier::new(2);
    on_threads(2, |world| {
        let lent = world.allocate::<u8>(1 << 20)?;
        let _beyond = world.allocate::<u8>(LEN)?;
        if world.rank() == 0 {
            let first =
                world.with_timeout(Duration::from_millis(300)).start_send(vec![1_u8; LEN], 1);
            let second = world.start_send(lent, 1);
            assert!(first.wait().is_err() && second.wait().is_err());
        } else {
            // This takes a part of the first message, and so makes room for another.
            let mut memory = vec![9_u8; 2 * LEN];
            let _ = world.with_timeout(Duration::ZERO).receive(&mut memory[..LEN], 0);
            given_up.wait();
            assert!(world.receive(&mut memory[..LEN], 0).is_err());
            assert!(memory[LEN..].iter().all(|&byte| byte == 9));
            return Ok(());
        }
        given_up.wait();
        Ok(())
    });
}

#[test]
fn when_a_team_fails_no_receive_gets_the_message_of_another() {
    const LEN: usize = 320 << 10;
    for _ in 0..30 {
        on_threads(2, |world| {
            let data: Vec<_> = (0..60).map(|message| vec![message; LEN]).collect();
            if world.rank() == 0 {
                world.barrier()?;
                let sends: Vec<_> =
                    data.into_iter().map(|data| world.start_send(data, 1)).collect();
                assert!(world.broadcast_in_place(&mut [0_u8], 9).is_err());
                sends.into_iter().for_each(|send| drop(send.wait()));
                return Ok(());
            }
            let receives = data.iter().map(|_| world.start_receive(vec![255_u8; LEN], 0));
            let receives: Vec<_> = receives.collect();
            let _ = world.barrier();
            for (receive, expected) in receives.into_iter().zip(data) {
                assert!(receive.wait().map_or(true, |received| received.data == expected));
            }
            Ok(())
        });
    }
}

#[test]
fn sixteen_short_sends_need_no_receiver() {
    on_threads(2, |world| {
        let peer = 1 - world.rank().index();
        (0..16).try_for_each(|message| world.send(&[message], peer))?;
        for message in 0..16 {
            let mut received = [-1];
            world.receive(&mut received, peer)?;
            assert_eq!(received, [message]);
        }
        Ok(())
    });
}

#[test]
fn a_late_member_joins_the_latest_try_at_a_team() {
    let retried = Barrier::new(3);
    on_threads(3, |world| {
        // Forty are more than the lobby's ring holds.
        for _ in 0..[40, 3, 0][world.rank().index()] {
            let failed = world.with_timeout(Duration::from_millis(1)).subset(0..3).unwrap_err();
            assert!(matches!(failed, Error::Timeout { .. }) && failed.ranks().contains(&2.into()));
        }
        retried.wait();
        world.subset(0..3)?.barrier()
    });
}

#[test]
fn making_a_team_names_a_member_that_left_while_another_is_late() {
    let named = Barrier::new(2);
    on_threads(3, |world| {
        if world.rank() == 0 {
            assert_eq!(world.subset(0..3).unwrap_err(), Error::Left { rank: 1.into() });
        }
        if world.rank() != 1 {
            named.wait();
        }
        Ok(())
    });
}

#[test]
fn a_peers_fatal_timeout_is_not_taken_for_a_harmless_one() {
    let has_failed = Barrier::new(2);
    on_threads(2, |world| {
        if world.rank() == 0 {
            world.with_timeout(Duration::from_millis(1)).barrier().unwrap_err();
        }
        has_failed.wait();
        let error = world.receive(&mut [0], 1 - world.rank().index()).unwrap_err();
        assert_eq!(world.status(), Err(error));
        Ok(())
    });
}
