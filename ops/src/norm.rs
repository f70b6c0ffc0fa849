//! All-reduce with a residual add and RMSNorm.
//!
//! Any plan of the all-reduce leaves the sum in the output, a piece at a time. Each rank turns a
//! row into its result as soon as the row is whole, while it is still in the cache. Where straight code
//! beats the plan, all rows are summed first, unless they would not fit the cache.

use std::ops::Range;

use symheap_core::Result;
use symheap_simd::{Isa, Rows, add_and_normalize};

use crate::executor::prepared::Way;
use crate::executor::{Call, Counts};
use crate::header::Kind;
use crate::plan::Algorithm;
use crate::select::CACHED_NORM_BYTES;
use crate::session::Session;

/// Marks the digest of a call that sums all rows before it finishes any.
const UNFUSED: u64 = 1 << 32;

/// What an all-reduce with RMSNorm has beside the all-reduce's own [`Call`].
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// The rows of the input, the residual and the output: below 2^32.
    pub rows: usize,
    /// The elements of a row: at least one, and below 2^32.
    pub hidden: usize,
    /// What is added to a row's mean square.
    pub epsilon: f32,
    /// The residual's address.
    pub residual: usize,
    /// The address of a factor for each column.
    pub weight: usize,
}

impl Norm {
    /// The count and the digest of a header.
    pub(crate) fn as_announced(&self) -> (usize, u64) {
        (self.rows << 32 | self.hidden, self.epsilon.to_bits().into())
    }

    /// Finishes some `rows` of `call`, given the address of the first row of all sums.
    ///
    /// # Safety
    /// The buffers are valid, and nothing else uses these rows of them.
    pub(crate) unsafe fn finish(&self, isa: Isa, call: &Call<'_>, sums: usize, rows: Range<usize>) {
        if rows.is_empty() {
            return;
        }
        let at = |buffer: usize| (buffer + rows.start * self.hidden * call.dtype.size()) as *mut u8;
        let rows = Rows {
            dtype: call.dtype,
            count: rows.len(),
            hidden: self.hidden,
            epsilon: self.epsilon,
            sums: at(sums),
            residual: at(self.residual),
            weight: self.weight as *const u8,
            output: at(call.output),
        };
        // SAFETY: passed on to the caller.
        unsafe { add_and_normalize(isa, &rows) }
    }
}

impl Session {
    /// Runs an all-reduce with RMSNorm to its end.
    ///
    /// # Safety
    /// As for [`Self::run`]. The residual and the weight are valid too, and overlap nothing that
    /// is written.
    pub unsafe fn all_reduce_norm(&mut self, call: &Call<'_>, norm: &Norm) -> Result<()> {
        let (count, digest) = norm.as_announced();
        // SAFETY: passed on to the caller.
        self.guarded(|session| unsafe {
            if session.mailbox.group.size() > 1 {
                return session.sum_and_normalize(call, norm);
            }
            // The input is the sum, so the plan only has to count the call.
            session.execute(&Call { counts: Counts::Even(0), ..*call }, 0, count, digest, None)?;
            norm.finish(session.isa, call, call.input, 0..norm.rows);
            Ok(())
        })
    }

    unsafe fn sum_and_normalize(&mut self, call: &Call<'_>, norm: &Norm) -> Result<()> {
        let ((count, digest), len) = (norm.as_announced(), norm.rows * norm.hidden);
        let (bytes, size) = (len * call.dtype.size(), self.mailbox.group.size());
        let in_place = call.is_in_place();
        let mut tuned = |kind| self.choices.collective(kind, call.dtype, (bytes, size), in_place);
        let is_unfused = call.algorithm.is_none() && tuned(call.kind) == Some(Algorithm::Unfused);
        let (call, digest) = if is_unfused {
            let for_sum = tuned(Kind::AllReduce);
            let algorithm = Some(self.choose(Kind::AllReduce, for_sum, bytes, in_place));
            (&Call { algorithm, ..*call }, digest | UNFUSED)
        } else {
            (call, digest)
        };
        let signed = self.sign(call, len, count, digest);
        let prepared = self.prepare(call, signed);
        let is_straight = prepared.way != Way::Plan && (is_unfused || bytes <= CACHED_NORM_BYTES);
        // SAFETY: passed on to the caller. An all-reduce by itself leaves the sums in the output.
        unsafe {
            if is_straight {
                self.run_prepared(&prepared, &call.operands())?;
            } else {
                self.interpret((call, (!is_unfused).then_some(norm)), (signed.0, &signed.1), len)?;
            }
            if is_straight || is_unfused {
                norm.finish(self.isa, call, call.output, 0..norm.rows);
            }
        }
        if is_unfused {
            self.last_algorithm = Some(Algorithm::Unfused);
        }
        Ok(())
    }
}
