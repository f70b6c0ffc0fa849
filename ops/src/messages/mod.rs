//! Send and receive, apart from the team's collectives.
//!
//! Each ordered pair has a ring of slots in the receiver's scratch. A message is copied through it
//! in parts, unless it is large and the receiver can read it where it is: then one slot has its key,
//! and the receiver copies it from there. Whoever polls one operation advances them all.

mod inbound;
mod outbound;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use symheap_core::{DType, Remote, Result};

use crate::group::{Group, HEAD, SLOTS, WORD};
use crate::signal::HEAD_WORDS;

use inbound::Inbound;
use outbound::Outbound;

/// A part's words: tag, dtype, the message's bytes, and the key of the sender's buffer.
const LABEL_WORDS: usize = 4;

/// In place of that key: the bytes are in the slots.
const ENCLOSED: u64 = Remote::NOWHERE;

/// A buffer to send, or to receive into.
#[derive(Clone, Copy, Debug)]
pub struct Letter {
    /// A receive takes only messages of its tag.
    pub tag: u64,
    /// The elements' type.
    pub dtype: DType,
    /// Where they are.
    pub address: usize,
    /// Their length.
    pub bytes: usize,
}

/// Stands for a send or a receive until it is polled to its end or cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(u64);

/// Operations that have ended, each with its peer.
type Outcomes = Vec<(Receipt, Result<usize>)>;

/// One rank's sends and receives on a team.
pub struct Messages {
    group: Arc<Group>,
    state: Mutex<State>,
}

struct State {
    issued: u64,
    outbound: Outbound,
    inbound: Inbound,
    outcomes: Outcomes,
}

impl Messages {
    /// Counts start after `count`, which must be the same on all members.
    pub fn new(group: Arc<Group>, count: u64) -> Self {
        let (outbound, inbound) =
            (Outbound::new(group.size(), count), Inbound::new(group.size(), count));
        Self { group, state: Mutex::new(State { issued: 0, outbound, inbound, outcomes: vec![] }) }
    }

    /// Queues a send.
    ///
    /// # Safety
    /// The letter's bytes stay valid and unchanged until it ends or is cancelled.
    pub unsafe fn send(&self, to: usize, letter: Letter) -> Receipt {
        let (mut state, receipt) = self.issue();
        state.outbound.push(receipt, to, letter);
        receipt
    }

    /// Queues a receive from one member, or from any.
    ///
    /// # Safety
    /// The letter's bytes stay valid and otherwise unused until it ends or is cancelled.
    pub unsafe fn receive(&self, from: Option<usize>, letter: Letter) -> Receipt {
        let (mut state, receipt) = self.issue();
        state.inbound.push(receipt, from, letter);
        receipt
    }

    /// Advances every operation. Once this one has ended, returns its peer.
    pub fn poll(&self, receipt: Receipt) -> Result<Option<usize>> {
        let State { outbound, inbound, outcomes, .. } = &mut *self.state();
        // A failed team's operations are withdrawn one by one, and the rest must not take the
        // places of those.
        if let Some(failure) = self.group.failure() {
            return take(outcomes, receipt)?.ok_or_else(|| failure.clone()).map(Some);
        }
        outbound.advance(&self.group, outcomes);
        inbound.advance(&self.group, outcomes)?;
        take(outcomes, receipt)
    }

    /// Withdraws an operation, unless it has just ended well: then returns its peer.
    ///
    /// What a receive had taken is kept for the next. A send that had begun blocks its pair's ring
    /// for good, so the caller must have failed the team.
    pub fn cancel(&self, receipt: Receipt) -> Result<Option<usize>> {
        let State { outbound, inbound, outcomes, .. } = &mut *self.state();
        outbound.cancel(&self.group, receipt);
        inbound.cancel(&self.group, receipt)?;
        take(outcomes, receipt)
    }

    fn issue(&self) -> (MutexGuard<'_, State>, Receipt) {
        let mut state = self.state();
        state.issued += 1;
        let receipt = Receipt(state.issued);
        (state, receipt)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn take(outcomes: &mut Outcomes, receipt: Receipt) -> Result<Option<usize>> {
    let index = outcomes.iter().position(|(ended, _)| *ended == receipt);
    index.map(|index| outcomes.swap_remove(index).1).transpose()
}

/// Where part number `count` from `sender` is in the receiver's scratch.
struct Slot {
    head: usize,
    payload: usize,
}

impl Slot {
    fn new(group: &Group, sender: usize, count: u64, message_bytes: usize) -> Self {
        let (areas, index) = (&group.areas, sender * SLOTS + count as usize % SLOTS);
        let head = areas.message_heads + index * HEAD;
        let fits_head = message_bytes <= (HEAD_WORDS - LABEL_WORDS) * WORD;
        let payload = match fits_head {
            true => head + (1 + LABEL_WORDS) * WORD,
            false => areas.slots + index * areas.slot_bytes,
        };
        Self { head, payload }
    }
}
