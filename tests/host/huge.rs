//! Messages whose lengths and offsets do not fit 31 or 32 bits.

use symheap::{Algorithm, Buffer, Collective, Team};

use crate::support::{Ranks, Transport, is_long_run};

const BYTES: usize = (1 << 31) + 5;
const PERIOD: usize = 251;

/// A whole number of periods, so that every chunk of a block is the same.
const CHUNK: usize = PERIOD << 10;

/// Byte `i` of rank `r`'s block is `(i + r) mod 251`.
fn chunk_of(rank: usize) -> Vec<u8> {
    (0..CHUNK).map(|index| ((index + rank) % PERIOD) as u8).collect()
}

fn write_block(block: &mut [u8], rank: usize) {
    let pattern = chunk_of(rank);
    block.chunks_mut(CHUNK).for_each(|chunk| chunk.copy_from_slice(&pattern[..chunk.len()]));
}

fn assert_block(block: &[u8], rank: usize, collective: &Collective) {
    let pattern = chunk_of(rank);
    let wrong = block.chunks(CHUNK).position(|chunk| chunk != &pattern[..chunk.len()]);
    assert_eq!(wrong.map(|chunk| chunk * CHUNK), None, "in rank {rank}'s block: {collective:?}");
}

/// A slice of a heap buffer would count as ordinary memory, so the calls take the buffer itself.
enum Memory {
    Heap(Buffer<u8>),
    Ordinary(Vec<u8>),
}

impl Memory {
    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(buffer) => buffer.as_mut_slice().unwrap(),
            Self::Ordinary(bytes) => bytes,
        }
    }

    fn run(&mut self, team: &Team, collective: &Collective, len: usize) {
        match self {
            Self::Heap(buffer) => {
                team.run_in_place(collective, &mut buffer.part_mut(..len).unwrap())
            }
            Self::Ordinary(bytes) => team.run_in_place(collective, &mut bytes[..len]),
        }
        .unwrap();
    }
}

/// The collective as the selector runs it and, in a long run, with each algorithm.
fn variants(collective: Collective) -> Vec<Collective> {
    let named: &[Algorithm] = if is_long_run() { collective.algorithms() } else { &[] };
    named
        .iter()
        .map(|&algorithm| collective.clone().algorithm(algorithm))
        .chain([collective.clone()])
        .collect()
}

fn check(transport: Transport, on_heap: [bool; 2]) {
    Ranks::new(2).exclusive().run_unjoined(|| {
        let world = transport.join();
        let me = world.rank().index();
        // In place, and allocated alone, so that no rank holds more than the gathered bytes.
        let mut memory = match on_heap[me] {
            true => Memory::Heap(world.subset([me]).unwrap().allocate(2 * BYTES).unwrap()),
            false => Memory::Ordinary(vec![0; 2 * BYTES]),
        };
        for broadcast in variants(Collective::broadcast(0)) {
            write_block(&mut memory.bytes()[..BYTES], me);
            memory.run(&world, &broadcast, BYTES);
            assert_block(&memory.bytes()[..BYTES], 0, &broadcast);
        }
        for all_gather in variants(Collective::all_gather()) {
            memory.bytes().chunks_mut(BYTES).for_each(|block| write_block(block, me));
            memory.run(&world, &all_gather, 2 * BYTES);
            for (rank, block) in memory.bytes().chunks(BYTES).enumerate() {
                assert_block(block, rank, &all_gather);
            }
        }
    });
}

#[test]
fn every_byte_of_more_than_2_gib_arrives() {
    check(Transport::Mapped, [false, true]);
    if is_long_run() {
        for on_heap in [[true, false], [true, true], [false, false]] {
            check(Transport::Mapped, on_heap);
        }
        check(Transport::Link, [false, true]);
    }
}
