//! The promises of `Link`.

use symheap_core::{AtomicOp, Ending, Link, QpType, Request, Word};

use crate::ends::{End, MIB, at, noise, pair, span, until};
use crate::support::assert_mentions;

fn pair_of(bytes: usize) -> [End; 2] {
    let ends = pair(QpType::Auto);
    ends.iter().for_each(|end| end.expose(0, bytes));
    ends
}

#[test]
fn requests_span_chunks_on_both_sides_and_find_those_that_come_later() {
    let [near, far] = pair_of(MIB);
    near.make(Request::Signal { to: at(0), value: 1 }).unwrap();
    // More chunks than a page of the directory lists, and one that is longer than a message.
    (0..256).for_each(|chunk| far.expose(MIB + chunk * 4096, 4096));
    far.expose(2 * MIB, 10 * MIB);
    near.expose(MIB, 22 * MIB);
    let data = noise(1, 11 * MIB);
    near.write(5, &data);
    near.post(Request::Put { from: near.part(5, data.len()), to: at(MIB - 3) });
    near.make(Request::Get { from: at(2 * MIB - 9), to: near.part(12 * MIB, MIB) }).unwrap();
    assert!(far.read(MIB - 3, data.len()) == data);
    assert!(near.read(12 * MIB, MIB) == data[MIB - 6..][..MIB]);
}

#[test]
fn ordinary_memory_goes_inline_bounced_or_pinned_and_is_never_stale() {
    let [near, far] = pair_of(4 * MIB);
    let sizes = [0, 1, 220, 221, 4096, 4097, MIB + 300_001, 2 * MIB + 1, 2 * MIB + 1];
    for (seed, bytes) in (0..).zip(sizes) {
        // The allocator maps the large ones anew, most likely at the address of the last.
        let (mut data, mut back) = (noise(seed, bytes), vec![0xee_u8; bytes + 2]);
        let put = near.post(Request::Put { from: span(&mut data), to: at(7) });
        until(|| near.link.is_released(near.peer, put).unwrap());
        data.fill(0);
        near.make(Request::Get { from: at(7), to: span(&mut back[1..=bytes]) }).unwrap();
        let sent = noise(seed, bytes);
        assert!(far.read(7, bytes) == sent, "a put of {bytes}");
        assert!(back == [&[0xee][..], &sent, &[0xee]].concat(), "a get of {bytes}");
    }
}

#[test]
fn nothing_overtakes_a_get_or_an_atomic() {
    const ROUNDS: usize = 100;
    let [near, _far] = pair_of(MIB);
    let (mut read, mut added, mut swapped) = ([0_u64; ROUNDS], [0_u64; ROUNDS], [0_u64; ROUNDS]);
    for round in 0..ROUNDS {
        let change = |op, previous: &mut u64| {
            let previous = std::ptr::from_mut(previous) as usize;
            near.post(Request::Atomic { to: at(8), word: Word::Eight, op, previous });
        };
        near.post(Request::Signal { to: at(8), value: 10 * round as u64 });
        change(AtomicOp::Add(1), &mut added[round]);
        near.post(Request::Get { from: at(8), to: span(&mut read[round..=round]) });
        near.post(Request::Signal { to: at(8), value: 10 * round as u64 + 2 });
        change(AtomicOp::Swap(7), &mut swapped[round]);
    }
    near.make(Request::Signal { to: at(0), value: 0 }).unwrap();
    let expected = |step| std::array::from_fn(|round| 10 * round as u64 + step);
    assert_eq!([added, read, swapped], [0, 1, 2].map(expected));
}

#[test]
fn a_backlog_beyond_the_credits_drains_while_nobody_calls_the_link() {
    const PUTS: usize = 1000;
    const EACH: usize = 300;
    let [near, far] = pair_of(MIB);
    let mut data = noise(2, PUTS * EACH);
    for (index, part) in data.chunks_mut(EACH).enumerate() {
        near.post(Request::Put { from: span(part), to: at(8 + index * EACH) });
    }
    near.post(Request::Signal { to: at(0), value: u64::MAX });
    until(|| far.read(0, 8) == [0xff; 8]);
    assert!(far.read(8, data.len()) == data);
}

#[test]
fn both_ends_may_open_the_pair_at_once() {
    let ends = pair_of(MIB);
    let tickets = ends.each_ref().map(|end| end.post(Request::Signal { to: at(0), value: 5 }));
    ends.iter().zip(tickets).for_each(|(end, ticket)| end.finish(ticket).unwrap());
    assert!(ends.iter().all(|end| end.read(0, 8) == 5_u64.to_ne_bytes()));
}

#[test]
fn a_request_past_the_heap_fails_and_so_do_those_after_it() {
    let [near, far] = pair_of(MIB);
    let mut data = [1_u8; 2];
    let before = near.post(Request::Signal { to: at(0), value: 1 });
    let outside = near.post(Request::Put { from: span(&mut data), to: at(MIB) });
    let after = near.post(Request::Signal { to: at(8), value: 1 });
    assert_mentions(&near.finish(outside).unwrap_err(), &["rank 1", "outside the memory"]);
    assert!(near.finish(before).is_ok() && near.finish(after).is_err());
    assert_eq!((far.read(8, 8), far.read(MIB, 2)), (vec![0; 8], vec![0; 2]));
}

#[test]
fn after_a_cut_local_memory_is_left_alone_and_the_peer_is_told() {
    let [near, far] = pair_of(8 * MIB);
    far.write(0, &noise(3, 8 * MIB));
    near.make(Request::Signal { to: at(0), value: 1 }).unwrap();
    let get = near.post(Request::Get { from: at(0), to: near.part(0, 8 * MIB) });
    near.link.cut(near.peer);
    near.write(0, &vec![0; 8 * MIB]);
    assert!(near.link.is_complete(near.peer, get) != Ok(false));
    assert!(near.make(Request::Signal { to: at(0), value: 2 }).is_err());
    until(|| far.link.watch(far.peer).is_err());
    assert_mentions(&far.make(Request::Signal { to: at(0), value: 3 }).unwrap_err(), &["cut"]);
    assert!(near.read(0, 8 * MIB).iter().all(|&byte| byte == 0));
    assert_eq!((far.read(0, 8), far.link.endings()), (1_u64.to_ne_bytes().into(), Some(vec![])));
}

#[test]
fn a_peer_that_closes_has_left() {
    let [near, far] = pair_of(MIB);
    near.make(Request::Signal { to: at(0), value: 1 }).unwrap();
    drop(far);
    assert_mentions(&near.make(Request::Signal { to: at(0), value: 2 }).unwrap_err(), &["left"]);
    assert_eq!(near.link.endings(), Some(vec![(near.peer, Ending::Left)]));
}
