use std::time::Duration;

use crate::{Driver, Fault, Rank, Remote, Span, named_enum};

named_enum! {
    /// How the verbs link makes its queue pairs.
    #[non_exhaustive]
    pub enum QpType as "queue-pair type" {
        /// `Mlx5dv` on each NIC that has it, and `Standard` on the others.
        Auto = "auto",
        /// With libibverbs alone. A tensor has a key for each of its allocations.
        Standard = "standard",
        /// With libmlx5, on NVIDIA's NICs. A tensor has one key, whatever it spans.
        Mlx5dv = "mlx5dv",
    }
}

named_enum! {
    /// Who tells the NIC of the requests that kernels write, under IBGDA.
    #[non_exhaustive]
    pub enum Doorbell as "doorbell" {
        /// `BlueFlame` where that is safe to try and works, and otherwise `Record`.
        Auto = "auto",
        /// The kernel writes the doorbell record, and then the NIC's register.
        BlueFlame = "blueflame",
        /// The kernel writes only the record. A thread of the host watches it, and writes the register.
        Record = "record",
    }
}

/// The width of an atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// 32 bits.
    Four,
    /// 64 bits.
    Eight,
}

impl Word {
    /// Its size.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::Four => 4,
            Self::Eight => 8,
        }
    }
}

/// An atomic change of one word. Each yields the value that the word had before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// Adds, wrapping.
    Add(u64),
    /// Replaces.
    Swap(u64),
    /// Replaces with `new` if the word is `expected`.
    CompareSwap {
        /// The value that the word must have.
        expected: u64,
        /// Its next value.
        new: u64,
    },
}

/// One operation on a peer's heap.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// Copies local memory to the peer.
    Put {
        /// The local bytes.
        from: Span,
        /// Where they go.
        to: Remote,
    },
    /// Copies the peer's memory here.
    Get {
        /// Where the bytes are.
        from: Remote,
        /// The local destination.
        to: Span,
    },
    /// Stores an aligned 64-bit word, all at once. It uses no local memory.
    Signal {
        /// The word.
        to: Remote,
        /// Its next value.
        value: u64,
    },
    /// Changes an aligned word atomically.
    Atomic {
        /// The word.
        to: Remote,
        /// Its width.
        word: Word,
        /// The change.
        op: AtomicOp,
        /// The local address of a `u64` that receives the previous value.
        previous: usize,
    },
}

impl Request {
    /// The place on the peer, and how many bytes it touches there.
    #[inline]
    pub const fn remote(&self) -> (Remote, usize) {
        match *self {
            Self::Put { from: local, to: remote } | Self::Get { from: remote, to: local } => {
                (remote, local.bytes)
            }
            Self::Signal { to, .. } => (to, Word::Eight.bytes()),
            Self::Atomic { to, word, .. } => (to, word.bytes()),
        }
    }
}

/// Stands for a posted request, and for all that were posted to the same peer before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// How a peer went, as its link saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It closed its link.
    Left,
    /// It called `exit`, or there is no telling.
    Exited,
    /// It was killed or crashed.
    Killed,
    /// Its host does not answer, or only with resets. It may live on beyond a broken network.
    Silent,
}

/// Carries one-sided operations to heaps that cannot be mapped. No method waits for a peer.
///
/// # Safety
/// Requests to one peer must take effect in the order posted. A request may touch its local memory
/// only until it is reported complete or released or its peer is cut, and on the peer only exposed
/// memory.
pub unsafe trait Link: Send + Sync {
    /// The name used by `--link`.
    fn name(&self) -> &'static str;

    /// What peers need to reach this rank.
    fn address(&self) -> Vec<u8>;

    /// Receives every rank's address, once, before the first request.
    fn connect(&self, addresses: &[Vec<u8>]) -> Result<(), Fault>;

    /// Lets peers reach `span`, the part of the host heap that starts at `at`.
    ///
    /// # Safety
    /// `span` stays mapped until `close` returns.
    unsafe fn expose(&self, at: Remote, span: Span) -> Result<(), Fault>;

    /// Lets puts, gets and signals use device memory where it is, on either side: the adjacent
    /// allocations `segments`, which start at `at`. False if the link cannot reach such memory.
    ///
    /// # Safety
    /// `driver` has the segments mapped until they are withdrawn or `close` returns.
    unsafe fn register(
        &self,
        _at: Remote,
        _segments: &[Span],
        _driver: &dyn Driver,
    ) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Undoes the `register` of the region that starts at `at`, and forgets the keys of peers'
    /// regions, so that their numbers can be used again.
    fn withdraw(&self, _at: Remote) {}

    /// Whether its atomics are atomic only among themselves, and not against the CPU's. It then
    /// takes requests for any rank, this one and those that are mapped too.
    fn has_own_atomics(&self) -> bool {
        false
    }

    /// Starts a request. The link may hold it for a moment, to send it together with the next.
    ///
    /// # Safety
    /// Its local memory stays valid until the ticket completes or `peer` is cut.
    unsafe fn post(&self, peer: Rank, request: Request) -> Result<Ticket, Fault>;

    /// Whether the request has taken effect on both sides.
    fn is_complete(&self, peer: Rank, ticket: Ticket) -> Result<bool, Fault>;

    /// Whether the request is done with its local memory. A put may not have arrived yet.
    fn is_released(&self, peer: Rank, ticket: Ticket) -> Result<bool, Fault> {
        self.is_complete(peer, ticket)
    }

    /// Sends the requests that it holds.
    fn flush(&self) {}

    /// Does the link's work on the calling thread, after sleeping for up to `patience` if there is
    /// none. The link advances without this too, but later.
    fn progress(&self, patience: Duration) {
        std::thread::sleep(patience);
    }

    /// Says that the caller will not call `progress` for a while.
    fn hand_over(&self) {}

    /// Makes sure that `endings` will list `peer`. Fails if that is cut off though it may be alive.
    fn watch(&self, _peer: Rank) -> Result<(), Fault> {
        Ok(())
    }

    /// Those of the peers used or watched that have gone, each after all that it sent has taken
    /// effect. `None` from a link that cannot tell.
    fn endings(&self) -> Option<Vec<(Rank, Ending)>> {
        None
    }

    /// Tells the peers that this process is exiting in order.
    fn announce_exit(&self) {}

    /// Gives up the unfinished requests to `peer`: none touches local memory after this returns.
    /// No later request to `peer` takes effect either, since it may depend on one that was lost.
    fn cut(&self, peer: Rank);

    /// Cuts every peer, and stops serving their requests.
    fn close(&self);
}
