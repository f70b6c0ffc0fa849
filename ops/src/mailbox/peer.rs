//! The heads and inboxes through which one peer is heard, and if it is near, spoken to.

use symheap_core::{Cpu, copy_shared};

use super::Announcement;
use crate::group::{Group, HEAD, LINE, WORD};
use crate::header::{HEADER_WORDS, Header};
use crate::signal::{Channel, HEAD_WORDS, Head, Turn, slot};

/// Small payloads travel in the head, after the count and the header.
pub const INLINE_AT: usize = (1 + HEADER_WORDS) * WORD;
pub const INLINE_BYTES: usize = (HEAD_WORDS - HEADER_WORDS) * WORD;

pub struct Peer {
    pub channel: Channel,
    /// What it announced in this round.
    pub announced: Announcement,
    pub is_near: bool,
    /// The addresses of what it writes for us, by side. If it is near, what we write for it on one
    /// side is at those of the other.
    heads: [usize; 2],
    inboxes: [usize; 2],
}

impl Peer {
    /// It must not outlive the group.
    pub fn new(group: &Group, member: usize, count: u64) -> Self {
        let (areas, me) = (&group.areas, group.me());
        let is_near = !group.layout().spread.is_far(me, member);
        let addresses = |area, bytes| {
            [0, 1].map(|side| {
                let (owner, index) = slot((member, me), side, is_near);
                group.mapped(owner, area + index * bytes).expect("near members are mapped")
            })
        };
        Self {
            channel: Channel::new(count, me, member),
            announced: [0; 2],
            is_near,
            heads: addresses(areas.heads, HEAD),
            inboxes: addresses(areas.inboxes, areas.inbox_bytes),
        }
    }

    #[inline(always)]
    fn head(&self, side: usize) -> &Head {
        // SAFETY: it is a head of the group's scratch.
        unsafe { &*(self.heads[side & 1] as *const Head) }
    }

    #[inline(always)]
    pub fn inbox(&self, side: usize, is_inline: bool) -> usize {
        if is_inline { self.heads[side & 1] + INLINE_AT } else { self.inboxes[side & 1] }
    }

    /// Gives a near peer its next signal.
    #[inline(always)]
    pub fn signal(&mut self, round: u64, header: &Header, announcement: Option<Announcement>) {
        let turn = self.channel.send(round);
        let (head, [a, b, c, d]) = (self.head(turn.side ^ 1), header.0);
        match announcement {
            _ if !turn.is_first => head.post(turn.count, &[]),
            Some([e, f]) => head.post(turn.count, &[a, b, c, d, e, f]),
            None => head.post(turn.count, &[a, b, c, d]),
        }
    }

    /// # Safety
    /// As for `Mailbox::send_block`.
    #[inline(always)]
    pub unsafe fn send_block(
        &mut self,
        (round, header): (u64, &Header),
        from: Option<usize>,
        bytes: usize,
    ) {
        let turn = self.channel.send(round);
        if let Some(from) = from {
            // SAFETY: the inbox is ours to write in this round; the rest is the caller's promise.
            unsafe { copy_small(from, self.inbox(turn.side ^ 1, bytes <= INLINE_BYTES), bytes) };
        }
        self.head(turn.side ^ 1).post(turn.count, &header.0);
    }

    #[inline(always)]
    pub fn has_come(&self, turn: Turn, ours: &Header) -> bool {
        let head = self.head(turn.side);
        // If it is of another call, we have disagreed, which a long wait will find in the histories.
        head.has_turn(turn) && (!turn.is_first || head.read(0) == [ours.sequence()])
    }

    /// Takes a signal that has come, or gives its header if that is not like ours.
    #[inline(always)]
    pub fn take(&mut self, turn: Turn, ours: &Header) -> Result<(), Header> {
        if turn.is_first {
            let head = self.head(turn.side);
            let theirs = Header(head.read(0));
            if theirs.differs_from(ours) {
                return Err(theirs);
            }
            self.announced = head.read(HEADER_WORDS);
        }
        self.channel.accept();
        Ok(())
    }
}

/// Writes to each cache line of an inbox that has been read, and that this rank will not fill in turn.
///
/// The peer then takes the lines from one owner. On AMD's cores that is several times as fast as
/// making the lines its own while both have a copy. On Intel's it only costs, so it is left out.
///
/// # Safety
/// The bytes are this round's inbox from a near peer, or a post that is yet to be acknowledged.
#[inline]
pub unsafe fn hand_back(inbox: usize, bytes: usize) {
    if bytes < LINE || !Cpu::this().is_amd {
        return;
    }
    for line in (inbox.next_multiple_of(LINE)..inbox + bytes).step_by(LINE) {
        // SAFETY: the peer writes there again only after it has heard from us.
        unsafe { (line as *mut u8).write_volatile(0) };
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], but with no bytes the addresses may be null.
#[inline(always)]
pub unsafe fn copy_small(from: usize, to: usize, bytes: usize) {
    let (source, target) = (from as *const u8, to as *mut u8);
    // SAFETY: passed on to the caller. A scalar or two is not worth a call.
    unsafe {
        match bytes {
            0 => {}
            4 => source.copy_to_nonoverlapping(target, 4),
            8 => source.copy_to_nonoverlapping(target, 8),
            _ => copy_shared(from, to, bytes),
        }
    }
}
