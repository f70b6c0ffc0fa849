//! Loads and stores of up to 16 bytes that touch nothing beyond them.
//!
//! Two overlapping words cover any length, and stay in registers where a copy through the stack
//! would stall the load that follows it.

/// The `bytes` bytes at `from` in memory order, followed by zeros.
///
/// # Safety
/// `bytes`, at most 16, are readable at `from`.
#[inline(never)]
pub(super) unsafe fn read(from: *const u8, bytes: usize) -> u128 {
    macro_rules! both_ends {
        ($word:ty) => {{
            let gap = bytes - size_of::<$word>();
            // SAFETY: both words lie within the `bytes` bytes.
            let word = |at| unsafe { from.add(at).cast::<$word>().read_unaligned() };
            let (first, last) = (word(0), word(gap));
            u128::from(<$word>::from_le(first)) | u128::from(<$word>::from_le(last)) << (8 * gap)
        }};
    }
    u128::to_le(match bytes {
        8.. => both_ends!(u64),
        4.. => both_ends!(u32),
        2.. => both_ends!(u16),
        1 => both_ends!(u8),
        0 => 0,
    })
}

/// Writes the first `bytes` bytes of `value`, in memory order.
///
/// # Safety
/// `bytes`, at most 16, are writable at `to`.
#[inline(never)]
pub(super) unsafe fn write(value: u128, to: *mut u8, bytes: usize) {
    macro_rules! both_ends {
        ($word:ty) => {
            for at in [0, bytes - size_of::<$word>()] {
                let word = (u128::from_le(value) >> (8 * at)) as $word;
                // SAFETY: both words lie within the `bytes` bytes.
                unsafe { to.add(at).cast::<$word>().write_unaligned(word.to_le()) };
            }
        };
    }
    match bytes {
        8.. => both_ends!(u64),
        4.. => both_ends!(u32),
        2.. => both_ends!(u16),
        1 => both_ends!(u8),
        0 => {}
    }
}
