//! Each rank gets its rows of the sum of every rank's `A × B`.
//!
//! Partial products stay in f32, are summed as the fixed tree, and are rounded once.

use std::ops::Range;

use symheap_core::{DType, Op, Request, Result, Span};
use symheap_matmul::{Matrix, Mode};
use symheap_simd::{Form, Reducer, Store};

use super::{
    MOST_PIECES, Product, Sharding, Target, batches, is_far, leave_link_running, pieces, rows_of,
};
use crate::header::Kind;
use crate::mailbox::Location;
use crate::plan::Algorithm;
use crate::session::Session;

const KIND: Kind = Kind::MatmulReduceScatter;
const SUM: usize = DType::F32.size();

/// One rank's arguments to a matmul-reduce-scatter.
#[derive(Clone, Copy, Debug)]
pub struct ScatterMatmul<'a> {
    /// How the rows of the sum are shared out.
    pub sharding: Sharding<'a>,
    /// This rank's A, row-major, with all the rows.
    pub input: Matrix,
    /// This rank's B, and its rows of C. The bias is added once, after the sum.
    pub product: Product,
}

/// The shared workspace: this rank's partial rows for each member in turn, and then, unless they
/// can be read in place, a slot for each member's partial rows for this rank.
struct Partials<'a> {
    call: &'a ScatterMatmul<'a>,
    me: usize,
    size: usize,
    address: usize,
}

impl Partials<'_> {
    fn cols(&self) -> usize {
        self.call.product.weights.cols
    }

    fn rows_for(&self, member: usize) -> Range<usize> {
        self.call.sharding.shard(member, self.size)
    }

    /// The bytes of the partial rows that are meant for `member`.
    fn block(&self, member: usize) -> Range<usize> {
        let (rows, unit) = (self.rows_for(member), self.call.sharding.batches * self.cols() * SUM);
        rows.start * unit..rows.end * unit
    }

    /// Where the slot for what `sender` gives `owner` starts, in the owner's workspace.
    fn slot(&self, owner: usize, sender: usize) -> usize {
        self.block(self.size - 1).end + sender * self.block(owner).len()
    }

    /// The rows of that block.
    fn all_for(&self, member: usize) -> Range<usize> {
        0..self.call.sharding.batches * self.rows_for(member).len()
    }

    /// Pairs each batch's part of those `rows` of a member's block with the rows of A that make it.
    fn parts(&self, member: usize, rows: Range<usize>) -> impl Iterator<Item = (Matrix, Target)> {
        let (own, total) = (self.rows_for(member), self.call.sharding.total);
        let block =
            Target { address: self.address + self.block(member).start, stride: self.cols() };
        batches(rows, own.len()).map(move |(batch, rows)| {
            let first = rows.start + batch * (total - own.len()) + own.start;
            (rows_of(self.call.input, first..first + rows.len()), block.at(rows.start, 0, SUM))
        })
    }
}

impl Session {
    /// Runs a matmul-reduce-scatter to its end.
    ///
    /// # Safety
    /// As for [`Self::all_gather_matmul`].
    pub unsafe fn matmul_reduce_scatter(&mut self, call: &ScatterMatmul<'_>) -> Result<()> {
        self.guarded(|session| {
            let (sharding, dtype) = (&call.sharding, call.input.dtype);
            let algorithm = session.choose(KIND, sharding.algorithm, 0, false);
            let group = &session.mailbox.group;
            let (me, size) = (group.me(), group.size());
            let mut partials = Partials { call, me, size, address: 0 };
            let reads_in_place = algorithm == Algorithm::Pull && group.layout().all_mapped;
            let bytes = partials.slot(me, if reads_in_place { 0 } else { size });
            let offset = session.workspace.share(group.lanes(), bytes)?;
            partials.address = group.lanes().heap().base() + offset;

            let signature =
                sharding.signature(KIND, dtype, algorithm, [sharding.total, partials.cols()], size);
            session.mailbox.begin(&signature, Some([offset as u64, 0]), sharding.timeout);
            // SAFETY: passed on to the caller.
            unsafe {
                match algorithm {
                    Algorithm::Pull => session.multiply_and_pull(&partials),
                    _ => session.multiply_and_put(&partials),
                }
            }?;
            session.mailbox.end();
            Ok(())
        })
    }

    /// A rank that fails keeps its workspace as it is, so what was read there needs no confirming.
    unsafe fn multiply_and_pull(&mut self, partials: &Partials<'_>) -> Result<()> {
        let (me, block) = (partials.me, partials.block(partials.me));
        let parts = (0..partials.size).flat_map(|it| partials.parts(it, partials.all_for(it)));
        // SAFETY: the parts lie within the caller's A and our workspace.
        unsafe { self.workspace.multiply(parts, partials.call.product.weights, Mode::Overwrite) }
            .map_err(self.blame())?;
        self.mailbox.meet_all()?;
        self.buffers.operands.clear();
        for member in 0..partials.size {
            let offset = self.mailbox.announced(member)[0] as usize + block.start;
            let slot =
                Span { address: partials.address + partials.slot(me, member), bytes: block.len() };
            let address = if member == me || block.is_empty() {
                partials.address + block.start
            } else {
                match self.mailbox.in_heap(member, offset, block.len())? {
                    Location::Near(address) => address,
                    Location::Far(_, from) => {
                        // SAFETY: where there are links, each member has a slot.
                        unsafe { self.mailbox.transfer(member, Request::Get { from, to: slot }) }?;
                        slot.address
                    }
                }
            };
            self.buffers.operands.push(address as *const u8);
        }
        self.mailbox.drain()?;
        // SAFETY: every partial is in place until we signal again.
        unsafe { self.sum_partials(partials) }?;
        self.mailbox.meet_all()
    }

