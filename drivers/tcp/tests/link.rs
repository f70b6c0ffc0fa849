//! Two ends of the link in one process, on loopback.

use std::net::Ipv4Addr;
use std::time::Duration;

use symheap_core::{
    AtomicOp, Deadline, Ending, Fault, Link, MemoryKind, Rank, Remote, Request, Space, Span,
    Ticket, Word,
};
use symheap_tcp::{Place, TcpLink};

/// More than the sockets' buffers, and than the longest message.
const HEAP: usize = 48 << 20;

struct End {
    /// Before the heap, so that it is closed first.
    link: TcpLink,
    heap: Vec<u8>,
    peer: Rank,
}

fn pair_with(bytes: usize, spoil: impl Fn(usize, &mut [Vec<u8>])) -> [End; 2] {
    let place = Place { interface: Some(Ipv4Addr::LOCALHOST.into()), ..Place::default() };
    let ends = [0, 1].map(|rank| {
        let (link, mut heap) = (TcpLink::new(Rank::new(rank)), vec![rank as u8 + 1; bytes]);
        link.listen(&place).unwrap();
        // SAFETY: see `End`.
        unsafe { link.expose(at(0), span(&mut heap)) }.unwrap();
        End { link, heap, peer: Rank::new(1 - rank) }
    });
    let addresses = ends.each_ref().map(|end| end.link.address());
    for (rank, end) in ends.iter().enumerate() {
        let mut addresses = addresses.clone();
        spoil(rank, &mut addresses);
        end.link.connect(&addresses).unwrap();
    }
    ends
}

fn pair(bytes: usize) -> [End; 2] {
    pair_with(bytes, |_, _| {})
}

fn at(offset: usize) -> Remote {
    Remote::host(offset)
}

fn span<T>(memory: &mut [T]) -> Span {
    Span { address: memory.as_mut_ptr() as usize, bytes: size_of_val(memory) }
}

fn until(mut has_happened: impl FnMut() -> bool) {
    let deadline = Deadline::after(Duration::from_secs(60));
    while !has_happened() {
        assert!(!deadline.has_passed());
        std::thread::sleep(Duration::from_micros(200));
    }
}

impl End {
    fn post(&self, request: Request) -> Ticket {
        // SAFETY: each test waits for its requests before it drops their memory.
        unsafe { self.link.post(self.peer, request) }.unwrap()
    }

    fn wait(&self, ticket: Ticket) -> Result<bool, Fault> {
        until(|| self.link.is_complete(self.peer, ticket) != Ok(false));
        self.link.is_complete(self.peer, ticket)
    }
}

#[test]
fn two_ranks_that_flood_each_other_finish_and_no_put_overtakes_a_get() {
    type Memory = (Vec<u8>, Vec<u8>, Vec<u64>);
    let ends = pair(HEAP);
    let mut memory = [0, 1].map(|_| (vec![0_u8; HEAP], vec![9_u8; HEAP], vec![0_u64; 5000]));
    let flood = |(end, (old, new, counts)): (&End, &mut Memory)| {
        end.post(Request::Get { from: at(0), to: span(old) });
        end.post(Request::Put { from: span(new), to: at(0) });
        end.post(Request::Signal { to: at(0), value: 0 });
        let add = |count: &mut u64| {
            let (op, previous) = (AtomicOp::Add(1), &raw mut *count as usize);
            end.post(Request::Atomic { to: at(0), word: Word::Eight, op, previous })
        };
        counts.iter_mut().map(add).max().unwrap()
    };
    let tickets: Vec<_> = ends.iter().zip(&mut memory).map(flood).collect();
    ends.iter().zip(tickets).for_each(|(end, ticket)| assert_eq!(end.wait(ticket), Ok(true)));
    for (end, (old, new, counts)) in ends.iter().zip(memory) {
        assert!(old == vec![end.peer.index() as u8 + 1; HEAP] && end.heap[8..] == new[8..]);
        assert!(counts.into_iter().eq(0..5000));
    }
}

