//! Carries out one peer's orders.

use std::time::Duration;

use symheap_core::{Error, Fault, Rank, Remote, Request, Result, encode_error, lock};

use super::desk::{REFUSED, Row};
use super::mailbox::{self, NOTICE, ORDER, Order, PIECE, Pair, Task};
use super::{Chore, Hands, Porter};

#[derive(Clone, Copy)]
pub enum Inbound {
    Unused,
    Open {
        pair: Pair,
        done: u64,
    },
    /// A later order could vouch for the one that failed, so none is taken.
    Shut,
}

impl Inbound {
    /// Does some of what `peer` has asked for, and says whether there was anything.
    pub fn attend(&mut self, porter: &Porter, hands: &dyn Hands, peer: Rank) -> bool {
        let (theirs, outcome) = match *self {
            Self::Unused => match porter.mailbox_of(peer, Row::Knock) {
                Ok(None) => return false,
                Ok(Some(theirs)) => (Some(theirs), welcome(porter, peer, theirs)),
                Err(error) => (None, Err(error)),
            },
            Self::Open { pair, done } if porter.read(Row::Posted, peer) > done => {
                (Some(pair.theirs), serve(porter, hands, peer, (pair, done)))
            }
            Self::Open { .. } | Self::Shut => return false,
        };
        *self = outcome.unwrap_or_else(|error| {
            tracing::debug!(%peer, %error, "a peer's requests for device memory are refused");
            // A peer that cannot be told is gone.
            let _ = theirs.map(|theirs| refuse(porter, peer, theirs, &error));
            Self::Shut
        });
        true
    }
}

fn welcome(porter: &Porter, peer: Rank, theirs: usize) -> Result<Inbound> {
    let ours = mailbox::allocate(&porter.host)?;
    porter.tell(peer, Row::Welcome, ours as u64 + 1)?;
    Ok(Inbound::Open { pair: Pair { ours, theirs }, done: 0 })
}

/// Takes about a piece's worth of orders, so that the peer can send on while we do the next.
fn serve(
    porter: &Porter,
    hands: &dyn Hands,
    peer: Rank,
    (pair, start): (Pair, u64),
) -> Result<Inbound> {
    let (host, posted) = (&porter.host, porter.read(Row::Posted, peer));
    let (mut chores, mut answers, mut done, mut refusal) = (Vec::new(), Vec::new(), start, None);
    let at_work = lock(&porter.places.in_use);
    while done < posted.min(start + PIECE as u64) && chores.len() < Chore::MOST {
        let address = pair.record(host, done, ORDER).0.address;
        // SAFETY: a record starts within our mailbox, aligned, and any bytes make an order.
        let order = unsafe { (address as *const Order).read_volatile() };
        match chore_for(porter, &order, address + ORDER) {
            Ok(chore) => chores.push(chore),
            Err(cause) => {
                refusal = Some(Fault::new(format!("serve a request of rank {peer}"), cause));
                break;
            }
        }
        answers.extend(order.is_answered().then(|| pair.record(host, done, order.length())));
        done += order.length() as u64;
    }
    // SAFETY: they were checked against the places, which stay while we are at work.
    unsafe { hands.carry_out(&chores) }.map_err(|fault| fault.on(host.rank()))?;
    drop(at_work);
    for (from, to) in answers {
        // SAFETY: both are mailboxes, and the peer sends nothing to this place until it has all.
        unsafe { host.post(peer, Request::Put { from, to }, Duration::ZERO) }?;
    }
    porter.tell(peer, Row::Done, done)?;
    refusal.map_or(Ok(Inbound::Open { pair, done }), |fault| Err(fault.on(host.rank())))
}

fn chore_for(porter: &Porter, order: &Order, payload: usize) -> Result<Chore, String> {
    let malformed = || "it is malformed; look there for a kernel that writes out of bounds";
    let (task, reach) = order.check().ok_or_else(malformed)?;
    let place = Remote::unpack(order.place).ok_or_else(malformed)?;
    let address = porter.places.address(place, reach).ok_or_else(|| {
        format!(
            "{reach} bytes at offset {} are not within its GPU's heap or registered memory; keep \
             the team until all have done with its windows",
            place.offset
        )
    })?;
    let Order { pitch, row_bytes, rows, .. } = *order;
    let (there, packed) = ((address, pitch), (payload, row_bytes));
    match task {
        Task::Put => Ok(Chore::Copy { from: packed, to: there, row_bytes, rows }),
        Task::Get => Ok(Chore::Copy { from: there, to: packed, row_bytes, rows }),
        Task::Change(word, op) if address.is_multiple_of(word.bytes()) => {
            Ok(Chore::Change { address, word, op, previous: payload })
        }
        Task::Change(..) => Err(malformed().to_owned()),
    }
}

/// The error goes in signals, which need no memory here.
fn refuse(porter: &Porter, peer: Rank, theirs: usize, error: &Error) -> Result<()> {
    let mut notice = [0_u64; NOTICE / size_of::<u64>()];
    encode_error(porter.host.rank(), error, bytemuck::cast_slice_mut(&mut notice));
    for (offset, value) in (theirs..).step_by(size_of::<u64>()).zip(notice) {
        let request = Request::Signal { to: Remote::host(offset), value };
        // SAFETY: the peer's mailbox starts with room for it.
        unsafe { porter.host.post(peer, request, Duration::ZERO) }?;
    }
    porter.tell(peer, Row::End, REFUSED)
}
