//! The pull and staged algorithms, whose one kernel both communicates and multiplies.

use symheap_core::Result;

use super::has_link_per_peer;
use super::parameters::{Job, MOST_BANDS, MOST_PRODUCTS, Matrix};
use super::queued::{Queued, STRIP_BYTES};
use crate::device::argument;
use crate::device::session::KernelCall;

/// One block in so many fetches before it multiplies. The others help only if they would idle.
const BLOCKS_PER_FETCHER: usize = 6;

impl Queued<'_> {
    /// # Safety
    /// The call's memory is valid until it has run.
    pub unsafe fn gather_in_kernel(&self, call: &KernelCall) -> Result<()> {
        let Self { team, problem, kernels, .. } = *self;
        let (tile, element, is_staged) = (kernels.tile, problem.dtype.size(), self.is_staged());
        let band_rows = problem.rows.div_ceil(tile.rows * MOST_BANDS).max(1) * tile.rows;
        let bytes = problem.rows * self.depth * element;
        let (strip_bytes, strip_rows) = self.strips(self.depth, element);
        let mut job = Job {
            strip_rows: strip_rows.min(band_rows) as u32,
            band_rows: band_rows as u32,
            ..self.job()
        };
        if problem.size > 1 {
            (job.offer, job.announcement) = self.offer(is_staged);
        }
        // Along K, a tile needs its rows from every peer.
        if is_staged && job.near > 1 && (!problem.is_by_rows() || has_link_per_peer(team.gpu())) {
            let longest = (0..problem.size).map(|member| problem.owned(member).0).max();
            job.rounds = (longest.unwrap_or(0) as u32).div_ceil(job.strip_rows);
        }
        if self.has_far() {
            job.link.sends = job.link.strips(problem.owned(self.me()).0);
            job.link.end_round = job.link.rounds;
        }
        let fetches = is_staged || self.has_far();
        let copies = fetches || job.offer.address != 0 || self.gathered.is_some();
        let strips = if copies { bytes.div_ceil(strip_bytes) } else { 0 };
        let runs = problem.runs_of_rows(is_staged, self.me());
        let tile_rows: usize = runs.map(|rows| rows.div_ceil(tile.rows)).sum();
        let launches = self.products.len().div_ceil(MOST_PRODUCTS).max(1);
        for index in 0..launches {
            let products = self.products.chunks(MOST_PRODUCTS).nth(index).unwrap_or_default();
            job.set_products(products, tile.cols);
            if index + 1 == launches {
                (job.is_last, job.gathered) = (1, self.gathered.unwrap_or_default());
            }
            let grid = kernels.persistent_grid(strips.max(tile_rows * job.tile_cols as usize));
            if fetches {
                job.fetchers = grid.blocks.div_ceil(BLOCKS_PER_FETCHER).min(self.blocks) as u32;
            }
            let arguments = [argument(call), argument(&job)];
            // SAFETY: these are the kernel's parameters; the memory is the caller's promise.
            unsafe { team.gpu().launch(kernels.op(), grid, &arguments, self.stream) }
                .map_err(team.blame())?;
        }
        Ok(())
    }

    /// Where to copy this rank's shard, if anywhere, and what tells the peers where to read it.
    fn offer(&self, is_staged: bool) -> (Matrix, [u64; 2]) {
        let (problem, me) = (self.problem, self.me());
        let ((rows, cols), start) = (problem.owned(me), problem.shard(me).start);
        let element = problem.dtype.size();
        let in_place = || match rows * cols * (self.workspace.order.near - 1) {
            0 => Some(0),
            _ => self
                .team
                .announce(self.input.address, (rows - 1) * self.input.pitch + cols * element),
        };
        let copy = if !is_staged && let Some(place) = in_place() {
            return (Matrix::default(), [place, self.input.pitch as u64]);
        } else if !is_staged && !self.has_far() {
            Matrix { pitch: problem.pitch(cols), ..self.buffer(me) }
        } else if problem.is_by_rows() {
            self.buffer(me).from(problem.sharding.batches * start, 0)
        } else {
            self.buffer(me).from(0, start * element)
        };
        (copy, [self.workspace.announce(copy.address), copy.pitch as u64])
    }

    /// For the ops that multiply first.
    ///
    /// # Safety
    /// The call's memory is valid until it has run.
    pub unsafe fn multiply_in_kernel(&self, call: &KernelCall) -> Result<()> {
        let (Self { team, problem, kernels, .. }, job) = (*self, self.product_job());
        let rows: usize = problem.runs_of_rows(self.is_staged(), self.me()).sum();
        let tiles = rows.div_ceil(kernels.tile.rows) * job.tile_cols as usize;
        let summed = (job.starts[self.me() + 1] - job.starts[self.me()]) * job.batches;
        let partials =
            if problem.has_partials() { summed as usize * job.partials.pitch } else { 0 };
        let pieces = problem.size * partials / STRIP_BYTES.1;
        let grid = kernels.persistent_grid(tiles.max(pieces).max(self.deliveries()));
        let arguments = [argument(call), argument(&job)];
        // SAFETY: these are the kernel's parameters; the memory is the caller's promise.
        unsafe { team.gpu().launch(kernels.op(), grid, &arguments, self.stream) }
            .map_err(team.blame())
    }
}
