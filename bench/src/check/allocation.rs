//! Collective allocation: one offset on all ranks, zeroed memory, no overlap, and reuse.

use symheap::{Buffer, DType, Error, Result, Team, Window};

use super::bits::pack_all;
use super::exchange::exchange;
use super::memory::Image;
use super::probe::Probe;

const LENS: [usize; 7] = [0, 1, 15, 1024, 1025, 70_001, 300_000];
const ROUNDS: usize = 3;

enum Block {
    Buffer(Buffer<u32>),
    Window(Window<u32>),
}

/// A block, and what was written to it.
struct Held(Block, Vec<u64>);

impl Block {
    fn new(team: &Team, is_window: bool, len: usize) -> Result<Self> {
        if is_window {
            team.window(len).map(Self::Window)
        } else {
            team.allocate(len).map(Self::Buffer)
        }
    }

    fn offset(&self) -> usize {
        match self {
            Self::Buffer(buffer) => buffer.offset(),
            Self::Window(window) => window.offset(),
        }
    }

    fn image(&self) -> Result<Image> {
        Ok(Image::of(&match self {
            Self::Buffer(buffer) => buffer.to_vec(),
            Self::Window(window) => window.to_vec(),
        }?))
    }

    fn fill(&mut self, bits: &[u64]) -> Result<()> {
        match self {
            Self::Buffer(buffer) => buffer.write(0, &pack_all(bits)),
            Self::Window(window) => window.put(window.team().rank(), 0, &pack_all::<u32>(bits)),
        }
    }

    fn free(self, team: &Team) -> Result<()> {
        match self {
            Self::Buffer(buffer) => team.free(buffer),
            Self::Window(window) => team.free(window),
        }
    }
}

pub fn check(probe: &mut Probe) -> Result<()> {
    diverging_heaps(probe)?;
    for is_window in [false, true] {
        for len in LENS {
            reuse(probe, is_window, len)?;
        }
    }
    refusals(probe)
}

/// Each rank drops different blocks, so that no two heaps have the same holes.
fn diverging_heaps(probe: &mut Probe) -> Result<()> {
    let mut held = Vec::new();
    for round in 0..ROUNDS {
        for len in LENS {
            let is_window = probe.rng.bool();
            held.push(allocate(probe, is_window, len)?);
        }
        probe.begin(format_args!("the blocks that are held after round {round}"));
        for Held(block, bits) in &held {
            probe.compare(&format!("the block at {}", block.offset()), &block.image()?, bits);
        }
        let mut turn = probe.me;
        held.retain(|_| {
            turn += 1;
            turn.is_multiple_of(3)
        });
    }
    Ok(())
}

fn reuse(probe: &mut Probe, is_window: bool, len: usize) -> Result<()> {
    let Held(block, _) = allocate(probe, is_window, len)?;
    let freed = block.offset();
    block.free(&probe.team)?;
    let Held(block, _) = allocate(probe, is_window, len)?;
    if block.offset() > freed {
        let offset = block.offset();
        probe.fail(format_args!("it is at {offset}, though one like it was freed at {freed}"));
    }
    Ok(())
}

/// Checks a new block, and leaves it dirty for whichever takes its place.
fn allocate(probe: &mut Probe, is_window: bool, len: usize) -> Result<Held> {
    probe.begin(format_args!("a {} of {len} u32", if is_window { "window" } else { "buffer" }));
    let mut block = Block::new(&probe.team, is_window, len)?;
    let offsets = exchange(&probe.team, block.offset())?;
    probe.expect("its offset", block.offset(), offsets[0]);
    probe.compare("the new block", &block.image()?, &vec![0; len]);
    let bits = probe.values(DType::U32).of(probe.me, 0..len);
    block.fill(&bits)?;
    Ok(Held(block, bits))
}

/// A failed allocation fails on all ranks, and fails nothing else.
fn refusals(probe: &mut Probe) -> Result<()> {
    probe.begin("more than any heap holds");
    match probe.team.allocate::<u8>(usize::MAX / 4) {
        Err(Error::OutOfMemory { .. }) => {}
        other => probe.fail(format_args!("it gave {other:?}")),
    }
    if probe.size > 1 {
        probe.begin("another size on rank 1");
        match probe.team.allocate::<u8>(if probe.me == 1 { 8192 } else { 4096 }) {
            Err(Error::Mismatch { ranks, field, .. }) if field == "size" && ranks[1] == 1 => {}
            other => probe.fail(format_args!("it gave {other:?}")),
        }
    }
    allocate(probe, false, 1024).map(drop)
}
