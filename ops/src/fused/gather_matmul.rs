//! `C = gather(A) × B`, for one or more B.
//!
//! Shards are used in a fixed order that starts with the rank's own, so when they arrive never
//! decides the order of a sum.

use std::ops::Range;

use symheap_core::{DType, Fault, Request, Result, Span};
use symheap_matmul::{Matrix, Mode};

use super::{Axis, Product, Sharding, Target, copy_matrix, row_major, rows_of};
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

/// Where a call's shards are.
struct Shards<'a> {
    call: &'a GatherMatmul<'a>,
    me: usize,
    size: usize,
    /// Whether mapped peers' shards are read where they announced them.
    is_pulled: bool,
    /// The address of the local slots, which hold a dense copy of any other shard.
    slots: usize,
}

impl Shards<'_> {
    /// The rows of the gathered A.
    fn rows(&self) -> usize {
        let Sharding { axis, total, batches, .. } = self.call.sharding;
        if axis == Axis::Rows { batches * total } else { self.call.shard.rows }
    }

    /// The columns of the gathered A.
    fn cols(&self) -> usize {
        if self.call.sharding.axis == Axis::Rows {
            self.call.shard.cols
        } else {
            self.call.sharding.total
        }
    }

    fn range(&self, member: usize) -> Range<usize> {
        self.call.sharding.shard(member, self.size)
    }

    /// The bytes of a member's slot, counted from the first slot.
    fn slot(&self, member: usize) -> Range<usize> {
        let across = match self.call.sharding.axis {
            Axis::Rows => self.call.sharding.batches * self.cols(),
            Axis::K => self.rows(),
        };
        let (range, unit) = (self.range(member), across * self.call.shard.dtype.size());
        range.start * unit..range.end * unit
    }

    fn dense(&self, member: usize, address: usize) -> Matrix {
        let (rows, cols) = match self.call.sharding.axis {
            Axis::Rows => (self.call.sharding.batches * self.range(member).len(), self.cols()),
            Axis::K => (self.rows(), self.range(member).len()),
        };
        row_major(address, self.call.shard.dtype, rows, cols, cols)
    }

    /// The shard of a member that has been heard from.
    fn of(&self, member: usize, mailbox: &Mailbox) -> Result<Matrix> {
        let in_slot = self.dense(member, self.slots + self.slot(member).start);
        if member == self.me {
            return Ok(self.call.shard);
        } else if !self.is_pulled || in_slot.rows * in_slot.cols == 0 {
            return Ok(in_slot);
        }
        let [offset, stride] = mailbox.announced(member).map(|word| word as usize);
        let bytes = ((in_slot.rows - 1) * stride + in_slot.cols) * in_slot.dtype.size();
        Ok(match mailbox.in_heap(member, offset, bytes)? {
            Location::Near(address) => {
                Matrix { data: address as *const u8, row_stride: stride, ..in_slot }
            }
            Location::Far(..) => in_slot,
        })
    }

    /// Pairs each batch of a member's shard with the same rows of a gathered matrix.
    fn batches(
        &self,
        member: usize,
        shard: Matrix,
    ) -> impl Iterator<Item = (Matrix, usize)> + use<> {
        let (Sharding { total, batches, .. }, rows) = (self.call.sharding, self.range(member));
        (0..batches).map(move |batch| {
            (
                rows_of(shard, batch * rows.len()..(batch + 1) * rows.len()),
                batch * total + rows.start,
            )
        })
    }

    /// Each product, and where its f32 sums go: into the output itself, or one after another at `spare`.
    fn sums(&self, mut spare: usize) -> impl Iterator<Item = (&Product, Target)> {
        self.call.products.iter().map(move |product| {
            let own = Target { address: spare, stride: product.weights.cols };
            spare += self.rows() * own.stride * DType::F32.size();
            (product, if product.weights.dtype == DType::F32 { product.output } else { own })
        })
    }

    fn spare_sums(&self) -> usize {
        let narrow =
            self.call.products.iter().filter(|product| product.weights.dtype != DType::F32);
        narrow.map(|product| self.rows() * product.weights.cols).sum()
    }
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
            let mut shards =
                Shards { call, me, size, is_pulled: algorithm == Algorithm::Pull, slots: 0 };
            let spare = session.workspace.sums(shards.spare_sums()).map_err(session.blame())?;
            // SAFETY: passed on to the caller.
            unsafe {
                let own = session.offer_shard(&mut shards, algorithm)?;
                if shards.is_pulled {
                    session.pull_and_multiply(&shards, spare)?;
                } else {
                    session.put_and_multiply(&shards, own, spare)?;
                }
                for (product, sums) in shards.sums(spare) {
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

    /// Makes room for the slots, starts the call and meets every peer. Returns the address of this
    /// rank's shard as peers get it: a dense copy, where the original will not do.
    unsafe fn offer_shard(
        &mut self,
        shards: &mut Shards<'_>,
        algorithm: Algorithm,
    ) -> Result<usize> {
        let (group, shard) = (&self.mailbox.group, shards.call.shard);
        let (lanes, own_slot) = (group.lanes(), shards.slot(shards.me));
        let reads_in_place = shards.is_pulled && group.layout().all_mapped;
        let is_in_heap = lanes.heap().offset_of(shard.data as usize).is_some();
        let needs_copy = shards.size > 1
            && ((shards.is_pulled && !is_in_heap)
                || (!reads_in_place && shard.row_stride != shard.cols));
        let (bytes, own_at) = match reads_in_place || shards.size == 1 {
            true => (if needs_copy { own_slot.len() } else { 0 }, 0),
            false => (shards.slot(shards.size - 1).end, own_slot.start),
        };
        let slots = self.workspace.share(lanes, bytes)?;
        shards.slots = lanes.heap().base() + slots;
        let mut own = Target { address: shard.data as usize, stride: shard.row_stride };
        if needs_copy {
            own = Target { address: shards.slots + own_at, stride: shard.cols };
            // SAFETY: the shared workspace has room for the slot.
            unsafe { copy_matrix(shard, own) };
        }
        let announcement = match shards.is_pulled {
            true => [lanes.heap().offset_of(own.address).unwrap_or(0) as u64, own.stride as u64],
            false => [slots as u64, 0],
        };
        let sharding = &shards.call.sharding;
        let shared = [shards.rows() / sharding.batches, shards.cols()];
        let signature = sharding.signature(KIND, shard.dtype, algorithm, shared, shards.size);
        self.mailbox.begin(&signature, Some(announcement), sharding.timeout);
        self.mailbox.meet_all().map(|()| own.address)
    }

    unsafe fn pull_and_multiply(&mut self, shards: &Shards<'_>, spare: usize) -> Result<()> {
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
        // SAFETY: every shard is in place until we signal again.
        unsafe { self.multiply_shards(shards, 0..shards.size, spare) }?;
        peers.clone().try_for_each(|peer| self.mailbox.confirm(peer))?;
        self.mailbox.meet_all()
    }

    unsafe fn put_and_multiply(
        &mut self,
        shards: &Shards<'_>,
        own: usize,
        spare: usize,
    ) -> Result<()> {
        let slot = shards.slot(shards.me);
        // The rank before us needs our shard first.
        for peer in self.mailbox.group.peers().rev() {
            let offset = self.mailbox.announced(peer)[0] as usize + slot.start;
            // SAFETY: the peer announced its slots for this call, and the shard outlives `drain`.
            unsafe { self.mailbox.put(Span { address: own, bytes: slot.len() }, peer, offset) }?;
            self.mailbox.signal(peer)?;
        }
        let member = |turn| (shards.me + turn) % shards.size;
        let mut done = 0;
        while done < shards.size {
            if done > 0 {
                self.mailbox.wait(member(done))?;
            }
            // Shards that have landed together share one pass over the weights.
            let mut landed = done + 1;
            while landed < shards.size && self.mailbox.try_receive(member(landed))? {
                landed += 1;
            }
            // SAFETY: these shards have landed, and nobody writes their slots during this call.
            unsafe { self.multiply_shards(shards, done..landed, spare) }?;
            done = landed;
        }
        self.mailbox.drain()
    }

    /// Uses the shards of the ranks that come `turns` after this one.
    unsafe fn multiply_shards(
        &mut self,
        shards: &Shards<'_>,
        turns: Range<usize>,
        spare: usize,
    ) -> Result<()> {
        let blame = self.blame();
        let Self { mailbox, workspace, .. } = self;
        let members = turns.map(|turn| (shards.me + turn) % shards.size);
        // Maps whatever is new, so that finding the shards again cannot fail.
        members.clone().try_for_each(|member| shards.of(member, mailbox).map(drop))?;
        let found = members.filter_map(|member| Some((member, shards.of(member, mailbox).ok()?)));
        let (by_rows, size) =
            (shards.call.sharding.axis == Axis::Rows, shards.call.shard.dtype.size());
        let batches = || found.clone().flat_map(|(member, shard)| shards.batches(member, shard));
        // SAFETY: each shard's rows or columns lie within the caller's valid matrices.
        unsafe {
            for (product, sums) in shards.sums(spare) {
                if by_rows {
                    let parts = batches().map(|(a, row)| (a, sums.at(row, 0, DType::F32.size())));
                    workspace.multiply(parts, product.weights, Mode::Overwrite).map_err(&blame)?;
                    continue;
                }
                for (member, shard) in found.clone() {
                    let mode = if member == shards.me { Mode::Overwrite } else { Mode::Accumulate };
                    let weights = rows_of(product.weights, shards.range(member));
                    workspace
                        .multiply([(shard, sums)].into_iter(), weights, mode)
                        .map_err(&blame)?;
                }
            }
            match shards.call.gathered {
                Some(gathered) if by_rows => {
                    batches().for_each(|(a, row)| copy_matrix(a, gathered.at(row, 0, size)));
                }
                Some(gathered) => found.for_each(|(member, shard)| {
                    copy_matrix(shard, gathered.at(0, shards.range(member).start, size));
                }),
                None => {}
            }
        }
        Ok(())
    }
}
