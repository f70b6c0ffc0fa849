//! Cuts a reduction of any size into jobs for the kernels.

use std::mem::MaybeUninit;
use std::ops::RangeInclusive;
use std::ptr;

use symheap_core::{DType, Op};

use crate::Isa;
use crate::float_mode::DefaultFloatMode;
use crate::kernel::{FAN_IN, Job, LINE, makes_twins};
use crate::prefetch::prefetch_l1;
use crate::table::Kernels;
use crate::vector::fence_streams;

/// How the values of a reduction are held in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As the user's dtype.
    Element,
    /// As [`DType::accumulator`], not yet divided or rounded.
    Partial,
}

/// How an output is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Through the cache.
    Cached,
    /// Past the cache where the instruction set can, for outputs larger than it. The call ends
    /// with the fence that such stores need, so a release store publishes them as usual.
    Streaming,
}

/// Stack space for partial results. Small enough that a level's tiles stay in the L1 cache.
#[repr(align(64))]
struct Tile(MaybeUninit<[u8; Self::BYTES]>);

impl Tile {
    const BYTES: usize = 1024;

    const fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// From this many bytes, stores that split no cache line repay a job of their own for the head.
const WORTH_ALIGNING: usize = 2048;

/// One op on one dtype, for one instruction set.
#[derive(Clone, Copy)]
pub struct Reducer {
    kernels: &'static Kernels,
    dtype: DType,
    divisor: usize,
    isa: Isa,
    makes_twins: bool,
}

impl Reducer {
    /// `ranks` is avg's divisor; other ops ignore it. None if `op` does not support `dtype`.
    ///
    /// # Panics
    /// If asked for the average of no ranks.
    #[inline]
    pub fn new(isa: Isa, dtype: DType, op: Op, ranks: usize) -> Option<Self> {
        let divisor = if op == Op::Avg { ranks } else { 1 };
        assert!(divisor > 0, "an average needs at least one rank");
        let (kernels, makes_twins) = (Kernels::find(isa, dtype, op)?, makes_twins(dtype, op));
        Some(Self { kernels, dtype, divisor, isa, makes_twins })
    }

    /// Combines `operands` element by element as a fixed tree: neighbours pair up, and an odd one
    /// out moves up a level unchanged.
    ///
    /// Writing [`Form::Element`] finishes the reduction: avg divides once (integers toward zero,
    /// after the sum has wrapped), and f16 and bf16 round once, ties to even. In either form, and
    /// with one operand too, every NaN is written as the canonical quiet NaN.
    ///
    /// # Safety
    /// - Each operand has `count` readable values in form `from`, and `out` has room for as many
    ///   in form `to`. All are aligned to their values.
    /// - `out` overlaps no operand, except that it may equal one if both forms have the same size.
    ///
    /// # Panics
    /// If there are no operands.
    #[inline]
    pub unsafe fn reduce(
        &self,
        operands: &[*const u8],
        from: Form,
        out: *mut u8,
        to: Form,
        count: usize,
        store: Store,
    ) {
        assert!(!operands.is_empty(), "a reduction needs at least one operand");
        // Integers are divided as floats.
        let _mode = (self.dtype.is_float() || self.divisor != 1).then(DefaultFloatMode::enter);
        let divisor = if to == Form::Element { self.divisor } else { 1 };
        let job = Job { operands, elements: 0..count, out, twin: None, divisor, store };
        self.ask_for_starts(operands, count);
        // SAFETY: the caller's promise.
        unsafe {
            if store == Store::Cached && count * self.size(to) < WORTH_ALIGNING {
                self.run(&job, from, to);
            } else {
                self.run_aligned(&job, from, to);
            }
        }
    }

    /// As [`Self::reduce`], from elements to elements, into two outputs at once.
    ///
    /// # Safety
    /// As for `reduce`, of each output. The two are apart.
    pub unsafe fn reduce_twice(
        &self,
        operands: [*const u8; 2],
        [out, twin]: [*mut u8; 2],
        count: usize,
        store: Store,
    ) {
        const STAYS_CACHED: usize = 256 << 10;
        let (form, size) = (Form::Element, self.dtype.size());
        let distance = twin.addr().wrapping_sub(out.addr());
        // SAFETY: the caller's promise. To stream, both outputs start a line at the same element.
        unsafe {
            if self.makes_twins && (store == Store::Cached || distance.is_multiple_of(LINE)) {
                let (_mode, twin) = (DefaultFloatMode::enter(), Some(distance.cast_signed()));
                let (operands, divisor) = (&operands, self.divisor);
                let job = Job { operands, elements: 0..count, out, twin, divisor, store };
                self.ask_for_starts(operands, count);
                return self.run_aligned(&job, form, form);
            }
            for start in (0..count * size).step_by(STAYS_CACHED) {
                let (bytes, out) = (STAYS_CACHED.min(count * size - start), out.add(start));
                let operands = operands.map(|operand| operand.add(start));
                self.reduce(&operands, form, out, form, bytes / size, Store::Cached);
                crate::copy(self.isa, out, twin.add(start), bytes, store);
            }
        }
    }

