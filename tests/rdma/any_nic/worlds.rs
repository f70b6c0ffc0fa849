//! Worlds in which some ranks map each other, and one comes through the NIC.

use symheap::{Atomic, Signal, Team, Until, World};

use crate::join_apart_from;
use crate::support::{Ranks, assert_sums, own_rank};

const TURNS: u32 = 100;

/// Ranks 0 and 1 map each other.
fn mixed(rank: impl FnOnce(World)) {
    Ranks::new(3).run_unjoined(|| {
        let world = join_apart_from(2).unwrap();
        assert_eq!(world.link(), "verbs");
        rank(world);
    });
}

/// Every rank counts in both of two neighbours, and swaps tokens through a third element.
fn contend<T: Atomic + From<u32> + Into<u64>>(team: &Team) {
    let (window, me) = (team.window::<T>(3).unwrap(), team.rank().index() as u32);
    assert_eq!(window.peer_ptr(0).unwrap().is_some(), me < 2);
    let mut tokens = [0_u64];
    team.barrier().unwrap();
    for turn in 0..TURNS {
        window.fetch_add(0, 0, 1.into()).unwrap();
        window.fetch_add(0, 1, 3.into()).unwrap();
        tokens[0] += window.swap(0, 2, (1 + me * TURNS + turn).into()).unwrap().into();
    }
    team.all_reduce_in_place(&mut tokens, symheap::Op::Sum).unwrap();
    let mut words = [T::default(); 3];
    window.get(0, 0, &mut words).unwrap();
    let ([ones, threes, last], all) = (words.map(Into::into), u64::from(3 * TURNS));
    assert_eq!([ones, threes, tokens[0] + last], [all, 3 * all, all * (all + 1) / 2]);
    team.barrier().unwrap();
}

/// The plain store that follows an atomic must not arrive first, though only one takes the NIC.
fn signal_and_fence(team: &Team) {
    let (words, me) = (team.window::<u64>(6).unwrap(), team.rank().index());
    team.barrier().unwrap();
    for turn in 1..=u64::from(TURNS) {
        words.put_signal(0, 3 + me, &[turn], Signal::add(&words, 0, 1)).unwrap();
        if me == 1 {
            let started = words.start_fetch_add(0, 1, 1);
            team.fence().unwrap();
            words.put(0, 2, &[turn]).unwrap();
            started.wait().unwrap();
        } else if me == 0 {
            words.wait_until(2, Until::at_least(turn).from(1)).unwrap();
            assert!(words.to_vec().unwrap()[1] >= turn);
        }
    }
    team.quiet().unwrap();
    team.barrier().unwrap();
    if me == 0 {
        assert_eq!(words.to_vec().unwrap(), [3, 1, 1, 1, 1, 1].map(|n| n * u64::from(TURNS)));
    }
}

fn grow(team: &Team) {
    const LEN: usize = 9 << 20;
    let (window, me) = (team.window::<u64>(LEN).unwrap(), team.rank().index());
    window.put((me + 1) % 3, LEN - 1, &[me as u64 + 10]).unwrap();
    team.barrier().unwrap();
    let mut last = [0];
    window.get(me, LEN - 1, &mut last).unwrap();
    assert_eq!(last, [(me as u64 + 2) % 3 + 10]);
}

/// In one job, since joining is slow under emulation.
#[test]
fn atomics_signals_and_a_growing_heap_serve_mapped_and_linked_peers_together() {
    mixed(|world| {
        contend::<u64>(&world);
        contend::<u32>(&world);
        signal_and_fence(&world);
        grow(&world);
        assert_sums(&world, 100_000);
        let pair = world.split(own_rank() as u64 / 2, 0).unwrap();
        assert_eq!(pair.link(), "mapped");
    });
}
