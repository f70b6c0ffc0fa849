//! The porter's thread, which alone calls the driver and may wait.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use symheap_core::{Rank, Result, lock};

use super::desk::{CLOSED, Row};
use super::inbound::Inbound;
use super::mailbox::{self, Pair};
use super::orders::Orders;
use super::outbound::Outbound;
use super::{Hands, Porter};

/// Nothing that a peer sends can wake the thread. So it stays awake for this long after any work,
const AWAKE_FOR: Duration = Duration::from_micros(200);
/// and then naps, for a small part of the time since.
const NAPS_PER_LULL: u32 = 32;
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);

impl Porter {
    pub(super) fn make_rounds(&self, hands: &dyn Hands) {
        let ranks = || (0..self.cards.len()).map(Rank::new);
        let mut inbound = vec![Inbound::Unused; self.cards.len()];
        let (mut last_work, mut was_awake) = (Instant::now(), false);
        while !self.is_dismissed.load(SeqCst) {
            // The answers are part of the round, since a signal may be all that an exit waited for.
            hands.unless_exiting(&mut || {
                for (peer, inbound) in ranks().zip(&mut inbound) {
                    let outbound = self.outbound[peer.index()].get();
                    let has_sent = outbound.is_some_and(|it| self.assist(hands, peer, it));
                    if inbound.attend(self, hands, peer) || has_sent {
                        last_work = Instant::now();
                    }
                }
            });
            let lull = last_work.elapsed();
            if lull < AWAKE_FOR {
                self.host.progress(Duration::ZERO);
                std::thread::yield_now();
            } else {
                if was_awake {
                    self.host.hand_over();
                }
                std::thread::park_timeout((lull / NAPS_PER_LULL).clamp(SHORTEST_NAP, LONGEST_NAP));
            }
            was_awake = lull < AWAKE_FOR;
        }
        // The link tells the others. One that cannot be told is gone.
        for peer in ranks().filter(|&peer| self.host.is_mapped(peer)) {
            let _ = self.tell(peer, Row::End, CLOSED);
        }
    }

    /// Moves our requests for `peer` on, and says whether they did.
    fn assist(&self, hands: &dyn Hands, peer: Rank, shared: &Mutex<Outbound>) -> bool {
        let mut outbound = lock(shared);
        let completed = outbound.completed;
        outbound.advance(self);
        let mut has_moved = outbound.completed > completed;
        let chores = outbound.orders.as_mut().map(|it| it.take_chores(self)).unwrap_or_default();
        let (wants_mailboxes, ours) = (outbound.wants_mailboxes(), outbound.mailbox);
        outbound.is_copying = !chores.is_empty();
        drop(outbound);

        let outcome = if wants_mailboxes {
            self.open(peer, ours, shared).map(|is_news| has_moved |= is_news)
        } else if chores.is_empty() {
            return has_moved;
        } else {
            has_moved = true;
            // SAFETY: a recall waits for as long as we are copying.
            unsafe { hands.carry_out(&chores) }.map_err(|fault| fault.on(self.host.rank()))
        };
        let mut outbound = lock(shared);
        outbound.is_copying = false;
        outcome.unwrap_or_else(|error| outbound.fail(error));
        outbound.orders.iter_mut().for_each(Orders::finish_chores);
        outbound.advance(self);
        has_moved
    }

    /// Takes the next step towards a pair of mailboxes, and says whether there was one.
    fn open(&self, peer: Rank, ours: Option<usize>, shared: &Mutex<Outbound>) -> Result<bool> {
        let Some(ours) = ours else {
            let ours = mailbox::allocate(&self.host)?;
            lock(shared).mailbox = Some(ours);
            return self.tell(peer, Row::Knock, ours as u64 + 1).map(|()| true);
        };
        let theirs = self.mailbox_of(peer, Row::Welcome)?;
        lock(shared).orders = theirs.map(|theirs| Orders::new(peer, Pair { ours, theirs }));
        Ok(theirs.is_some())
    }
}
