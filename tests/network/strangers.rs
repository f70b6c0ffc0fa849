//! Whoever lacks the job's token is dropped, and holds nothing up.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::footprint::listener;
use crate::support::{assert_sums, board};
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
