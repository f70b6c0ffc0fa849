//! Keeps a team's calls in order when they are queued on different streams.

use std::sync::Arc;

use symheap_core::Fault;
use symheap_gpu::{Event, Gpu, Stream};

/// The handle by which each thread names a default stream of its own.
const PER_THREAD: Stream = Stream(2);

pub struct Order {
    gpu: Arc<Gpu>,
    /// After the last call that was queued, or that a graph has replayed.
    last: Arc<Event>,
    /// The stream of that call, unless a graph may have run since, or the handle is ambiguous.
    last_stream: Option<Stream>,
    /// After the last call of the capture with this id. An event cannot serve inside and outside.
    in_capture: (Event, Option<u64>),
    was_captured: bool,
}

impl Order {
    pub fn new(gpu: Arc<Gpu>, last: Arc<Event>) -> Result<Self, Fault> {
        let in_capture = (gpu.event()?, None);
        Ok(Self { gpu, last, last_stream: None, in_capture, was_captured: false })
    }

    /// Makes what is queued on `stream` next, in `capture` if any, follow the calls so far.
    pub fn enter(&mut self, stream: Stream, capture: Option<u64>) -> Result<(), Fault> {
        match capture {
            None if self.last_stream == Some(stream) => Ok(()),
            None => self.gpu.wait(stream, &self.last, false),
            Some(_) if self.in_capture.1 == capture => {
                self.gpu.wait(stream, &self.in_capture.0, false)
            }
            Some(_) if self.gpu.has_external_events() => self.gpu.wait(stream, &self.last, true),
            Some(_) => Ok(()),
        }
    }

    /// Marks the end of the call that entered.
    pub fn leave(&mut self, stream: Stream, capture: Option<u64>) -> Result<(), Fault> {
        self.was_captured |= capture.is_some();
        self.last_stream = (!self.was_captured && stream != PER_THREAD).then_some(stream);
        if capture.is_none() {
            return self.gpu.record(&self.last, stream, false);
        }
        if self.gpu.has_external_events() {
            self.gpu.record(&self.last, stream, true)?;
        }
        self.in_capture.1 = capture;
        self.gpu.record(&self.in_capture.0, stream, false)
    }
}
