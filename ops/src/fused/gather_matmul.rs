//! `C = gather(A) × B`, for one or more B.
//!
//! Along K, shards are used in a fixed order that starts with the rank's own, so when they arrive
//! never decides the order of a sum.

use symheap_core::{Fault, Request, Result, Span};
use symheap_matmul::Matrix;

use super::landing;
use super::shards::{Piece, Shards};
use super::{Product, Sharding, Target, copy_matrix};
use crate::header::Kind;
use crate::mailbox::{Location, Mailbox};
use crate::plan::Algorithm;
use crate::session::Session;

const KIND: Kind = Kind::AllGatherMatmul;

/// One rank's arguments to an all-gather-matmul.
#[derive(Clone, Copy, Debug)]
pub struct GatherMatmul<'a> {
    /// How A is cut.
    pub sharding: Sharding<'a>,
    /// This rank's part of A, row-major.
    pub shard: Matrix,
    /// What to multiply the gathered A by.
    pub products: &'a [Product],
    /// Where to keep the gathered A.
    pub gathered: Option<Target>,
}

impl Session {
    /// Runs an all-gather-matmul to its end.
    ///
    /// # Safety
    /// The matrices are valid, of one float type, and fit each other and the sharding. The outputs
    /// overlap nothing. The algorithm, if named, is a fused one.
    pub unsafe fn all_gather_matmul(&mut self, call: &GatherMatmul<'_>) -> Result<()> {
        self.guarded(|session| {
            let algorithm = session.choose(KIND, call.sharding.algorithm, 0, false);
            let (me, size) = (session.mailbox.group.me(), session.mailbox.group.size());
            let mut shards = Shards { call, me, size, slots: 0, spare: 0 };
            shards.spare = session.workspace.sums(shards.spare_sums()).map_err(session.blame())?;
            // SAFETY: passed on to the caller.
            unsafe {
                let own = session.offer_shard(&mut shards, algorithm)?;
                match algorithm {
                    Algorithm::Pull => session.pull_and_multiply(&shards),
                    _ => session.put_and_multiply(&shards, own),
                }?;
                for (product, sums) in shards.sums() {
                    session
                        .workspace
                        .finish(sums, shards.rows(), product)
                        .map_err(session.blame())?;
                }
            }
            session.mailbox.end();
            Ok(())
        })
    }

    pub(super) fn blame(&self) -> impl Fn(Fault) -> symheap_core::Error + use<> {
        let rank = self.mailbox.group.lanes().rank();
        move |fault| fault.on(rank)
    }

    /// Makes room for the slots, and starts the call. Returns the address of this rank's shard as
    /// peers get it: a dense copy, where the original will not do.
    unsafe fn offer_shard(
        &mut self,
        shards: &mut Shards<'_>,
        algorithm: Algorithm,
    ) -> Result<usize> {
        let (group, shard) = (&self.mailbox.group, shards.call.shard);
        let (lanes, own_slot) = (group.lanes(), shards.slot(shards.me));
        let is_pulled = algorithm == Algorithm::Pull;
        let reads_in_place = is_pulled && group.layout().all_mapped;
        let is_in_heap = lanes.heap().offset_of(shard.data as usize).is_some();
        let needs_copy = shards.size > 1
            && ((is_pulled && !is_in_heap) || (!reads_in_place && shard.row_stride != shard.cols));
        let (bytes, own_at) = match reads_in_place || shards.size == 1 {
            true => (if needs_copy { own_slot.len() } else { 0 }, 0),
            false => (shards.slot(shards.size - 1).end, own_slot.start),
        };
        let tally = if is_pulled { 0 } else { landing::tally_bytes(shards.size) };
        let offset = self.workspace.share(lanes, tally + bytes)?;
        shards.slots = lanes.heap().base() + offset + tally;
        let mut own = Target { address: shard.data as usize, stride: shard.row_stride };
        if needs_copy {
            own = Target { address: shards.slots + own_at, stride: shard.cols };
            // SAFETY: the shared workspace has room for the slot.
            unsafe { copy_matrix(shard, own) };
        }
        let announcement = match is_pulled {
            true => [lanes.heap().offset_of(own.address).unwrap_or(0) as u64, own.stride as u64],
            false => [offset as u64, 0],
        };
        let sharding = &shards.call.sharding;
        let shared = [shards.rows() / sharding.batches, shards.cols()];
        let signature = sharding.signature(KIND, shard.dtype, algorithm, shared, shards.size);
        self.mailbox.begin(&signature, Some(announcement), sharding.timeout);
        Ok(own.address)
    }

    unsafe fn pull_and_multiply(&mut self, shards: &Shards<'_>) -> Result<()> {
        self.mailbox.meet_all()?;
        let peers = self.mailbox.group.peers();
        for peer in peers.clone() {
            let (slot, [offset, _]) = (shards.slot(peer), self.mailbox.announced(peer));
            if !slot.is_empty()
                && let Location::Far(_, from) =
                    self.mailbox.in_heap(peer, offset as usize, slot.len())?
            {
                let to = Span { address: shards.slots + slot.start, bytes: slot.len() };
                // SAFETY: where there are links, shards are offered dense and each has a slot.
                unsafe { self.mailbox.transfer(peer, Request::Get { from, to }) }?;
            }
            self.mailbox.request_confirmation(peer)?;
        }
        self.mailbox.drain()?;
        let members = (0..shards.size).map(|turn| (shards.me + turn) % shards.size);
        let whole = |member| pulled(shards, member, &self.mailbox);
        // Maps whatever is new, so that finding the shards again cannot fail.
        members.clone().try_for_each(|member| whole(member).map(drop))?;
        let pieces = members.filter_map(|member| whole(member).ok());
        // SAFETY: every shard is in place until we signal again.
        unsafe { shards.multiply(&mut self.workspace, pieces) }.map_err(self.blame())?;
        peers.clone().try_for_each(|peer| self.mailbox.confirm(peer))?;
        self.mailbox.meet_all()
    }
}

/// All of the shard of a member that has been heard from: where it is, or else in its slot.
fn pulled(shards: &Shards<'_>, member: usize, mailbox: &Mailbox) -> Result<Piece> {
    let mut shard = shards.in_slots(member, shards.slots);
    if member == shards.me {
        shard = shards.call.shard;
    } else if shard.rows * shard.cols > 0 {
        let [offset, stride] = mailbox.announced(member).map(|word| word as usize);
        let bytes = ((shard.rows - 1) * stride + shard.cols) * shard.dtype.size();
        if let Location::Near(address) = mailbox.in_heap(member, offset, bytes)? {
            shard = Matrix { data: address as *const u8, row_stride: stride, ..shard };
        }
    }
    Ok(Piece { member, shard, rows: 0..shard.rows })
}
