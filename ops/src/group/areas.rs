//! How a team's scratch is laid out. It is the same on every member, and depends on their layout alone.

use super::Layout;
use super::depot::Depot;
use crate::signal::{Doorbell, Head};

pub const HEAD: usize = size_of::<Head>();
pub const WORD: usize = size_of::<u64>();
pub const LINE: usize = 64;

/// Calls that a rank remembers, a cache line each.
pub const HISTORY: usize = 64;

/// The bytes of a failure report, and of a short message.
pub const NOTICE: usize = 1024;

/// Parts of messages that can be in flight from one rank to another.
pub const SLOTS: usize = 16;

/// The broadcasts by which one of a pair may be ahead. They are fewer than its history.
pub const POSTS: usize = 32;

/// The longest of them.
pub const POST_BYTES: usize = 16 << 10;

/// Up to this length they have places of their own, which lie close enough for the CPU to fetch ahead.
pub const SHORT_POST_BYTES: usize = 2 << 10;

/// A piece and its copy stay in a core's L2 cache.
const LARGEST_PIECE: usize = 256 << 10;

/// Two ranks pass ordinary buffers of any size through their inboxes.
const PAIR_INBOX: usize = 64 << 10;

/// A round costs a link's latency, so there it moves more.
const LARGEST_LINKED_PIECE: usize = 512 << 10;

/// Offsets within the scratch. Unless its field says otherwise, an area has a part for each peer.
#[derive(Clone, Copy, Debug)]
pub struct Areas {
    pub(crate) doorbell: usize,
    /// One word, non-zero once any peer has reported a failure.
    pub(crate) alarm: usize,
    /// One word, non-zero once a peer has shrunk the team without this rank.
    pub(crate) dismissal: usize,
    /// One line: the number of the last call that this rank finished, and then its latest call.
    pub(crate) completed: usize,
    /// This rank's last calls.
    pub(crate) history: usize,
    /// The call at which a peer failed.
    pub(crate) failed_at: usize,
    pub(crate) heads: usize,
    pub(crate) message_heads: usize,
    /// How many of our message parts a peer has taken.
    pub(crate) credits: usize,
    /// In a pair: one word, for how many of our posts the peer has taken, and the heads of its own.
    pub(crate) post_credit: usize,
    pub(crate) post_heads: usize,
    /// The bytes at the start that must be zero before use.
    pub cleared: usize,
    pub(crate) short_posts: usize,
    pub(crate) long_posts: usize,
    pub(crate) notices: usize,
    /// A copy of one peer's history, fetched over a link.
    pub(crate) probe: usize,
    /// A copy of a peer's `completed` and billboard, a line each.
    pub(crate) sightings: usize,
    /// Where a link reads our heads and short messages from.
    pub(crate) outgoing_heads: usize,
    pub(crate) outgoing_message_heads: usize,
    pub(crate) outgoing_notes: usize,
    pub(crate) inboxes: usize,
    pub(crate) inbox_bytes: usize,
    pub(crate) slots: usize,
    pub(crate) slot_bytes: usize,
    /// Two areas for inputs, which take turns, and one for outputs.
    pub(crate) stages: usize,
    pub(crate) stage_bytes: usize,
    /// As long as a staging area.
    pub(crate) temporaries: usize,
    pub(crate) depot_at: usize,
    pub(crate) depot: Depot,
    largest_piece: usize,
    /// The bytes of the whole. Pages are touched only when used.
    pub total: usize,
}

impl Areas {
    /// The layout for a team that runs every operation.
    pub fn for_team(layout: &Layout) -> Self {
        let (size, depot) = (layout.size, Depot::new(layout));
        let slot_bytes = share(128 << 10, size).clamp(NOTICE, 16 << 10);
        if !layout.all_mapped {
            let piece = share(2 << 20, size).clamp(4 << 10, LARGEST_LINKED_PIECE);
            let areas = Self::new(size, piece, slot_bytes, size * piece, depot);
            return Self { largest_piece: LARGEST_LINKED_PIECE, ..areas };
        }
        let inbox_bytes =
            if size == 2 { PAIR_INBOX } else { share(256 << 10, size).clamp(512, 16 << 10) };
        let stage_bytes = size * share(2 << 20, size).clamp(4 << 10, LARGEST_PIECE / 2);
        Self::new(size, inbox_bytes, slot_bytes, stage_bytes.max(LARGEST_PIECE), depot)
    }

    /// The layout for ranks that only exchange short messages.
    pub fn for_short_messages(size: usize) -> Self {
        Self::new(size, 0, NOTICE, 0, Depot::NONE)
    }

    fn new(
        size: usize,
        inbox_bytes: usize,
        slot_bytes: usize,
        stage_bytes: usize,
        depot: Depot,
    ) -> Self {
        let (mut end, posts) = (0, if size == 2 { POSTS } else { 0 });
        let mut take = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(HEAD);
            start
        };
        Self {
            doorbell: take(size_of::<Doorbell>()),
            alarm: take(WORD),
            dismissal: take(WORD),
            completed: take(LINE),
            history: take(HISTORY * LINE),
            failed_at: take(size * WORD),
            heads: take(size * 2 * HEAD),
            message_heads: take(size * SLOTS * HEAD),
            credits: take(size * LINE),
            post_credit: take(WORD),
            post_heads: take(posts * HEAD),
            cleared: take(0),
            short_posts: take(posts * SHORT_POST_BYTES),
            long_posts: take(posts * POST_BYTES),
            notices: take(size * NOTICE),
            probe: take(HISTORY * LINE),
            sightings: take(size * 2 * LINE),
            outgoing_heads: take(size * 2 * HEAD),
            outgoing_message_heads: take(size * SLOTS * HEAD),
            outgoing_notes: take(size * SLOTS * NOTICE),
            inboxes: take(size * 2 * inbox_bytes),
            inbox_bytes,
            slots: take(size * SLOTS * slot_bytes),
            slot_bytes,
            stages: take(3 * stage_bytes),
            stage_bytes,
            temporaries: take(stage_bytes),
            depot_at: take(depot.bytes()),
            depot,
            largest_piece: LARGEST_PIECE,
            total: take(0),
        }
    }

    /// The bytes of each of `blocks` that one round stages.
    pub(crate) fn piece_bytes(&self, blocks: usize) -> usize {
        share(self.stage_bytes, blocks).min(self.largest_piece)
    }
}

/// One of `parts` equal parts of `bytes`, in whole heads.
fn share(bytes: usize, parts: usize) -> usize {
    bytes / parts / HEAD * HEAD
}