    /// Peers' rows are multiplied first, and travel while the rest are. The far ones' lead, a piece
    /// for each at a time, so that all links are soon busy.
    unsafe fn multiply_and_put(&mut self, partials: &Partials<'_>) -> Result<()> {
        let (me, peers, group) =
            (partials.me, self.mailbox.group.peers(), self.mailbox.group.clone());
        peers.clone().try_for_each(|peer| self.mailbox.signal(peer))?;
        for index in 0..MOST_PIECES {
            let piece = |member| Some((member, pieces(partials.all_for(member).end).nth(index)?));
            let far = peers.clone().filter(|&peer| is_far(&group, peer));
            // SAFETY: passed on to the caller.
            unsafe { self.multiply_for(partials, far.filter_map(piece)) }?;
        }
        for member in peers.clone().filter(|&peer| !is_far(&group, peer)).chain([me]) {
            // SAFETY: passed on to the caller.
            unsafe {
                self.multiply_for(partials, [(member, partials.all_for(member))].into_iter())
            }?;
        }
        peers.clone().try_for_each(|peer| self.mailbox.wait(peer))?;
        self.buffers.operands.clear();
        self.buffers.operands.extend((0..partials.size).map(|member| {
            let at =
                if member == me { partials.block(me).start } else { partials.slot(me, member) };
            (partials.address + at) as *const u8
        }));
        // SAFETY: every partial has landed.
        unsafe { self.sum_partials(partials) }?;
        self.mailbox.drain()
    }

    /// Multiplies some rows of some members' blocks in one pass, and puts them. Each block goes in
    /// the order of its rows, and a signal follows the last.
    unsafe fn multiply_for(
        &mut self,
        partials: &Partials<'_>,
        pieces: impl Iterator<Item = (usize, Range<usize>)> + Clone,
    ) -> Result<()> {
        if pieces.clone().next().is_none() {
            return Ok(());
        }
        self.mailbox.ring();
        leave_link_running(&self.mailbox.group, partials.block(partials.size - 1).end);
        let parts = pieces.clone().flat_map(|(member, rows)| partials.parts(member, rows));
        // SAFETY: the parts lie within the caller's A and our workspace.
        unsafe { self.workspace.multiply(parts, partials.call.product.weights, Mode::Overwrite) }
            .map_err(self.blame())?;
        for (member, rows) in pieces.filter(|&(member, _)| member != partials.me) {
            if rows.start == 0 {
                self.mailbox.wait(member)?;
            }
            let [start, bytes] = [rows.start, rows.len()].map(|it| it * partials.cols() * SUM);
            let from =
                Span { address: partials.address + partials.block(member).start + start, bytes };
            let slot =
                self.mailbox.announced(member)[0] as usize + partials.slot(member, partials.me);
            // SAFETY: the member announced its slots for this call, and ours outlive `drain`.
            unsafe { self.mailbox.put(from, member, slot + start) }?;
            if rows.end == partials.all_for(member).end {
                self.mailbox.signal(member)?;
            }
        }
        Ok(())
    }

    /// Sums the listed operands into this rank's rows of the output.
    unsafe fn sum_partials(&mut self, partials: &Partials<'_>) -> Result<()> {
        let (product, cols) = (&partials.call.product, partials.cols());
        let dtype = product.weights.dtype;
        let rows = partials.call.sharding.batches * partials.rows_for(partials.me).len();
        let Some(reducer) = Reducer::new(self.isa, dtype, Op::Sum, partials.size) else {
            return Ok(());
        };
        let operands = &mut self.buffers.operands;
        // SAFETY: each operand has `rows` dense rows, and only we use our own.
        unsafe {
            if product.bias.is_some() {
                let own = Target { address: operands[partials.me] as usize, stride: cols };
                reducer.reduce(
                    operands,
                    Form::Partial,
                    own.address as _,
                    Form::Partial,
                    rows * cols,
                    Store::Cached,
                );
                return self.workspace.finish(own, rows, product).map_err(self.blame());
            }
            let (runs, run) =
                if product.output.stride == cols { (1, rows * cols) } else { (rows, cols) };
            for row in 0..runs {
                let out = product.output.at(row, 0, dtype.size()).address;
                reducer.reduce(
                    operands,
                    Form::Partial,
                    out as _,
                    Form::Element,
                    run,
                    Store::Cached,
                );
                operands.iter_mut().for_each(|operand| *operand = operand.wrapping_add(run * SUM));
            }
        }
        Ok(())
    }
}
