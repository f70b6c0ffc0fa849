//! Ordinary memory that this rank lets its peers read where it is.

use symheap_core::{Rank, Span};

use super::Lanes;
use crate::{Attach, Loan};

impl Lanes {
    /// Takes note of which ranks can read this process.
    pub fn set_readers(&mut self, readers: Vec<bool>) {
        self.readers = readers;
    }

    /// Lets `readers` get `span` by cross-memory attach, if all can, and the setting asks for it or
    /// leaves it to `pays`. Otherwise it has to be staged.
    ///
    /// # Safety
    /// `span` is host memory that stays readable until the loan is dropped.
    #[inline]
    pub unsafe fn lend(
        &self,
        span: Span,
        pays: bool,
        mut readers: impl Iterator<Item = Rank>,
    ) -> Option<Loan> {
        let lender = self.lender.as_ref().filter(|_| pays || self.attach == Attach::Always)?;
        let can_read = |rank: Rank| self.readers.get(rank.index()) == Some(&true);
        // SAFETY: passed on to the caller.
        readers.all(can_read).then(|| unsafe { lender.lend(span) })?
    }
}
