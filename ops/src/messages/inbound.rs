//! The receives of one rank, and the messages that had to be set aside to reach theirs.

use std::time::Duration;

use symheap_core::{DType, Error, Fault, Result};
use symheap_lanes::copy_shared;

use super::{ENCLOSED, Letter, Outcomes, Receipt, Slot};
use crate::group::{Group, LINE};

pub struct Inbound {
    /// Receives that no message has matched yet, in the order of their calls.
    waiting: Vec<Receive>,
    /// Messages that have begun to arrive and are not delivered, in the order of arrival.
    arrivals: Vec<Arrival>,
    /// The parts taken from each member.
    taken: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Receive {
    receipt: Receipt,
    from: Option<usize>,
    letter: Letter,
}

struct Arrival {
    from: usize,
    tag: u64,
    dtype: DType,
    bytes: usize,
    /// The bytes taken from the ring; `None` before the first part.
    filled: Option<usize>,
    sink: Sink,
    timeout: Duration,
}

enum Sink {
    Receive(Receive),
    Held(Vec<u8>),
}

impl Receive {
    fn listens_to(&self, member: usize) -> bool {
        self.from.is_none_or(|from| from == member)
    }

    fn matches(&self, arrival: &Arrival) -> bool {
        self.listens_to(arrival.from) && self.letter.tag == arrival.tag
    }
}

impl Inbound {
    pub fn new(size: usize, count: u64) -> Self {
        Self { waiting: Vec::new(), arrivals: Vec::new(), taken: vec![count; size] }
    }

    pub fn push(&mut self, receipt: Receipt, from: Option<usize>, letter: Letter) {
        self.waiting.push(Receive { receipt, from, letter });
    }

    pub fn advance(&mut self, group: &Group, outcomes: &mut Outcomes) -> Result<()> {
        let mut index = 0;
        while index < self.arrivals.len() {
            index += usize::from(!self.serve(group, index, outcomes)?);
        }
        for member in 0..if self.waiting.is_empty() { 0 } else { group.size() } {
            while let Some(arrival) = self.next_from(group, member) {
                self.arrivals.push(arrival);
                self.serve(group, self.arrivals.len() - 1, outcomes)?;
            }
        }
        Ok(())
    }

    pub fn cancel(&mut self, group: &Group, receipt: Receipt) -> Result<()> {
        self.waiting.retain(|receive| receive.receipt != receipt);
        for arrival in &mut self.arrivals {
            if let Sink::Receive(receive) = arrival.sink
                && receive.receipt == receipt
            {
                arrival.sink = Sink::Held(Vec::new());
                // SAFETY: the letter is valid until we return, and holds what has arrived so far.
                unsafe {
                    arrival.deposit(group, 0, receive.letter.address, arrival.filled.unwrap_or(0))
                }?;
            }
        }
        Ok(())
    }

    /// The member's next message, if it has come and some receive listens to that member.
    fn next_from(&self, group: &Group, from: usize) -> Option<Arrival> {
        let listener = self.waiting.iter().find(|receive| receive.listens_to(from))?;
        let count = self.taken[from] + 1;
        let head = group.head(Slot::new(group, from, count, 0).head);
        let is_busy =
            |arrival: &Arrival| arrival.from == from && arrival.filled != Some(arrival.bytes);
        if !head.has(count) || self.arrivals.iter().any(is_busy) {
            return None;
        }
        let [tag, dtype, bytes] = head.read(0);
        let (dtype, bytes) = (*DType::ALL.get(dtype as usize)?, bytes as usize);
        let (sink, timeout) = (Sink::Held(Vec::new()), listener.letter.timeout);
        Some(Arrival { from, tag, dtype, bytes, filled: None, sink, timeout })
    }

