//! The shorthands, and the non-blocking and raw forms of atomics and waits.

use std::time::Duration;

use symheap::{Error, Op, Result, Stream, Until};

use crate::support::{Ranks, Transport};

#[test]
fn each_shorthand_is_its_collective() {
    Ranks::new(2).run(|world| {
        let me = world.rank().index();
        let mine = [[1, 2], [10, 20]][me];
        let into = |len, call: &dyn Fn(&mut Vec<i32>) -> Result<()>| {
            let mut output = vec![0; len];
            call(&mut output).map(|()| output).unwrap()
        };
        assert_eq!(into(2, &|out| world.broadcast(&mine, out, 1)), [10, 20]);
        assert_eq!(into(2, &|out| world.reduce(&mine, out, Op::Sum, 1)), [[0, 0], [11, 22]][me]);
        assert_eq!(into(2, &|out| world.all_reduce(&mine, out, Op::Product)), [10, 40]);
        assert_eq!(into(4, &|out| world.gather(&mine, out, 1)), [[0; 4], [1, 2, 10, 20]][me]);
        assert_eq!(into(4, &|out| world.all_gather(&mine, out)), [1, 2, 10, 20]);
        assert_eq!(into(1, &|out| world.scatter(&mine, out, 1)), [[10], [20]][me]);
        assert_eq!(into(1, &|out| world.reduce_scatter(&mine, out, Op::Sum)), [[11], [22]][me]);
        assert_eq!(into(2, &|out| world.all_to_all(&mine, out)), [[1, 10], [2, 20]][me]);

        let on = |len, call: &dyn Fn(&mut [i32]) -> Result<()>| {
            let mut data = mine[..len].to_vec();
            call(&mut data).map(|()| data).unwrap()
        };
        assert_eq!(on(2, &|data| world.broadcast_in_place(data, 1)), [10, 20]);
        assert_eq!(on(2, &|data| world.reduce_in_place(data, Op::Sum, 1)), [[1, 2], [11, 22]][me]);
        assert_eq!(on(2, &|data| world.all_reduce_in_place(data, Op::Max)), [10, 20]);
        assert_eq!(on(1 + me, &|data| world.gather_in_place(data, 1)), [1, 20][..1 + me]);
        assert_eq!(on(2, &|data| world.all_gather_in_place(data)), [1, 20]);
        assert_eq!(on(1 + me, &|data| world.scatter_in_place(data, 1)), [10, 20][..1 + me]);
        assert_eq!(
            on(2, &|data| world.reduce_scatter_in_place(data, Op::Sum)),
            [[11, 2], [10, 22]][me]
        );
        assert_eq!(on(2, &|data| world.all_to_all_in_place(data)), [[1, 10], [2, 20]][me]);
    });
}

#[test]
fn a_started_wait_ends_with_the_raw_atomics_of_a_peer() {
    for transport in Transport::ALL {
        Ranks::new(2).run_unjoined(|| {
            let world = transport.join();
            let (word, peer) = (world.window::<i32>(1).unwrap(), 1 - world.rank().index());
            let hasty =
                word.with_timeout(Duration::from_millis(1)).start_wait_until(0, Until::below(0));
            assert!(matches!(hasty.wait().unwrap_err().error, Error::Timeout { .. }));
            let waiting = word.start_wait_until(0, Until::below(0).from(peer));
            assert!(!waiting.is_done());
            world.barrier().unwrap();

            let mut seen = [99; 4];
            let [a, b, c, d] = seen.each_mut().map(std::ptr::from_mut);
            // SAFETY: each result goes to an element of `seen`.
            unsafe {
                word.fetch_add_raw(peer, 0, 5, a, Stream::DEFAULT).unwrap();
                word.swap_raw(peer, 0, 6, b, Stream::DEFAULT).unwrap();
                word.compare_swap_raw(peer, 0, 6, -7, c, Stream::DEFAULT).unwrap();
                word.wait_until_raw(0, Until::below(0), d, Stream::DEFAULT).unwrap();
            }
            assert_eq!((seen, waiting.wait().unwrap()), ([0, 5, 6, -7], -7));
            world.barrier().unwrap();
        });
    }
}
