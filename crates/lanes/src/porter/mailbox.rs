//! The host memory through which one rank gives orders to another's porter.
//!
//! The two have a mailbox each, of one layout: room for an error, and then a ring of records. A
//! record is an [`Order`] and room for its payload. The origin puts it to the same place of the
//! target's mailbox, and an answer comes back the same way.

use bytemuck::{Pod, Zeroable};
use symheap_core::{AtomicOp, Remote, Result, Span, Word};

use super::{DeviceRequest, Load};
use crate::Lanes;

/// The most payload of one record. Some are copied while others travel.
pub const PIECE: usize = 256 << 10;

/// The most bytes of records that may be on their way.
pub const CAPACITY: u64 = 4 * (ORDER + PIECE) as u64;

pub const NOTICE: usize = 512;
pub const ORDER: usize = size_of::<Order>();

/// A record that starts at the ring's end runs on past it.
pub const BYTES: usize = NOTICE + CAPACITY as usize + ORDER + PIECE;

/// A new mailbox's offset. A peer may write it at any time, so it is never freed.
pub fn allocate(host: &Lanes) -> Result<usize> {
    let block = host.heap().allocate(BYTES, 0)?;
    let offset = block.offset();
    block.leak();
    Ok(offset)
}

/// The offsets of the two mailboxes, each in its owner's heap.
#[derive(Clone, Copy)]
pub struct Pair {
    pub ours: usize,
    pub theirs: usize,
}

impl Pair {
    /// The first `bytes` of the record that follows `count` bytes of others, here and there.
    pub fn record(self, host: &Lanes, count: u64, bytes: usize) -> (Span, Remote) {
        let at = NOTICE + (count % CAPACITY) as usize;
        (
            Span { address: host.heap().base() + self.ours + at, bytes },
            Remote::host(self.theirs + at),
        )
    }
}

const PUT: u64 = 1;
const GET: u64 = 2;
const ADD: u64 = 3;
const SWAP: u64 = 4;
const COMPARE_SWAP: u64 = 5;

/// What an order asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Put,
    Get,
    Change(Word, AtomicOp),
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    verb: u64,
    /// A packed key.
    pub place: u64,
    pub pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
    value: u64,
    expected: u64,
    is_answered: u64,
}

impl Order {
    /// A load has at most a [`PIECE`].
    pub fn new(request: DeviceRequest) -> Self {
        let change = |to: Remote, word: Word, op, is_answered: bool| {
            let (verb, value, expected) = match op {
                AtomicOp::Add(value) => (ADD, value, 0),
                AtomicOp::Swap(value) => (SWAP, value, 0),
                AtomicOp::CompareSwap { expected, new } => (COMPARE_SWAP, new, expected),
            };
            let (place, row_bytes, is_answered) = (to.pack(), word.bytes(), is_answered.into());
            Self { verb, place, pitch: row_bytes, row_bytes, rows: 1, value, expected, is_answered }
        };
        match request {
            DeviceRequest::Move(Load { is_get, remote, remote_pitch, row_bytes, rows, .. }) => {
                Self {
                    verb: if is_get { GET } else { PUT },
                    place: remote.pack(),
                    pitch: remote_pitch,
                    row_bytes,
                    rows,
                    is_answered: is_get.into(),
                    ..Self::default()
                }
            }
            DeviceRequest::Signal { to, value } => {
                change(to, Word::Eight, AtomicOp::Swap(value), false)
            }
            DeviceRequest::Atomic { to, word, op, previous } => {
                change(to, word, op, previous.is_some())
            }
        }
    }

    /// What it asks for, and how many bytes from its place on. `None` if it is malformed.
    pub fn check(&self) -> Option<(Task, usize)> {
        let Self { pitch, row_bytes, rows, value, expected, .. } = *self;
        let is_sound = (1..=PIECE).contains(&rows.checked_mul(row_bytes)?) && pitch >= row_bytes;
        let reach = rows.checked_sub(1)?.checked_mul(pitch)?.checked_add(row_bytes)?;
        let word =
            [Word::Four, Word::Eight].into_iter().find(|it| rows == 1 && it.bytes() == reach);
        let task = match self.verb {
            PUT => Task::Put,
            GET => Task::Get,
            ADD => Task::Change(word?, AtomicOp::Add(value)),
            SWAP => Task::Change(word?, AtomicOp::Swap(value)),
            COMPARE_SWAP => Task::Change(word?, AtomicOp::CompareSwap { expected, new: value }),
            _ => return None,
        };
        is_sound.then_some((task, reach))
    }

    /// The bytes of its record.
    pub fn length(&self) -> usize {
        ORDER + (self.rows * self.row_bytes).next_multiple_of(ORDER)
    }

    /// How many of those go to the target.
    pub fn outward(&self) -> usize {
        if self.verb == PUT { self.length() } else { ORDER }
    }

    /// Whether they all come back.
    pub fn is_answered(&self) -> bool {
        self.is_answered != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_order_is_no_task() {
        let get = Order { verb: GET, pitch: 10, row_bytes: 4, rows: 3, ..Order::default() };
        assert_eq!(get.check(), Some((Task::Get, 24)));
        let add = Order { verb: ADD, rows: 1, value: 7, ..get };
        assert_eq!(add.check(), Some((Task::Change(Word::Four, AtomicOp::Add(7)), 4)));
        for malformed in [
            Order { verb: 0, ..get },
            Order { rows: 0, ..get },
            Order { rows: PIECE / 4 + 1, ..get },
            Order { rows: usize::MAX / 4 + 2, ..get },
            Order { pitch: 3, ..get },
            Order { pitch: usize::MAX / 2, ..get },
            Order { row_bytes: 2, ..add },
            Order { rows: 2, pitch: 4, ..add },
        ] {
            assert_eq!(malformed.check(), None, "{malformed:?}");
        }
    }
}
