//! The loops, written once for every instruction set.

use std::ops::Range;

use symheap_core::{DType, Op};

use crate::Store;
use crate::vector::Vector;

/// The most operands that one kernel combines. A power of two, so that they make a whole subtree.
pub(crate) const FAN_IN: usize = 8;

/// What streaming stores are aligned to: a cache line, and the widest register.
pub(crate) const LINE: usize = 64;

/// One call of a kernel.
pub(crate) struct Job<'a> {
    pub operands: &'a [*const u8],
    /// Which elements of the operands to read.
    pub elements: Range<usize>,
    /// Where the result for the first of `elements` goes.
    pub out: *mut u8,
    /// What to divide results by; 1 for none.
    pub divisor: usize,
    pub store: Store,
}

/// A loop that can be compiled for any instruction set.
pub(crate) trait Kernel {
    /// # Safety
    /// The CPU has `V`'s instruction set, and `job` is as the implementing type requires.
    unsafe fn run<V: Vector>(job: &Job);
}

/// Combines operands of type `FROM` into an output of type `TO`, in registers. The parameters are
/// indices into `DType::ALL` and `Op::ALL`. Only floats are divided.
///
/// Requires 1 to [`FAN_IN`] operands whose `elements` are readable, and as many writable at `out`,
/// each of which overlaps no operand's element but its own. To stream, `out` must be a multiple
/// of [`LINE`], and the caller must fence.
pub(crate) struct Fold<const FROM: usize, const TO: usize, const OP: usize>;

/// Two registers of accumulators, so that 16-bit floats are loaded and stored a register at a time.
type Block<V> = [V; 2];

/// How much of a block is in use. It is a type, so that the main loop has no trace of the tail.
trait Extent: Copy {
    /// Loads register `index` of a block whose elements have `size` bytes.
    ///
    /// # Safety
    /// The CPU has `V`'s instruction set, and the elements in use are readable.
    unsafe fn load<V: Vector>(self, block: *const u8, index: usize, size: usize) -> V;

    /// Stores register `index` of a block whose elements have `size` bytes.
    ///
    /// # Safety
    /// The elements in use are writable, and to stream, as [`Vector::stream`] requires.
    unsafe fn store<V: Vector>(self, value: V, block: *mut u8, index: usize, size: usize);
}

#[derive(Clone, Copy)]
struct Whole(Store);

impl Extent for Whole {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, block: *const u8, index: usize, _: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(block.add(index * V::BYTES)) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(self, value: V, block: *mut u8, index: usize, _: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.0 {
                Store::Cached => value.store(block.add(index * V::BYTES)),
                Store::Streaming => value.stream(block.add(index * V::BYTES)),
            }
        }
    }
}

/// This many elements, fewer than a block holds.
#[derive(Clone, Copy)]
struct First(usize);

impl First {
    /// The bytes in use of register `index`.
    #[inline(always)]
    fn bytes<V: Vector>(self, index: usize, size: usize) -> usize {
        (self.0 * size).saturating_sub(index * V::BYTES).min(V::BYTES)
    }
}

