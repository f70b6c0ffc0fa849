//! `C = gather(A) × B`, for one or more B.
//!
//! Along K, shards are used in a fixed order that starts with the rank's own, so when they arrive
//! never decides the order of a sum.

use symheap_core::{DType, Fault, Request, Result, Span};
use symheap_matmul::{Epilogue, Matrix};

use super::landing::Own;
use super::shards::{Piece, Room, Shards};
use super::{Product, Sharding, Target, copy_matrix, row_major};
use crate::device::Problem;
use crate::header::Kind;
use crate::mailbox::{Announcement, Location, Mailbox};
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
    /// The matrices are valid, have the problem's types, and fit each other and its sharding. The
    /// outputs overlap nothing. The algorithm, if named, is a fused one.
    pub unsafe fn all_gather_matmul(
        &mut self,
        problem: &Problem<'_>,
        call: &GatherMatmul<'_>,
    ) -> Result<()> {
        self.guarded(|session| {
            let algorithm = session.choose(KIND, call.sharding.algorithm, 0, false);
            let mut shards = session.shards(problem, call);
            shards.spare = session.workspace.sums(shards.spare_sums()).map_err(session.blame())?;
            // SAFETY: passed on to the caller.
            unsafe {
                let (own, announcement) = session.offer_shard(&mut shards, algorithm)?;
                session.begin_fused(problem, algorithm, announcement);
                match algorithm {
                    Algorithm::Pull => session.pull_and_multiply(&shards),
                    _ => {
                        session.open_slots(&shards)?;
                        session.put_and_multiply(&shards, Own::Whole(own))
                    }
                }?;
                for (product, sums) in shards.sums() {
                    let (shape, dtype) = ([shards.rows(), product.weights.cols], shards.output);
                    session.finish(product.epilogue(dtype), (sums, shape), (product.output, dtype));
                }
            }
            session.mailbox.end();
            Ok(())
        })
    }

    /// They have no slots yet.
    pub(super) fn shards<'a>(
        &self,
        problem: &Problem<'_>,
        call: &'a GatherMatmul<'a>,
    ) -> Shards<'a> {
        let (kind, output, me) = (problem.kind, problem.recipe.output, self.mailbox.group.me());
        Shards { call, kind, output, me, size: problem.size, slots: 0, spare: 0 }
    }

    pub(super) fn begin_fused(
        &mut self,
        problem: &Problem<'_>,
        algorithm: Algorithm,
        announcement: Announcement,
    ) {
        let signature = problem.signature(algorithm);
        self.mailbox.begin(&signature, Some(announcement), problem.sharding.timeout);
    }

    /// Takes f32 `sums` through the epilogue into `to`, which they may be.
    ///
    /// # Safety
    /// Both hold `rows × cols`, as the epilogue's lists do, and nobody else uses `to`.
    pub(super) unsafe fn finish(
        &self,
        epilogue: Epilogue,
        (sums, [rows, cols]): (Target, [usize; 2]),
        (to, dtype): (Target, DType),
    ) {
        if rows * cols > 0 && (sums.address != to.address || !epilogue.is_none()) {
            let sums = row_major(sums.address, DType::F32, rows, cols, sums.stride);
            // SAFETY: passed on to the caller.
            unsafe { epilogue.apply(self.isa, sums, to.address as *mut u8, dtype, to.stride) };
        }
    }

    pub(super) fn blame(&self) -> impl Fn(Fault) -> symheap_core::Error + use<> {
        let rank = self.mailbox.group.lanes().rank();
        move |fault| fault.on(rank)
    }

    /// Makes room for the slots. Returns the address of this rank's shard as peers get it (a dense
    /// copy, where the original will not do), and what to tell them.
    unsafe fn offer_shard(
        &mut self,
        shards: &mut Shards<'_>,
        algorithm: Algorithm,
    ) -> Result<(usize, Announcement)> {
        let (group, shard) = (&self.mailbox.group, shards.call.shard);
        let (lanes, is_pulled) = (group.lanes(), algorithm == Algorithm::Pull);
        let reads_in_place = is_pulled && group.layout().all_mapped;
        let is_in_heap = lanes.heap().offset_of(shard.data as usize).is_some();
        let needs_copy = shards.size > 1
            && ((is_pulled && !is_in_heap) || (!reads_in_place && shard.row_stride != shard.cols));
        let Room { front, own_at, bytes } =
            shards.room(algorithm, group.layout().all_mapped, needs_copy);
        let offset = self.workspace.share(lanes, bytes)?;
        shards.slots = lanes.heap().base() + offset + front;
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
        Ok((own.address, announcement))
    }

    /// # Safety
    /// Each member announces the heap offset and the stride of its shard in this round.
    pub(super) unsafe fn pull_and_multiply(&mut self, shards: &Shards<'_>) -> Result<()> {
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
