//! Dispatch and combine on raw memory.

use symheap_core::Result;

use super::{Batches, Experts, Tokens};
use crate::{RawSlice, Stream};

/// The raw forms. On a GPU they are queued on `stream`, as [`Team::run_raw`](crate::Team::run_raw)
/// describes. They wait for no host and can be captured in a graph: counts and routes stay on the GPU.
impl Experts {
    /// A [`dispatch`](Self::dispatch) on raw memory.
    ///
    /// # Safety
    /// The inputs are readable and the outputs writable, and nothing else writes the former or uses
    /// the latter until the call has run.
    pub unsafe fn dispatch_raw(
        &self,
        tokens: &Tokens<RawSlice, RawSlice, RawSlice>,
        batches: &Batches<RawSlice, RawSlice, RawSlice>,
        stream: Stream,
    ) -> Result<()> {
        let halves = (Some(*tokens), Some(*batches));
        // SAFETY: passed on to the caller.
        self.team.call(|calls| unsafe { self.dispatch_checked(calls, halves, Some(stream)) })
    }

    /// A [`dispatch_send`](Self::dispatch_send) on raw memory.
    ///
    /// # Safety
    /// As for [`dispatch_raw`](Self::dispatch_raw).
    pub unsafe fn dispatch_send_raw(
        &self,
        tokens: &Tokens<RawSlice, RawSlice, RawSlice>,
        stream: Stream,
    ) -> Result<()> {
        let halves = (Some(*tokens), None);
        // SAFETY: passed on to the caller.
        self.team.call(|calls| unsafe { self.dispatch_checked(calls, halves, Some(stream)) })
    }

    /// A [`dispatch_receive`](Self::dispatch_receive) on raw memory.
    ///
    /// # Safety
    /// As for [`dispatch_raw`](Self::dispatch_raw).
    pub unsafe fn dispatch_receive_raw(
        &self,
        batches: &Batches<RawSlice, RawSlice, RawSlice>,
        stream: Stream,
    ) -> Result<()> {
        let halves = (None, Some(*batches));
        // SAFETY: passed on to the caller.
        self.team.call(|calls| unsafe { self.dispatch_checked(calls, halves, Some(stream)) })
    }

    /// A [`combine`](Self::combine) on raw memory.
    ///
    /// # Safety
    /// As for [`dispatch_raw`](Self::dispatch_raw).
    pub unsafe fn combine_raw(
        &self,
        rows: RawSlice,
        weights: RawSlice,
        output: RawSlice,
        stream: Stream,
    ) -> Result<()> {
        let halves = (Some(rows), Some([weights, output]));
        // SAFETY: passed on to the caller.
        self.team.call(|calls| unsafe { self.combine_checked(calls, halves, Some(stream)) })
    }

    /// A [`combine_send`](Self::combine_send) on raw memory.
    ///
    /// # Safety
    /// As for [`dispatch_raw`](Self::dispatch_raw).
    pub unsafe fn combine_send_raw(&self, rows: RawSlice, stream: Stream) -> Result<()> {
        let halves = (Some(rows), None);
        // SAFETY: passed on to the caller.
        self.team.call(|calls| unsafe { self.combine_checked(calls, halves, Some(stream)) })
    }

    /// A [`combine_receive`](Self::combine_receive) on raw memory.
    ///
    /// # Safety
    /// As for [`dispatch_raw`](Self::dispatch_raw).
    pub unsafe fn combine_receive_raw(
        &self,
        weights: RawSlice,
        output: RawSlice,
        stream: Stream,
    ) -> Result<()> {
        let halves = (None, Some([weights, output]));
        // SAFETY: passed on to the caller.
        self.team.call(|calls| unsafe { self.combine_checked(calls, halves, Some(stream)) })
    }
}
