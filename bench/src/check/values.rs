//! Seeded inputs. Any rank can work out any element of any other, so references need no messages.

use std::ops::Range;

use fastrand::Rng;
use symheap::DType;

use super::bits::{canonical_nan, fraction_bits, infinity, mask, top_bit};

#[derive(Clone, Copy)]
pub struct Values {
    pub dtype: DType,
    pub ranks: usize,
    seed: u64,
    is_special: bool,
}

impl Values {
    /// Finite values whose sums depend on the order of addition.
    pub fn new(rng: &mut Rng, dtype: DType, ranks: usize) -> Self {
        Self { dtype, ranks, seed: rng.u64(..), is_special: false }
    }

    /// NaNs, infinities, zeros of both signs, subnormals and extremes instead.
    pub fn special(self) -> Self {
        Self { is_special: true, ..self }
    }

    /// Some elements of one rank.
    pub fn of(&self, rank: usize, indices: Range<usize>) -> Vec<u64> {
        let dice = indices.map(|index| {
            let common = scramble(self.seed.wrapping_add(index as u64));
            Dice { rank, common, own: scramble(common.wrapping_add(rank as u64)) }
        });
        // FP8 is never summed, so any bits will do.
        match (self.dtype.is_float() && !self.dtype.is_fp8(), self.is_special) {
            (true, false) => dice.map(|dice| self.finite_float(dice)).collect(),
            (true, true) => dice.map(|dice| self.special_float(dice)).collect(),
            (false, false) => dice.map(|dice| self.integer(dice)).collect(),
            (false, true) => dice.map(|dice| self.extreme_integer(dice)).collect(),
        }
    }

    /// Rounding to 16 bits would hide the order of most sums. So in some elements two ranks hold
    /// large values that cancel, and what is left depends on when they meet.
    fn finite_float(&self, Dice { rank, common, own }: Dice) -> u64 {
        let (first, second) = (self.some_rank(common >> 8), self.some_rank(common >> 32));
        let spread = (own >> 60) as i64 % 8;
        if common % 4 != 0 || first == second {
            self.float(own, spread - 4)
        } else if rank == first {
            self.float(common, 15)
        } else if rank == second {
            self.float(common, 15) ^ top_bit(self.dtype)
        } else {
            self.float(own, spread - 10)
        }
    }

    /// Each element has a theme, or else NaN would swallow every result of a large team.
    fn special_float(&self, Dice { rank, common, own }: Dice) -> u64 {
        let (sign, infinity) = (top_bit(self.dtype), infinity(self.dtype));
        let least_normal = 1 << fraction_bits(self.dtype);
        let nans = [canonical_nan(self.dtype), infinity + 1, sign - 1];
        let numbers = [0, 1, least_normal - 1, least_normal, infinity - 1, infinity];
        let any = *nans.iter().chain(&numbers).cycle().nth((own >> 56) as usize % 9).unwrap_or(&0);
        let magnitude = match common % 8 {
            0 => return sign,
            1 => 0,
            2 => own % least_normal,
            3 => infinity - 1,
            4 => any,
            _ if rank == self.some_rank(common >> 8) => any,
            _ => self.float(own, 0),
        };
        magnitude | own & sign
    }

    /// Odd factors keep products from vanishing, and common bits do that for ands and ors.
    fn integer(&self, Dice { common, own, .. }: Dice) -> u64 {
        let nearly_common = common >> 2 ^ 1 << (own & (8 * self.dtype.size() as u64 - 1));
        [own, own, own | 1, nearly_common][common as usize % 4] & mask(self.dtype)
    }

    fn extreme_integer(&self, Dice { common, own, .. }: Dice) -> u64 {
        let (top, all) = (top_bit(self.dtype), mask(self.dtype));
        let choice = if common % 2 == 0 { common >> 1 } else { own };
        [0, 1, top - 1, top, top + 1, all][choice as usize % 6]
    }

    /// A normal number with its sign and fraction from `random`.
    fn float(&self, random: u64, exponent: i64) -> u64 {
        let shift = fraction_bits(self.dtype);
        let bias = infinity(self.dtype) >> (shift + 1);
        bias.wrapping_add_signed(exponent) << shift
            | random & (top_bit(self.dtype) | ((1 << shift) - 1))
    }

    fn some_rank(&self, random: u64) -> usize {
        (((random & 0xff_ffff) * self.ranks as u64) >> 24) as usize
    }
}

/// The randomness of one element.
#[derive(Clone, Copy)]
struct Dice {
    rank: usize,
    /// The same on all ranks.
    common: u64,
    own: u64,
}

fn scramble(word: u64) -> u64 {
    let product = u128::from(word ^ 0x9e37_79b9_7f4a_7c15) * u128::from(word.rotate_left(29) | 1);
    let folded = (product >> 64) as u64 ^ product as u64;
    let spread = folded.wrapping_mul(0xd6e8_feb8_6659_fd93);
    spread ^ spread >> 32
}
