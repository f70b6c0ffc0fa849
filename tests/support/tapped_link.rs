//! The test link, with a look at each long put: those that carry a call's data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use symheap::{Config, Hooks, World};
use symheap_core::{Fault, Link, Rank, Remote, Request, Span, Ticket};

use super::own_rank;
use super::socket_link::SocketLink;

/// Longer than any header, notice or note.
const LONG: usize = 8 << 10;

struct TappedLink<Tap> {
    link: SocketLink,
    tap: Tap,
    is_silent: AtomicBool,
}

/// Joins a world in which only the link reaches `far_rank`. There, `tap` gets the bytes of each long
/// put before it is posted. Once it returns false, that and all later requests are lost.
pub fn join_tapped(far_rank: usize, tap: impl Fn(usize) -> bool + Send + Sync + 'static) -> World {
    let link_only = own_rank() == far_rank;
    let tap = move |bytes| !link_only || tap(bytes);
    let link = Arc::new(TappedLink { link: SocketLink::new(), tap, is_silent: false.into() });
    let hooks = Hooks { link: Some(link), link_only, ..Hooks::default() };
    World::join(Config::new().hooks(hooks)).unwrap()
}

// SAFETY: what is posted at all is the test link's.
unsafe impl<Tap: Fn(usize) -> bool + Send + Sync> Link for TappedLink<Tap> {
    fn name(&self) -> &'static str {
        self.link.name()
    }

    fn address(&self) -> Vec<u8> {
        self.link.address()
    }

    fn connect(&self, addresses: &[Vec<u8>]) -> Result<(), Fault> {
        self.link.connect(addresses)
    }

    unsafe fn expose(&self, at: Remote, span: Span) -> Result<(), Fault> {
        // SAFETY: passed on to the caller.
        unsafe { self.link.expose(at, span) }
    }

    unsafe fn post(&self, rank: Rank, request: Request) -> Result<Ticket, Fault> {
        if let Request::Put { from: Span { bytes: bytes @ LONG.., .. }, .. } = request {
            self.is_silent.fetch_or(!(self.tap)(bytes), SeqCst);
        }
        if self.is_silent.load(SeqCst) {
            Ok(Ticket(0))
        } else {
            // SAFETY: passed on to the caller.

            unsafe { self.link.post(rank, request) }
        }
    }

    fn is_complete(&self, rank: Rank, ticket: Ticket) -> Result<bool, Fault> {
        self.link.is_complete(rank, ticket)
    }

    fn cut(&self, rank: Rank) {
        self.link.cut(rank);
    }

    fn close(&self) {
        self.link.close();
    }
}
