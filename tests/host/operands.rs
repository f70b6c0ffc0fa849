//! A call's input and output, on the heap or not, with guards on both sides.

use std::fmt::Debug;
use std::ops::Range;

use symheap::{Bf16, Buffer, Collective, Element, F16, Input, Output, Result, Team};

/// Odd, so that the operands start on no cache line.
const GUARD: usize = 17;

/// In guards and in outputs before the call. No test expects it as a result.
const FILLER: f32 = -77.0;

pub trait Number: Element {
    fn of(value: f32) -> Self;

    /// Unlike `==`, this tells zeros and NaNs apart.
    fn bits(self) -> u64;
}

macro_rules! numbers {
    ($($type:ty: $of:expr, $bits:expr;)+) => {$(
        impl Number for $type {
            fn of(value: f32) -> Self {
                $of(value)
            }

            fn bits(self) -> u64 {
                $bits(self).into()
            }
        }
    )+};
}

numbers! {
    f64: f64::from, f64::to_bits;
    f32: f32::from, f32::to_bits;
    F16: F16::from_f32, F16::to_bits;
    Bf16: Bf16::from_f32, Bf16::to_bits;
    i32: |value| value as i32, i32::cast_unsigned;
}

#[track_caller]
pub fn assert_same_bits<T: Number>(found: &[T], expected: &[T], context: impl Debug) {
    assert_eq!(found.len(), expected.len(), "{context:?}");
    if let Some(at) = found.iter().zip(expected).position(|(a, b)| a.bits() != b.bits()) {
        panic!(
            "element {at} of {} is {:?}, not {:?}: {context:?}",
            found.len(),
            found[at],
            expected[at]
        );
    }
}

/// Two bits for each rank: whether its input is on the heap, and whether its output is.
#[derive(Clone, Copy, Debug)]
pub struct Placement(pub u32);

impl Placement {
    pub const HEAP: Self = Self(!0);
    pub const ORDINARY: Self = Self(0);
    pub const MIXED: Self = Self(0x3939_3939);
    pub const ALL: [Self; 3] = [Self::HEAP, Self::ORDINARY, Self::MIXED];
}

enum Memory<T: Element> {
    Heap(Buffer<T>),
    Ordinary(Vec<T>),
}

impl<T: Number> Memory<T> {
    fn new(team: &Team, is_on_heap: bool, len: usize) -> Self {
        // Allocation is collective, so a rank takes part even if it wants no buffer.
        let buffer = team.allocate(len).unwrap();
        if is_on_heap { Self::Heap(buffer) } else { Self::Ordinary(vec![T::default(); len]) }
    }

    fn elements(&mut self) -> &mut [T] {
        match self {
            Self::Heap(buffer) => buffer.as_mut_slice().unwrap(),
            Self::Ordinary(elements) => elements,
        }
    }

    /// Puts filler in `len` elements and their guards, and returns the range between the guards.
    fn prepare(&mut self, len: usize) -> Range<usize> {
        self.elements()[..len + 2 * GUARD].fill(T::of(FILLER));
        GUARD..GUARD + len
    }

    fn load(&mut self, values: &[T]) -> Range<usize> {
        let range = self.prepare(values.len());
        self.elements()[range.clone()].copy_from_slice(values);
        range
    }

    fn within_intact_guards(&mut self, range: Range<usize>) -> &[T] {
        let (elements, guard) = (self.elements(), [T::of(FILLER); GUARD]);
        assert_same_bits(&elements[..GUARD], &guard, "the guard before");
        assert_same_bits(&elements[range.end..][..GUARD], &guard, "the guard after");
        &elements[range]
    }

    fn as_input(&self, range: Range<usize>) -> Box<dyn Input<T> + '_> {
        match self {
            Self::Heap(buffer) => Box::new(buffer.part(range).unwrap()),
            Self::Ordinary(elements) => Box::new(&elements[range]),
        }
    }

    fn as_output(&mut self, range: Range<usize>) -> Box<dyn Output<T> + '_> {
        match self {
            Self::Heap(buffer) => Box::new(buffer.part_mut(range).unwrap()),
            Self::Ordinary(elements) => Box::new(&mut elements[range]),
        }
    }
}

pub struct Operands<T: Element> {
    pub placement: Placement,
    team: Team,
    input: Memory<T>,
    output: Memory<T>,
}

impl<T: Number> Operands<T> {
    /// All members call it, with the same `capacity`.
    pub fn new(team: &Team, placement: Placement, capacity: usize) -> Self {
        let own = placement.0 >> (2 * team.rank().index());
        let [input, output] =
            [1, 2].map(|bit| Memory::new(team, own & bit != 0, capacity + 2 * GUARD));
        Self { placement, team: team.clone(), input, output }
    }

    pub fn use_team(&mut self, team: &Team) {
        self.team = team.clone();
    }

    /// The output of `call`, which must change nothing else.
    pub fn apply(
        &mut self,
        input: &[T],
        output_len: usize,
        call: impl FnOnce(&dyn Input<T>, &mut dyn Output<T>) -> Result<()>,
    ) -> &[T] {
        let (from, to) = (self.input.load(input), self.output.prepare(output_len));
        call(&*self.input.as_input(from.clone()), &mut *self.output.as_output(to.clone())).unwrap();
        assert_same_bits(self.input.within_intact_guards(from), input, "the input afterwards");
        self.output.within_intact_guards(to)
    }

    #[track_caller]
    pub fn check(&mut self, collective: &Collective, input: &[T], expected: &[T]) {
        let (team, placement) = (self.team.clone(), self.placement);
        let output = self
            .apply(input, expected.len(), |input, output| team.run::<T>(collective, input, output));
        assert_same_bits(output, expected, (collective, placement, &team));
    }

    #[track_caller]
    pub fn check_in_place(&mut self, collective: &Collective, input: &[T], expected: &[T]) {
        let range = self.output.load(input);
        self.team.run_in_place(collective, &mut self.output.as_output(range.clone())).unwrap();
        let context = ("in place", collective, self.placement, &self.team);
        assert_same_bits(self.output.within_intact_guards(range), expected, context);
    }
}

/// The collective with each of its algorithms named.
pub fn with_each_algorithm(collective: &Collective) -> impl Iterator<Item = Collective> {
    collective.algorithms().iter().map(|&algorithm| collective.clone().algorithm(algorithm))
}
