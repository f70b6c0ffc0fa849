//! Inputs that any rank can work out for any other, and what a collective must make of them.
//!
//! They are noise, so that data from a wrong rank, block or offset shows. Floats are integers small
//! enough for the accumulator to be exact, so the expectation needs no particular order.

use symheap::Op;

use super::number::Number;
use super::operation::{Operation, ROOT};

/// With more operands than this, a product would overflow, and `and` and `or` would saturate.
const OPERANDS: u64 = 3;
const LARGEST_FACTOR: u64 = 32;
const EXACT_IN_F32: u64 = 1 << 24;

/// Bits that depend on both arguments, by the finaliser of SplitMix64.
pub fn noise(stream: usize, index: usize) -> u64 {
    let mut bits = (((stream as u64) << 40) ^ index as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// An integer of either sign, from 1 to `largest` in magnitude.
pub fn nonzero(noise: u64, largest: u64) -> i64 {
    let magnitude = 1 + (((noise >> 32) * largest) >> 32) as i64;
    if noise & 1 == 0 { magnitude } else { -magnitude }
}

/// Its methods stay out of line, since a copy in each loop for each type takes long to compile.
#[derive(Clone, Copy)]
pub struct Values {
    op: Op,
    ranks: usize,
    largest_term: u64,
}

impl Values {
    pub fn new(operation: Operation, op: Op, ranks: usize) -> Self {
        let op = if operation.reduces() { op } else { Op::Sum };
        Self { op, ranks, largest_term: EXACT_IN_F32 / ranks as u64 }
    }

    /// Element `index` of the input of `rank`.
    #[inline(never)]
    pub fn input<T: Number>(self, rank: usize, index: usize) -> T {
        let bits = noise(rank, index);
        let sits_out =
            || ((noise(self.ranks, index) >> 1) + rank as u64) % self.ranks as u64 >= OPERANDS;
        T::from_integer(match (self.op, T::EXACT_UP_TO) {
            (Op::Product, _) if sits_out() => 1,
            (Op::And, _) if sits_out() => -1,
            (Op::Or, _) if sits_out() => 0,
            (Op::Product, Some(_)) => nonzero(bits, LARGEST_FACTOR).into(),
            (Op::Product, None) => (bits | 1).into(),
            (_, Some(exact)) => nonzero(bits, exact.min(self.largest_term)).into(),
            (_, None) => bits.into(),
        })
    }

    /// Element `index` of the output of `rank`, where a block has `block` elements.
    #[inline(never)]
    pub fn output<T: Number>(
        self,
        operation: Operation,
        block: usize,
        rank: usize,
        index: usize,
    ) -> T {
        match operation {
            Operation::Broadcast => self.input(ROOT, index),
            Operation::AllGather => self.input(index / block, index % block),
            Operation::AllToAll => self.input(index / block, rank * block + index % block),
            Operation::ReduceScatter => self.reduced(rank * block + index),
            _ => self.reduced(index),
        }
    }

    fn reduced<T: Number>(self, index: usize) -> T {
        let operand = |rank| self.input::<T>(rank, index).to_integer();
        let total = (1..self.ranks).map(operand).fold(operand(0), |a, b| match self.op {
            Op::Product => a.wrapping_mul(b),
            Op::Min => a.min(b),
            Op::Max => a.max(b),
            Op::And => a & b,
            Op::Or => a | b,
            Op::Xor => a ^ b,
            _ => a + b,
        });
        if self.op == Op::Avg { T::average(total, self.ranks) } else { T::from_integer(total) }
    }
}

#[cfg(test)]
mod tests {
    use symheap::{Bf16, Element};

    use super::super::number::count_wrong;
    use super::*;

    const BLOCK: usize = 64;

    fn mistakes_show<T: Number>(operation: Operation, op: Op, ranks: usize) {
        let output = |op, ranks, rank, index| {
            Values::new(operation, op, ranks).output::<T>(operation, BLOCK, rank, index)
        };
        let expected = &|index| output(op, ranks, 1, index);
        let wrong_in = |found: &dyn Fn(usize) -> T| {
            count_wrong(&(0..BLOCK).map(found).collect::<Vec<_>>(), expected)
        };
        let case = format!("{operation}, {op}, {}, {ranks} ranks", T::DTYPE);
        assert_eq!(wrong_in(expected), 0, "{case}");
        assert!(wrong_in(&|index| expected(index + 1)) > 0, "an offset: {case}");
        assert!(wrong_in(&|index| expected(index + BLOCK)) > 0, "a block: {case}");
        if matches!(operation, Operation::ReduceScatter | Operation::AllToAll) {
            assert!(wrong_in(&|index| output(op, ranks, 0, index)) > 0, "a peer's share: {case}");
        }
        let own_input = |index| Values::new(operation, op, ranks).input(1, index);
        assert!(wrong_in(&own_input) > 0, "no exchange: {case}");

        assert_eq!(wrong_in(&|index| expected(index).poison()), BLOCK as u64, "{case}");
    }

    #[test]
    fn a_wrong_rank_block_or_offset_shows_and_so_does_an_untouched_output() {
        let collectives = Operation::ALL.iter().filter(|it| it.is_sized() && !it.is_pairwise());
        for &operation in collectives {
            for (&op, ranks) in Op::ALL.iter().flat_map(|op| [(op, 2), (op, 33)]) {
                mistakes_show::<u8>(operation, op, ranks);
                mistakes_show::<i64>(operation, op, ranks);
                if op.supports(f32::DTYPE) {
                    mistakes_show::<f32>(operation, op, ranks);
                    mistakes_show::<Bf16>(operation, op, ranks);
                }
            }
        }
    }
}
