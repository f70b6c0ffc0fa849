//! Each atomic, with all ranks contending for one word.

use symheap::{Atomic, DType, Result, Window};

use crate::check::bits::{Bits, mask, pack_all, poison, top_bit};
use crate::check::exchange::exchange;
use crate::check::memory::Image;
use crate::check::probe::Probe;

/// What each rank does to the word.
const TURNS: u64 = 200;

/// The contended word, between two guards.
const WORD: usize = 1;

#[derive(Clone, Copy, Debug)]
enum Change {
    FetchAdd,
    Swap,
    CompareSwap,
}

/// The values that the word takes. They are all different, and carry across 32 and 64 bits.
#[derive(Clone, Copy)]
struct Sequence(DType);

impl Sequence {
    const STEP: u64 = 0x0101_0101_0101_0103;

    fn nth(self, index: u64) -> u64 {
        index.wrapping_sub(TURNS / 2).wrapping_mul(Self::STEP) & mask(self.0)
    }
}

pub fn check(probe: &mut Probe) -> Result<()> {
    for change in [Change::FetchAdd, Change::Swap, Change::CompareSwap] {
        contend::<u32>(probe, change)?;
        contend::<i32>(probe, change)?;
        contend::<u64>(probe, change)?;
        contend::<i64>(probe, change)?;
    }
    Ok(())
}

/// If no update is lost or made twice, each value of the sequence is replaced once, but the last.
fn contend<T: Atomic + Bits>(probe: &mut Probe, change: Change) -> Result<()> {
    let (team, owner) = (probe.team.clone(), probe.rng.usize(..probe.size));
    probe.begin(format_args!("{change:?} of {} on rank {owner}", T::DTYPE));
    let (window, sequence, guard) = (team.window::<T>(3)?, Sequence(T::DTYPE), poison(T::DTYPE));
    let initial = [guard, sequence.nth(0), guard];
    window.put(probe.me, 0, &pack_all::<T>(&initial))?;
    team.barrier()?;
    let replaced = take_turns(&Word { window: &window, owner }, change, probe.me as u64)?;
    let mut seen = exchange(&team, replaced)?.concat();

    // A compare-and-swap fails only because another has succeeded.
    let all = TURNS * probe.size as u64;
    let (updates, least) =
        (seen.len() as u64, if matches!(change, Change::CompareSwap) { TURNS } else { all });
    if updates < least {
        probe.fail(format_args!("{updates} updates took effect, not at least {least}"));
    }
    let mut last = [T::default()];
    window.get(owner, WORD, &mut last)?;
    seen.push(last[0].unpack());
    let mut expected: Vec<u64> = (0..=updates).map(|index| sequence.nth(index)).collect();
    seen.sort_unstable();
    expected.sort_unstable();
    probe.compare("the word's sorted history", &Image::of(&seen), &expected);

    let own = if probe.me == owner { [guard, last[0].unpack(), guard] } else { initial };
    probe.compare("the window", &Image::of(&window.to_vec()?), &own);
    team.barrier()
}

/// Returns the values that this rank replaced. Every fourth call is a started one.
fn take_turns<T: Atomic + Bits>(word: &Word<T>, change: Change, me: u64) -> Result<Vec<u64>> {
    let sequence = Sequence(T::DTYPE);
    let (mut replaced, mut guess) = (Vec::new(), sequence.nth(0));
    for turn in 0..TURNS {
        let is_started = turn % 4 == 3;
        match change {
            Change::FetchAdd => replaced.push(word.fetch_add(is_started, Sequence::STEP)?),
            Change::Swap => {
                replaced.push(word.swap(is_started, sequence.nth(1 + me * TURNS + turn))?);
            }
            Change::CompareSwap => {
                // One bit off is no value of the sequence, so this must change nothing.
                word.compare_swap(is_started, guess ^ top_bit(T::DTYPE), poison(T::DTYPE))?;
                let next = guess.wrapping_add(Sequence::STEP) & mask(T::DTYPE);
                let found = word.compare_swap(is_started, guess, next)?;
                replaced.extend((found == guess).then_some(found));
                guess = if found == guess { next } else { found };
            }
        }
        // Ranks that share a core would otherwise finish one after the other.
        if turn % 16 == 0 {
            std::thread::yield_now();
        }
    }
    Ok(replaced)
}

/// The atomics on bits, in either form.
struct Word<'a, T: Atomic> {
    window: &'a Window<T>,
    owner: usize,
}

impl<T: Atomic + Bits> Word<'_, T> {
    fn fetch_add(&self, is_started: bool, bits: u64) -> Result<u64> {
        Ok(T::unpack(match is_started {
            true => self.window.start_fetch_add(self.owner, WORD, T::pack(bits)).wait()?,
            false => self.window.fetch_add(self.owner, WORD, T::pack(bits))?,
        }))
    }

    fn swap(&self, is_started: bool, bits: u64) -> Result<u64> {
        Ok(T::unpack(match is_started {
            true => self.window.start_swap(self.owner, WORD, T::pack(bits)).wait()?,
            false => self.window.swap(self.owner, WORD, T::pack(bits))?,
        }))
    }

    fn compare_swap(&self, is_started: bool, expected: u64, new: u64) -> Result<u64> {
        let (expected, new) = (T::pack(expected), T::pack(new));
        Ok(T::unpack(match is_started {
            true => self.window.start_compare_swap(self.owner, WORD, expected, new).wait()?,
            false => self.window.compare_swap(self.owner, WORD, expected, new)?,
        }))
    }
}
