//! One-sided operations on the memory of GPUs that are not mapped.
//!
//! Memory that the link has registered is *direct*, and the link moves it. The rest is *ported*: it
//! goes through a pair of mailboxes in the host heaps, and a thread on each side makes the copies
//! from and to its GPU. That thread also has the owner's GPU make all atomics.

mod desk;
mod inbound;
mod mailbox;
mod orders;
mod outbound;
mod places;
mod post;
mod request;
mod rounds;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{JoinHandle, Thread};

use serde::{Deserialize, Serialize};
use symheap_core::{Context, Deadline, Fault, Rank, Remote, Result, Span, lock, named_enum};

use crate::{DeviceLanes, Lanes};
use outbound::Outbound;
use places::Places;

pub use places::Admitted;
pub use request::{Chore, DeviceRequest, Hands, Load};

named_enum! {
    /// Whether a NIC reads and writes GPU memory itself.
    #[non_exhaustive]
    pub enum GpuDirect as "direct access" {
        /// Where the link and the GPU's driver allow it.
        Auto = "auto",
        /// Never: the data goes through host memory.
        Off = "off",
    }
}

/// What a rank tells the others of its porter.
#[derive(Clone, Serialize, Deserialize)]
pub struct PorterCard {
    desk: usize,
    /// A word of its GPU heap that is always there.
    spare: usize,
    /// Whether the link has its GPU heap registered.
    pub is_direct: bool,
    /// Whether its running kernels see a NIC's writes in order.
    pub is_ordered: bool,
}

struct Porter {
    host: Arc<Lanes>,
    places: Arc<Places>,
    cards: Vec<PorterCard>,
    /// Each is made when it is first needed. No lock is held during a call to the driver.
    outbound: Vec<OnceLock<Box<Mutex<Outbound>>>>,
    thread: OnceLock<Thread>,
    is_dismissed: AtomicBool,
}

/// A porter, and the thread that it has once it is given hands.
pub(crate) struct Employed {
    porter: Arc<Porter>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Drop for Employed {
    fn drop(&mut self) {
        if self.porter.host.heap().check_not_forked().is_err() {
            return std::mem::forget(std::mem::take(&mut self.thread));
        }
        self.porter.is_dismissed.store(true, SeqCst);
        if let Some(thread) = lock(&self.thread).take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// The porter's life. Only a world with far pairs has one.
impl DeviceLanes {
    /// Makes room for the peers' signals. If `goes_direct`, it offers the heap to the link.
    pub fn porter_card(&self, goes_direct: bool) -> Result<PorterCard> {
        let bytes = desk::bytes(self.doors.len());
        let block = self.host.allocate(bytes, bytes)?;
        let desk = block.offset();
        block.leak();
        Ok(PorterCard {
            desk,
            spare: self.guest_book.offset(),
            is_direct: goes_direct && self.host.register_heap(self.heap()),
            is_ordered: self.heap().driver().orders_remote_writes(),
        })
    }

    /// Takes every rank's card, and maps the desks that can be mapped.
    pub fn hire_porter(&mut self, cards: Vec<PorterCard>, deadline: Deadline) -> Result<()> {
        for (peer, card) in (0..).map(Rank::new).zip(&cards) {
            self.host.address(peer, card.desk, desk::bytes(cards.len()), deadline.remaining())?;
        }
        let porter = Porter {
            host: self.host.clone(),
            places: Arc::new(Places::new(self.heap().clone())),
            outbound: cards.iter().map(|_| OnceLock::new()).collect(),
            cards,
            thread: OnceLock::new(),
            is_dismissed: AtomicBool::new(false),
        };
        self.porter = Some(Employed { porter: Arc::new(porter), thread: Mutex::default() });
        Ok(())
    }

    /// Starts the porter's thread, unless that has been done. Ported requests, ours and the peers',
    /// wait until then.
    pub fn start_porter<H: Hands + 'static>(
        &self,
        hands: impl FnOnce() -> Result<H, Fault>,
    ) -> Result<(), Fault> {
        let Some(Employed { porter, thread }) = &self.porter else { return Ok(()) };
        let mut thread = lock(thread);
        if thread.is_none() {
            let (builder, hands, working) = (std::thread::Builder::new(), hands()?, porter.clone());
            let builder = builder.name("symheap-porter".to_owned());
            let started = builder.spawn(move || working.make_rounds(&hands));
            let started = thread.insert(started.action("start the thread that serves its GPU")?);
            porter.thread.get_or_init(|| started.thread().clone());
        }
        Ok(())
    }

    /// Lets far peers reach `span`. If the heap is direct, the link is offered its `segments`.
    ///
    /// # Safety
    /// It is memory of this rank's GPU, and stays so while a peer can ask for it. The segments are
    /// none, or the allocations under it, in order.
    pub unsafe fn admit(
        &self,
        span: Span,
        segments: impl FnOnce() -> Vec<Span>,
    ) -> Result<Admitted, Fault> {
        // SAFETY: passed on to the caller.
        unsafe { self.porter().places.admit(self.host.heap().link(), span, segments) }
    }

    /// Whether all ranks' running kernels see a NIC's writes in order.
    pub fn all_order_remote_writes(&self) -> bool {
        self.porter().cards.iter().all(|card| card.is_ordered)
    }

    /// Where `bytes` at `place` of this rank's GPU are, if they are in its heap or admitted.
    pub fn own_address(&self, place: Remote, bytes: usize) -> Option<usize> {
        self.porter().places.address(place, bytes)
    }

    fn porter(&self) -> &Porter {
        &self.porter.as_ref().expect("a world with far pairs has a porter").porter
    }
}