    /// Matches an arrival and takes its parts. Removes it, and says so, once it is delivered.
    fn serve(&mut self, group: &Group, index: usize, outcomes: &mut Outcomes) -> Result<bool> {
        let arrival = &mut self.arrivals[index];
        if matches!(arrival.sink, Sink::Held(_))
            && let Some(matched) = self.waiting.iter().position(|receive| receive.matches(arrival))
        {
            let receive = self.waiting.remove(matched);
            if let Err(error) = arrival.hand_to(group, receive) {
                outcomes.push((receive.receipt, Err(error)));
                return Ok(false);
            }
        }
        arrival.take_parts(group, &mut self.taken[arrival.from])?;
        let Sink::Receive(receive) = arrival.sink else { return Ok(false) };
        if arrival.filled != Some(arrival.bytes) {
            return Ok(false);
        }
        outcomes.push((receive.receipt, Ok(arrival.from)));
        self.arrivals.remove(index);
        Ok(true)
    }
}

impl Arrival {
    fn hand_to(&mut self, group: &Group, receive: Receive) -> Result<()> {
        let Letter { dtype, address, bytes, .. } = receive.letter;
        let differ = |field, sent: String, expected: String| {
            let sides = [
                (group.rank_of(self.from), format!("{sent} sent")),
                (group.lanes().rank(), format!("{expected} expected")),
            ];
            Err(Error::mismatch("a message", field, sides))
        };
        if dtype != self.dtype {
            return differ("dtype", self.dtype.to_string(), dtype.to_string());
        } else if bytes != self.bytes {
            return differ(
                "count",
                (self.bytes / dtype.size()).to_string(),
                (bytes / dtype.size()).to_string(),
            );
        }
        if let Sink::Held(held) = std::mem::replace(&mut self.sink, Sink::Receive(receive)) {
            // SAFETY: the letter is valid, and as long as the whole message.
            unsafe { copy_shared(held.as_ptr() as usize, address, held.len()) };
        }
        Ok(())
    }

    fn take_parts(&mut self, group: &Group, taken: &mut u64) -> Result<()> {
        while self.filled != Some(self.bytes) {
            let slot = Slot::new(group, self.from, *taken + 1, self.bytes);
            let head = group.head(slot.head);
            if !head.has(*taken + 1) {
                break;
            }
            let ([.., lent], start) = (head.read::<4>(0), self.filled.unwrap_or(0));
            let (source, bytes) = match lent {
                ENCLOSED => {
                    (group.local(slot.payload), (self.bytes - start).min(group.areas.slot_bytes))
                }
                offset => (self.borrow(group, offset as usize)?, self.bytes),
            };
            // SAFETY: the slot, or the lent buffer, holds these bytes until we credit the part.
            unsafe { self.deposit(group, start, source, bytes) }?;
            if lent != ENCLOSED {
                group.confirm(self.from, u64::MAX)?;
            }
            (self.filled, *taken) = (Some(start + bytes), *taken + 1);
            // A sender that has gone needs no credit.
            let _ = group.store(self.from, group.areas.credits + group.me() * LINE, *taken);
            group.ring([self.from]);
        }
        Ok(())
    }

    fn borrow(&self, group: &Group, offset: usize) -> Result<usize> {
        let (lanes, sender) = (group.lanes(), group.rank_of(self.from));
        lanes.address(sender, offset, self.bytes, self.timeout)?.ok_or_else(|| {
            Fault::new(format!("receive from rank {sender}"), "its heap is not mapped here")
                .on(lanes.rank())
        })
    }

    /// # Safety
    /// `source` holds `bytes`, which belong at `start` of the message, right after what is filled.
    unsafe fn deposit(
        &mut self,
        group: &Group,
        start: usize,
        source: usize,
        bytes: usize,
    ) -> Result<()> {
        let target = match &mut self.sink {
            Sink::Receive(receive) => receive.letter.address,
            Sink::Held(held) => {
                held.try_reserve_exact(self.bytes - held.len()).map_err(|error| {
                    let action = format!("set aside a message of {} bytes", self.bytes);
                    let cause = format!("{error}; receive messages in the order of their sending");
                    Fault::new(action, cause).on(group.lanes().rank())
                })?;
                held.resize(start + bytes, 0);
                held.as_mut_ptr() as usize
            }
        };
        // SAFETY: either sink has room for the part; the source is the caller's promise.
        unsafe { copy_shared(source, target + start, bytes) };
        Ok(())
    }
}