#[test]
fn ranks_that_call_each_other_at_once_connect_and_tell_when_they_leave() {
    for _ in 0..50 {
        let ends = pair(8);
        let tickets = ends.each_ref().map(|end| end.post(Request::Signal { to: at(0), value: 0 }));
        ends.iter().zip(tickets).for_each(|(end, ticket)| assert_eq!(end.wait(ticket), Ok(true)));
        let [stays, leaves] = ends;
        assert_eq!((&stays.heap, &leaves.heap), (&vec![0; 8], &vec![0; 8]));
        drop(leaves);
        until(|| stays.link.endings() != Some(vec![]));
        assert_eq!(stays.link.endings(), Some(vec![(stays.peer, Ending::Left)]));
    }
}

#[test]
fn a_request_outside_the_heap_is_refused_and_so_are_those_after_it() {
    let mut local = [0_u64; 2];
    let (memory, op) = (span(&mut local), AtomicOp::Swap(0));
    for request in [
        Request::Put { from: memory, to: at(49) },
        Request::Put { from: memory, to: at(usize::MAX - 7) },
        Request::Get { from: at(49), to: memory },
        Request::Signal { to: at(64), value: 0 },
        Request::Signal { to: at(4), value: 0 },
        Request::Atomic { to: at(62), word: Word::Four, op, previous: memory.address },
        Request::Atomic { to: at(2), word: Word::Four, op, previous: memory.address },
    ] {
        let [origin, target] = pair(64);
        origin.post(request);
        let fault = origin.wait(origin.post(Request::Signal { to: at(0), value: 0 })).unwrap_err();
        assert!(fault.cause.contains("outside its heap"), "{request:?}: {fault}");
        assert_eq!((&target.heap, local), (&vec![2; 64], [0; 2]));
    }
}

#[test]
fn a_key_to_other_memory_is_not_taken_for_the_host_heap() {
    let [origin, target] = pair(8);
    let spaces = [Space::Region(1), Space::Process].map(|space| Remote { space, ..at(0) });
    for to in spaces.into_iter().chain([Remote::in_heap(MemoryKind::Device, 0)]) {
        // SAFETY: a signal uses no local memory.
        let posted = unsafe { origin.link.post(origin.peer, Request::Signal { to, value: 0 }) };
        assert!(posted.unwrap_err().cause.contains("only its host heap"));
    }
    assert_eq!(target.heap, [2; 8]);
}

#[test]
fn a_token_that_is_one_bit_off_opens_nothing() {
    // First the caller has the wrong token for its peer, and then the peer for the caller.
    for misinformed in [0, 1] {
        let [origin, target] = pair_with(8, |rank, addresses| {
            let peers = &mut addresses[1 - rank];
            let in_token = peers.len() - 5;
            peers[in_token] ^= u8::from(rank == misinformed);
        });
        let fault = origin.wait(origin.post(Request::Signal { to: at(0), value: 0 })).unwrap_err();
        assert!(fault.cause.contains("does not answer as that rank"), "{fault}");
        assert_eq!(target.heap, [2; 8]);
    }
}

#[test]
fn a_cut_stops_a_get_and_is_not_taken_for_a_death() {
    let [origin, target] = pair(HEAP);
    assert_eq!(origin.wait(origin.post(Request::Signal { to: at(0), value: 0 })), Ok(true));
    let mut local = vec![0_u8; HEAP];
    origin.post(Request::Get { from: at(0), to: span(&mut local) });
    origin.link.flush();
    origin.link.cut(origin.peer);
    local.fill(7);
    assert!(origin.wait(origin.post(Request::Signal { to: at(8), value: 0 })).is_err());
    until(|| target.link.watch(target.peer).is_err());
    assert_eq!((target.link.endings(), target.heap[8]), (Some(vec![]), 2));
    assert!(local == vec![7; HEAP]);
}
