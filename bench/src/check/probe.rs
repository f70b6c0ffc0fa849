//! What a check works with: a team of its own, shared randomness, and ways to record what it finds.

use std::fmt::{Debug, Display};
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use symheap::{DType, Gpu, MemoryKind, OwnedStream, Result, Stream, Team, World};

use super::bits::{poison, show};
use super::exchange::exchange;
use super::memory::{Form, Image, Memory, Placement};
use super::tally::Tally;
use super::values::Values;

/// A wrong result is recorded and the check goes on, so that all ranks keep making the same calls.
pub struct Probe<'a> {
    pub team: Team,
    pub me: usize,
    pub size: usize,
    /// All ranks draw the same numbers from it, as long as no draw depends on the rank.
    pub rng: Rng,
    pub gpu: Option<Gpu>,
    /// Ranks that share a GPU and a process cannot share its default stream.
    stream: Option<OwnedStream>,
    alone: Team,
    tally: &'a mut Tally,
}

impl<'a> Probe<'a> {
    pub fn new(world: &World, seed: u64, tally: &'a mut Tally) -> Result<Self> {
        let (me, size) = (world.rank().index(), world.size());
        let (team, alone) = (world.subset(0..size)?, world.subset([me])?);
        let (gpu, stream) = (world.gpu().cloned(), world.gpu().map(Gpu::stream).transpose()?);
        Ok(Self { team, me, size, rng: Rng::with_seed(seed), gpu, stream, alone, tally })
    }

    /// The stream for raw calls.
    pub fn stream(&self) -> Stream {
        self.stream.as_ref().map_or(Stream::DEFAULT, OwnedStream::handle)
    }

    /// Starts a case. All ranks start the same ones, even those in which they have no part.
    pub fn begin(&mut self, case: impl Display) {
        self.tally.begin(case.to_string());
    }

    pub fn pick<V: Copy>(&mut self, choices: &[V]) -> V {
        pick(&mut self.rng, choices)
    }

    pub fn values(&mut self, dtype: DType) -> Values {
        Values::new(&mut self.rng, dtype, self.size)
    }

    /// The ranks `shift` after this one and `shift` before it, around the ring.
    pub fn neighbours(&self, shift: usize) -> (usize, usize) {
        let shift = shift % self.size;
        ((self.me + shift) % self.size, (self.me + self.size - shift) % self.size)
    }

    pub fn memory(&mut self, placement: Placement, form: Form) -> Memory {
        let rng = self.rng.fork();
        self.memory_of(&self.team, placement, form, rng)
    }

    /// For a case on another team, which leaves the shared randomness alone.
    pub fn memory_of(&self, team: &Team, placement: Placement, form: Form, rng: Rng) -> Memory {
        let (alone, gpu, stream) = (self.alone.clone(), self.gpu.clone(), self.stream());
        Memory { team: team.clone(), alone, gpu, stream, placement, form, is_captured: false, rng }
    }

    /// For a call that a GPU replays from a graph. The host just makes it.
    pub fn captured_memory(&mut self) -> Memory {
        Memory { is_captured: self.gpu.is_some(), ..self.memory(Placement::Heap, Form::Raw) }
    }

    /// Every rank must have these very bits.
    pub fn compare_with_peers(&mut self, role: &str, image: &Image) -> Result<()> {
        let mut hasher = DefaultHasher::new();
        image.elements().hash(&mut hasher);
        let digests = self.exchange(hasher.finish())?;
        if let Some(rank) = digests.iter().position(|&digest| digest != digests[self.me]) {
            self.fail(format_args!("{role} differs from that of rank {rank}"));
        }
        Ok(())
    }

    /// Every rank's value, in rank order.
    pub fn exchange(&self, value: u64) -> Result<Vec<u64>> {
        exchange(&self.team.with_memory(MemoryKind::Host), value)
    }

    pub fn fail(&mut self, what: impl Display) {
        self.tally.fail(what);
    }

    pub fn expect<V: PartialEq + Debug>(&mut self, role: &str, found: V, expected: V) {
        if found != expected {
            self.fail(format_args!("{role} is {found:?}, not {expected:?}"));
        }
    }

    /// Compares an array bit for bit, and looks at its guards.
    pub fn compare(&mut self, role: &str, image: &Image, expected: &[u64]) {
        let found = image.elements();
        if found.len() != expected.len() {
            self.expect(&format!("the length of {role}"), found.len(), expected.len());
        } else if let Some(index) = found.iter().zip(expected).position(|(a, b)| a != b) {
            let [found, expected] = [found, expected].map(|bits| show(image.dtype, bits[index]));
            self.fail(format_args!("element {index} of {role} is {found}, not {expected}"));
        }
        self.check_guards(role, image);
    }

    pub fn check_guards(&mut self, role: &str, image: &Image) {
        if let Some((index, bits)) = image.broken_guard() {
            let [found, guard] = [bits, poison(image.dtype)].map(|bits| show(image.dtype, bits));
            self.fail(format_args!("element {index}, outside {role}, is {found}, not {guard}"));
        }
    }
}

pub fn pick<V: Copy>(rng: &mut Rng, choices: &[V]) -> V {
    choices[rng.usize(..choices.len())]
}