    /// Widening takes so many instructions that a core would wait for a peer's lines one by one,
    /// until its own prefetcher sets in.
    #[inline]
    fn ask_for_starts(&self, operands: &[*const u8], count: usize) {
        const ELEMENTS: RangeInclusive<usize> = 128..=1024;
        if count >= *ELEMENTS.start() && matches!(self.dtype, DType::F16 | DType::Bf16) {
            for at in (0..count.min(*ELEMENTS.end()) * size_of::<u16>()).step_by(LINE) {
                operands.iter().for_each(|operand| prefetch_l1(operand.wrapping_add(at)));
            }
        }
    }

    #[inline]
    fn size(&self, form: Form) -> usize {
        match form {
            Form::Element => self.dtype.size(),
            Form::Partial => self.dtype.accumulator().size(),
        }
    }

    /// Runs `job` in two parts: up to the output's first cache line, and from there on.
    ///
    /// # Safety
    /// `job` is as [`Self::reduce`] requires, and starts at element 0.
    unsafe fn run_aligned(&self, job: &Job, from: Form, to: Form) {
        let (size, count) = (self.size(to), job.elements.end);
        let head = (job.out.addr().wrapping_neg() % LINE / size).min(count);
        // SAFETY: the caller's promise. Only the part that starts on a line streams; it is fenced.
        unsafe {
            if head > 0 {
                self.run(&Job { elements: 0..head, store: Store::Cached, ..*job }, from, to);
            }
            self.run(
                &Job { elements: head..count, out: job.out.add(head * size), ..*job },
                from,
                to,
            );
        }
        if job.store == Store::Streaming {
            fence_streams();
        }
    }

    /// # Safety
    /// `job` is as a fold requires, but for the number of its operands.
    #[inline]
    unsafe fn run(&self, job: &Job, from: Form, to: Form) {
        let divides_integers = job.divisor != 1 && self.kernels.divide.is_some();
        // SAFETY: the caller's promise, and `new` was given proof of the instruction set.
        unsafe {
            if job.operands.len() <= FAN_IN && !divides_integers {
                self.kernels.fold(from, to)(job);
            } else {
                self.run_in_tiles(job, from, to);
            }
        }
    }

    /// Takes a job that needs several kernels a tile at a time, so memory is still passed once.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_in_tiles(&self, job: &Job, from: Form, to: Form) {
        let per_tile = Tile::BYTES / self.size(Form::Partial);
        let mut out = job.out;
        for start in job.elements.clone().step_by(per_tile) {
            let elements = start..job.elements.end.min(start + per_tile);
            let count = elements.len();
            let piece = Job { elements, out, ..*job };
            // SAFETY: the caller's promise. A piece fits a tile, which is filled before it is read.
            // A whole piece is whole lines, so `out` stays aligned for streaming.
            unsafe {
                if let Some(divide) = self.kernels.divide.filter(|_| job.divisor != 1) {
                    let mut tile = Tile::new();
                    let sums = Job { out: tile.start(), store: Store::Cached, ..piece };
                    self.tree(&sums, from, to);
                    divide(&sums);
                    let copy = Job { operands: &[sums.out], elements: 0..count, out, ..*job };
                    self.kernels.fold(to, to)(&copy);
                } else {
                    self.tree(&piece, from, to);
                }
                out = out.add(count * self.size(to));
            }
        }
    }

    /// Folds any number of operands.
    ///
    /// # Safety
    /// As for [`Self::run`], and the job's elements fit a tile.
    #[inline]
    unsafe fn tree(&self, job: &Job, from: Form, to: Form) {
        // SAFETY: the caller's promise.
        unsafe {
            if job.operands.len() <= FAN_IN {
                self.kernels.fold(from, to)(job);
            } else {
                self.tree_of_subtrees(job, from, to);
            }
        }
    }

    /// Folds each run of a power of [`FAN_IN`] operands into a tile, then the tiles. Such runs are
    /// subtrees of the promised tree, and so is the shorter one that may come last.
    ///
    /// # Safety
    /// As for [`Self::tree`], and there are more than [`FAN_IN`] operands.
    unsafe fn tree_of_subtrees(&self, job: &Job, from: Form, to: Form) {
        let span = FAN_IN.pow((job.operands.len() - 1).ilog(FAN_IN));
        let mut tiles = [const { Tile::new() }; FAN_IN];
        let mut roots = [ptr::null(); FAN_IN];
        let mut filled = 0;
        for (operands, tile) in job.operands.chunks(span).zip(&mut tiles) {
            let (elements, out) = (job.elements.clone(), tile.start());
            let subtree =
                Job { operands, elements, out, twin: None, divisor: 1, store: Store::Cached };
            // SAFETY: the caller's promise.
            unsafe { self.tree(&subtree, from, Form::Partial) };
            roots[filled] = out.cast_const();
            filled += 1;
        }
        let top = Job { operands: &roots[..filled], elements: 0..job.elements.len(), ..*job };
        // SAFETY: the tiles are filled, and no operand is read again, so `out` may be one.
        unsafe { self.kernels.fold(Form::Partial, to)(&top) };
    }
}
