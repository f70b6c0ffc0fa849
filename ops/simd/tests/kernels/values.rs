//! Inputs that tell right from nearly right.

use fastrand::Rng;
use symheap_core::DType;

use crate::reference::Format;

/// The edges of a type's range, with both signs.
pub fn special(dtype: DType) -> Vec<u64> {
    let sign = 1 << (8 * dtype.size() - 1);
    let positive = if dtype.is_float() {
        let format = Format::of(dtype);
        let (normal, infinity) = (format.least_normal(), format.infinity());
        let numbers =
            [0, 1, normal - 1, normal, format.encode(0.5), format.encode(1.0), infinity - 1];
        [&numbers[..], &[infinity, infinity + 1, format.nan(), sign - 1]].concat()
    } else {
        vec![0, 1, 2, 7, sign / 2, sign - 2, sign - 1]
    };
    positive.iter().flat_map(|&bits| [bits, bits | sign]).collect()
}

/// `count` values for each of `operands`. Each element draws from one kind of value, or else a
/// NaN or a huge number would hide the other operands in nearly every result.
pub fn random(rng: &mut Rng, dtype: DType, operands: usize, count: usize) -> Vec<Vec<u64>> {
    let special = special(dtype);
    let kinds: Vec<u8> = (0..count).map(|_| rng.u8(..8)).collect();
    let mut draw = |kind| {
        let any = rng.u64(..) >> (64 - 8 * dtype.size());
        match kind {
            0 => special[rng.usize(..special.len())],
            1 => any,
            // Products of odd numbers never wrap to zero.
            _ if !dtype.is_float() => any | u64::from(kind % 2),
            2 => any & (Format::of(dtype).sign() | (2 * Format::of(dtype).least_normal() - 1)),
            // Sums of these round differently in any other order.
            3 | 4 => {
                Format::of(dtype).encode((rng.f64() - 0.5) * f64::from(1 << rng.u8(..16)) / 64.0)
            }
            _ => Format::of(dtype).encode(0.5 + rng.f64() * 1.1),
        }
    };
    (0..operands).map(|_| kinds.iter().map(|&kind| draw(kind)).collect()).collect()
}
