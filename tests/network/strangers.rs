//! Whoever lacks the job's token is dropped, and holds nothing up.

use std::collections::HashSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rustix::process::{Uid, geteuid};
use symheap::{Config, World};

use crate::footprint::listener;
use crate::support::{Ranks, assert_mentions, assert_sums, board, own_rank, skip};
use crate::{LARGE, over_tcp};

#[test]
fn strangers_are_told_nothing_and_take_no_ranks_place() {
    // Ranks 0 and 2 have yet to connect when the strangers come.
    over_tcp(4).run(|world| {
        let call = |words: &[u8]| {
            let mut stranger = TcpStream::connect(listener()).unwrap();
            stranger.write_all(words).unwrap();
            stranger
        };
        // A stream from rank 2, right in all but its token.
        let hello = [&b"symheap\x01"[..], &[1, 0, 0, 0, 2, 0, 0, 0], &[0; 16]].concat();
        drop(call(b""));
        let mut strangers = vec![call(b"GET"), call(&hello), call(&[0xff; 1000])];
        // More than may wait at once.
        strangers.extend((0..100).map(|_| call(b"")));
        board::meet("called", 0..4);

        assert_sums(&world, LARGE);
        for mut stranger in strangers {
            stranger.set_read_timeout(Some(world.timeout())).unwrap();
            let end = stranger.read(&mut [0]).map_err(|error| error.kind());
            assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
        }
        assert_sums(&world, LARGE);
    });
}

#[test]
fn a_rank_of_another_user_is_given_no_descriptor_and_takes_the_link() {
    if !geteuid().is_root() {
        return skip("only root can start a rank as another user");
    }
    Ranks::new(2).run_unjoined(|| {
        if own_rank() == 1 {
            // The threads that the world starts inherit it.
            rustix::thread::set_thread_uid(Uid::from_raw(60_000)).unwrap();
        }
        let world = World::from_env().unwrap();
        assert_eq!(world.link(), "tcp");
        assert_sums(&world, LARGE);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let heaps = maps.lines().filter(|line| line.contains("/memfd:"));
        let files: HashSet<_> = heaps.map(|line| line.split_whitespace().nth(4)).collect();
        assert_eq!(files.len(), 1, "{maps}");
    });
}

#[test]
fn a_meeting_at_an_address_also_asks_for_the_jobs_name() {
    Ranks::new(2).run_unjoined(|| {
        let address = format!("127.0.0.1:{}", std::env::var("MASTER_PORT").unwrap());
        let config = Config::new().address(own_rank(), 2, address);
        if own_rank() == 1 {
            assert_mentions(&World::join(config.clone().job("")).unwrap_err(), &["another job"]);
        }
        assert_sums(&World::join(config).unwrap(), 1);
    });
}