impl Extent for First {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, block: *const u8, index: usize, size: usize) -> V {
        // SAFETY: the caller's promise; only bytes in use are read.
        unsafe {
            match self.bytes::<V>(index, size) {
                0 => V::load([0; LINE].as_ptr()),
                bytes => V::load_first(block.add(index * V::BYTES), bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(self, value: V, block: *mut u8, index: usize, size: usize) {
        let bytes = self.bytes::<V>(index, size);
        if bytes > 0 {
            // SAFETY: the caller's promise; only bytes in use are written.
            unsafe { value.store_first(block.add(index * V::BYTES), bytes) }
        }
    }
}

impl<const FROM: usize, const TO: usize, const OP: usize> Fold<FROM, TO, OP> {
    const FROM: DType = DType::ALL[FROM];
    const TO: DType = DType::ALL[TO];
    const OP: Op = Op::ALL[OP];
    const LANE: DType = Self::FROM.accumulator();

    /// # Safety
    /// As for [`Extent::load`], of the block that starts at element `at`.
    #[inline(always)]
    unsafe fn load<V: Vector>(operand: *const u8, at: usize, extent: impl Extent) -> Block<V> {
        let size = Self::FROM.size();
        // SAFETY: the caller's promise.
        unsafe {
            let block = operand.add(at * size);
            if const { Self::FROM.size() < Self::LANE.size() } {
                extent.load::<V>(block, 0, size).widen(Self::FROM)
            } else {
                [extent.load(block, 0, size), extent.load(block, 1, size)]
            }
        }
    }

    #[inline(always)]
    fn combine<V: Vector>(a: Block<V>, b: Block<V>) -> Block<V> {
        [a[0].combine(b[0], Self::LANE, Self::OP), a[1].combine(b[1], Self::LANE, Self::OP)]
    }

    /// The tree of one block. Its branches go the same way for a whole job, so they cost little,
    /// and they spare a copy of the kernel for each number of operands.
    ///
    /// # Safety
    /// As for [`Self::load`], of each operand.
    #[inline(always)]
    unsafe fn tree<V: Vector>(operands: &[*const u8], at: usize, extent: impl Extent) -> Block<V> {
        // Operand `$first`, joined with each subtree to its right that exists.
        macro_rules! subtree {
            ($first:literal $(, [$next:literal $($rest:tt)*])*) => {'joined: {
                // SAFETY: the caller's promise.
                let joined = unsafe { Self::load(operands[$first], at, extent) };
                $(
                    if operands.len() <= $next {
                        break 'joined joined;
                    }
                    let joined = Self::combine(joined, subtree!($next $($rest)*));
                )*
                break 'joined joined;
            }};
        }
        subtree!(0, [1], [2, [3]], [4, [5], [6, [7]]])
    }

    #[inline(always)]
    fn finish<V: Vector>(mut block: Block<V>, divisor: usize) -> Block<V> {
        if const { Self::LANE.is_float() } {
            if const { matches!(Self::OP, Op::Sum) } && divisor != 1 {
                let divisor = divisor as f64;
                block =
                    [block[0].divide(divisor, Self::LANE), block[1].divide(divisor, Self::LANE)];
            }
            if const { matches!(Self::LANE, DType::F64) } || V::may_hold_nan(block) {
                block = [block[0].canonical(Self::LANE), block[1].canonical(Self::LANE)];
            }
        }
        block
    }

    /// # Safety
    /// As for [`Extent::store`].
    #[inline(always)]
    unsafe fn store<V: Vector>(block: Block<V>, out: *mut u8, extent: impl Extent) {
        let size = Self::TO.size();
        // SAFETY: the caller's promise.
        unsafe {
            if const { Self::TO.size() < Self::LANE.size() } {
                extent.store(V::narrow(block, Self::TO), out, 0, size);
            } else {
                extent.store(block[0], out, 0, size);
                extent.store(block[1], out, 1, size);
            }
        }
    }
}

impl<const FROM: usize, const TO: usize, const OP: usize> Kernel for Fold<FROM, TO, OP> {
    #[inline(always)]
    unsafe fn run<V: Vector>(job: &Job) {
        let &Job { operands, elements: Range { start: mut at, end }, mut out, divisor, store } =
            job;
        let lanes = size_of::<Block<V>>() / Self::LANE.size();
        // SAFETY: each block lies within `elements`, and is read before it is written. Whole blocks
        // are whole registers, so `out` stays aligned for streaming.
        unsafe {
            while end - at >= lanes {
                let block = Self::tree::<V>(operands, at, Whole(store));
                Self::store(Self::finish(block, divisor), out, Whole(store));
                at += lanes;
                out = out.add(lanes * Self::TO.size());
            }
            if at < end {
                let block = Self::tree::<V>(operands, at, First(end - at));
                Self::store(Self::finish(block, divisor), out, First(end - at));
            }
        }
    }
}

/// Divides integers of type `DType::ALL[DTYPE]` where they are, toward zero.
///
/// Requires as many as `elements` at `out`, aligned, initialised and private to the caller.
pub(crate) struct Divide<const DTYPE: usize>;

impl<const DTYPE: usize> Kernel for Divide<DTYPE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(job: &Job) {
        macro_rules! each {
            ($integer:ty, $quotient:expr) => {{
                let (first, count) = (job.out.cast::<$integer>(), job.elements.len());
                // SAFETY: the caller's promise.
                let values = unsafe { std::slice::from_raw_parts_mut(first, count) };
                for value in values {
                    *value = $quotient(*value);
                }
            }};
        }
        // No CPU divides vectors of integers. A float with bits to spare truncates to the same
        // quotient: its rounding error is less than the gap to the next integer, 1 / divisor.
        macro_rules! through {
            ($float:ty, $integer:ty) => {{
                let divisor = job.divisor.max(1) as $float;
                // SAFETY: the quotient is finite and no further from zero than the dividend.
                each!($integer, |value| unsafe {
                    (<$float>::from(value) / divisor).to_int_unchecked()
                })
            }};
        }
        let divisor = job.divisor as u64;
        match const { DType::ALL[DTYPE] } {
            DType::I8 => through!(f32, i8),
            DType::U8 => through!(f32, u8),
            DType::I16 => through!(f32, i16),
            DType::U16 => through!(f32, u16),
            DType::I32 => through!(f64, i32),
            DType::U32 => through!(f64, u32),
            DType::I64 => each!(i64, |value: i64| {
                ((value.unsigned_abs() / divisor) as i64).wrapping_mul(value.signum())
            }),
            DType::U64 => each!(u64, |value| value / divisor),
            _ => unreachable!(),
        }
    }
}
