//! Normalises the rows of an all-reduce's output as they become whole.

use symheap_simd::{Form, Reducer, Store};

use super::Run;
use crate::norm::Norm;
use crate::plan::{Algorithm, Extent};

/// A sum of this many bytes is still in the L1 cache when its row is finished.
const STRETCH_BYTES: usize = 8 << 10;

impl Run<'_> {
    /// Whether one step of each round makes all of its sum, which no other rank then touches.
    pub(super) fn sums_alone(&self) -> bool {
        matches!(self.plan.algorithm, Algorithm::Eager | Algorithm::Direct)
    }

    /// That step.
    ///
    /// # Safety
    /// The operands hold this round's piece, and no link is using the output.
    pub(super) unsafe fn sum_rows(
        &self,
        norm: &Norm,
        reducer: Reducer,
        operands: &mut [*const u8],
    ) {
        let (call, size) = (self.call, self.call.dtype.size());
        let piece = self.geometry.piece_of(Extent::Output(0), self.round);
        let stretch = (STRETCH_BYTES / size).next_multiple_of(norm.hidden);
        let mut start = piece.start;
        while start < piece.end {
            let end = piece.end.min((start + 1).next_multiple_of(stretch));
            let (out, count) = ((call.output + start * size) as *mut u8, end - start);
            // SAFETY: the caller's promise, and all before `end` has been summed.
            unsafe {
                reducer.reduce(operands, Form::Element, out, Form::Element, count, Store::Cached);
                norm.finish(self.isa, call, call.output, start / norm.hidden..end / norm.hidden);
            }
            operands.iter_mut().for_each(|operand| *operand = operand.wrapping_add(count * size));
            start = end;
        }
    }

    /// For the other plans, after a round. A row belongs to the block in which it starts, and if it
    /// ends in another, it waits for the last round.
    ///
    /// # Safety
    /// The round's steps are done, and no link is using the output.
    pub(super) unsafe fn finish_round(&self, norm: &Norm, size: usize) {
        let is_last = self.round + 1 == self.geometry.rounds;
        for block in 0..if self.plan.style.slices_buffers { size as u32 } else { 1 } {
            let block = Extent::Output(block);
            let piece = self.geometry.piece_of(block, self.round);
            let first = self.geometry.start_of(block).div_ceil(norm.hidden);
            let end =
                if is_last { piece.end.div_ceil(norm.hidden) } else { piece.end / norm.hidden };
            let rows = first.max(piece.start / norm.hidden)..end;
            // SAFETY: the caller's promise, and these rows have become whole in this round.
            unsafe { norm.finish(self.isa, self.call, self.call.output, rows) };
        }
    }
}
