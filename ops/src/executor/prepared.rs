//! All that follows from a call's arguments but for its addresses, kept for the calls like it.

use std::time::Duration;

use symheap_simd::{Isa, Reducer};

use super::Call;
use crate::group::POST_BYTES;
use crate::header::{Header, Signature};
use crate::plan::{Algorithm, Pattern, Task};

/// Beyond this, reading a plan costs little beside its signals.
pub const MOST_STRAIGHT_RANKS: usize = u8::BITS as usize;

/// A training step has a few dozen different calls.
const KEPT: usize = 64;

/// What differs between calls that are alike.
#[derive(Clone, Copy)]
pub struct Operands {
    /// The input's address.
    pub input: usize,
    /// The output's address.
    pub output: usize,
    /// Whether peers may write the output, if it is in the heap.
    pub lends_output: bool,
    /// The limit of each wait.
    pub timeout: Duration,
}

/// The code that runs a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Eager,
    Pair,
    Post,
    Plan,
}

/// A call whose blocks are all equal.
#[derive(Clone, Copy)]
pub struct Prepared {
    pub way: Way,
    pub signature: Signature,
    /// Without its number.
    pub header: Header,
    pub operation: &'static str,
    pub task: Task,
    pub isa: Isa,
    pub has_input: bool,
    pub has_output: bool,
    /// Of a block.
    pub bytes: usize,
    pub count: usize,
    /// The distances between blocks: zero if one serves all ranks.
    pub input_stride: usize,
    pub output_stride: usize,
    /// `None` unless this rank may have something to reduce.
    pub reducer: Option<Reducer>,
    pub copies_own: bool,
    /// In straight code, a bit for each peer that this rank signals, that it feeds, and that feeds it.
    pub partners: u8,
    pub fed: u8,
    pub feeding: u8,
}

impl Prepared {
    /// `straight` is the bytes of an inbox, if the team may run straight code.
    pub fn new(
        call: &Call<'_>,
        (task, signature): (Task, Signature),
        (me, isa): (u32, Isa),
        straight: Option<usize>,
    ) -> Self {
        let (pattern, (count, ..)) = (task.pattern, call.counts.as_announced());
        let bytes = count * call.dtype.size();
        let is_posted = task.size == 2 && pattern == Pattern::Broadcast && bytes <= POST_BYTES;
        let way = match (signature.algorithm, straight) {
            (Algorithm::Eager, Some(_)) if is_posted => Way::Post,
            (Algorithm::Eager, Some(inbox)) if bytes <= inbox => Way::Eager,
            (Algorithm::Direct, Some(_)) if task.size == 2 && bytes > 0 => Way::Pair,
            _ => Way::Plan,
        };
        let peers = |is_listed: &dyn Fn(u32) -> bool| {
            let peers = (0..if way == Way::Plan { 0 } else { task.size }).filter(|&it| it != me);
            peers.filter(|&peer| is_listed(peer)).map(|peer| 1 << peer).sum()
        };
        let reduces = pattern.reduces() && (task.has_output(me) || way == Way::Pair) && bytes > 0;
        Self {
            way,
            signature,
            header: Header::new(0, &signature),
            operation: call.kind.name(),
            task,
            isa,
            has_input: task.has_input(me),
            has_output: task.has_output(me),
            bytes,
            count,
            input_stride: if pattern.splits_input() { bytes } else { 0 },
            output_stride: if pattern.splits_output() { bytes } else { 0 },
            reducer: Reducer::new(isa, call.dtype, call.op, task.size as usize).filter(|_| reduces),
            copies_own: !pattern.reduces() && task.feeds(me, me),
            partners: peers(&|peer| task.pairs(me, peer)),
            fed: peers(&|peer| task.feeds(me, peer)),
            feeding: peers(&|peer| task.feeds(peer, me)),
        }
    }

    /// The address of the input's block for `member`.
    #[inline]
    pub fn input_for(&self, member: usize, operands: &Operands) -> usize {
        operands.input.wrapping_add(member * self.input_stride)
    }

    /// The address of the output's block from `member`.
    #[inline]
    pub fn output_from(&self, member: usize, operands: &Operands) -> usize {
        operands.output.wrapping_add(member * self.output_stride)
    }
}

/// Stands for all that made a call valid: a call with the same likeness is valid too, and is the same
/// but for its [`Operands`].
pub type Likeness = [u64; 4];

/// A team's recent calls.
#[derive(Default)]
pub struct Recent(Vec<Option<(Likeness, Prepared)>>);

impl Recent {
    #[inline]
    fn index([call, input_len, output_len, _]: &Likeness) -> usize {
        let mixed = call ^ input_len.wrapping_add(output_len << 1).rotate_left(32);
        (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - KEPT.ilog2())) as usize
    }

    #[inline]
    pub fn find(&self, likeness: &Likeness) -> Option<&Prepared> {
        let (known, prepared) = self.0.get(Self::index(likeness))?.as_ref()?;
        // Word by word: wider loads would stall on the stores that made it.
        let ([a, b, c, d], [e, f, g, h]) = (*known, *likeness);
        (a == e && b == f && c == g && d == h).then_some(prepared)
    }

    pub fn keep(&mut self, likeness: Likeness, prepared: Prepared) {
        self.0.resize(KEPT, None);
        self.0[Self::index(&likeness)] = Some((likeness, prepared));
    }
}
