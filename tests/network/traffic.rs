//! Data arrives, whatever its size and wherever the ranks are.

use rustix::mm::{Advice, madvise};
use symheap::{Lane, MemoryKind, Signal, World};
use symheap_cli::check;

use crate::hosts::Hosts;
use crate::support::{assert_sums, board, own_rank};
use crate::{LARGE, over_tcp};

fn check_across(count: usize, places: &[usize]) {
    Hosts::new(count).ranks(places).run(|world| {
        let window = world.window::<u8>(1).unwrap();
        for (peer, &host) in places.iter().enumerate() {
            assert_eq!(window.peer_ptr(peer).unwrap().is_some(), host == places[own_rank()]);
        }
        assert_eq!(world.link(), "tcp");
        let outcomes = check::run(&world, &mut |_| {}).unwrap();
        let failed: Vec<_> = outcomes.iter().filter(|outcome| outcome.failures > 0).collect();
        assert!(failed.is_empty(), "{failed:#?}");
    });
}

#[test]
fn check_passes_across_two_hosts() {
    check_across(2, &[0, 0, 1]);
}

#[test]
fn check_passes_across_two_hosts_with_ranks_dealt_in_turn() {
    check_across(2, &[0, 1, 0]);
}

#[test]
fn check_passes_across_three_hosts_with_ranks_dealt_in_turn() {
    check_across(3, &[0, 1, 2, 0]);
}

#[test]
fn ranks_with_one_host_name_that_cannot_share_memory_use_the_network() {
    Hosts::new(2).ranks(&[0, 1]).run(|world| {
        let (topology, peer) = (world.topology(), 1 - own_rank());
        assert_eq!(topology.locations()[0].host(), topology.locations()[1].host());
        let lanes = [
            topology.lane(own_rank(), peer, MemoryKind::Host),
            topology.ordinary_lane(own_rank(), peer),
        ];
        assert_eq!((lanes, world.link()), ([Some(Lane::Link); 2], "tcp"));
        assert_sums(&world, LARGE);
    });
}

#[test]
fn one_sided_operations_need_nothing_of_their_target() {
    over_tcp(2).run(|world| {
        let window = world.window::<u64>(3).unwrap();
        world.barrier().unwrap();
        if own_rank() == 0 {
            window.put_signal(1, 0, &[5], Signal::set(&window, 1, 6)).unwrap();
            assert_eq!(window.fetch_add(1, 2, 7), Ok(0));
            let mut all = [0; 3];
            window.get(1, 0, &mut all).unwrap();
            assert_eq!(all, [5, 6, 7]);
            board::post("done", "");
        }
        board::wait_for("done");
    });
}

const BYTES: usize = (1 << 31) + 5;

/// Byte `i` of rank `r`'s block is `(i + r) mod 251`. This is a whole number of periods.
fn pattern(rank: usize) -> Vec<u8> {
    (0..251 << 10).map(|index| ((index + rank) % 251) as u8).collect()
}

/// In huge pages if there are any, since page faults would take most of the test's time.
fn zeroes(bytes: usize) -> Vec<u8> {
    let mut memory = vec![0_u8; bytes];
    let skipped = memory.as_ptr().align_offset(rustix::param::page_size());
    let pages = &mut memory[skipped..];
    // SAFETY: the advice changes no contents.
    let _ = unsafe { madvise(pages.as_mut_ptr().cast(), pages.len(), Advice::LinuxHugepage) };
    memory
}

fn fill(block: &mut [u8], pattern: &[u8]) {
    block.chunks_mut(pattern.len()).for_each(|it| it.copy_from_slice(&pattern[..it.len()]));
}

fn first_wrong_chunk(block: &[u8], pattern: &[u8]) -> Option<usize> {
    block.chunks(pattern.len()).position(|chunk| chunk != &pattern[..chunk.len()])
}

#[test]
fn every_byte_of_more_than_2_gib_arrives() {
    over_tcp(2).exclusive().run(|world: World| {
        let (patterns, mut memory) = ([0, 1].map(pattern), zeroes(2 * BYTES));
        fill(&mut memory[own_rank() * BYTES..][..BYTES], &patterns[own_rank()]);
        world.all_gather_in_place(&mut memory).unwrap();
        for (block, pattern) in memory.chunks(BYTES).zip(&patterns) {
            assert_eq!(first_wrong_chunk(block, pattern), None);
        }
        let own = &mut memory[own_rank() * BYTES..][..BYTES];
        world.broadcast_in_place(own, 0).unwrap();
        assert_eq!(first_wrong_chunk(own, &patterns[0]), None);
    });
}
