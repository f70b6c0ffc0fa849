//! A fused call that is ready to be queued.

use bytemuck::Zeroable;
use symheap_gpu::Stream;

use super::Problem;
use super::far::as_bytes;
use super::kernels::Kernels;
use super::parameters::{Job, LinkJob, MOST_PRODUCTS, Matrix, Product};
use super::workspace::Workspace;
use crate::device::DeviceTeam;

/// Tiles are taken down this many rows and then across, so that those in flight share A and B in
/// L2. Over a link a group is ready, or done, only as a whole, so there should be a few.
const GROUP_ROWS: usize = 8;
const GROUPS_OVER_LINKS: usize = 4;

/// All of its matrices are in memory that the GPU reaches.
#[derive(Clone, Copy)]
pub struct Queued<'a> {
    pub team: &'a DeviceTeam,
    pub problem: &'a Problem<'a>,
    pub kernels: &'a Kernels,
    pub workspace: &'a Workspace,
    pub stream: Stream,
    pub is_capturing: bool,
    /// The most blocks to set aside for communication.
    pub blocks: usize,
    pub input: Matrix,
    /// The rows of the weights.
    pub depth: usize,
    pub products: &'a [Product],
    pub gathered: Option<Matrix>,
}

impl Queued<'_> {
    pub fn me(&self) -> usize {
        self.team.group.me()
    }

    pub fn has_far(&self) -> bool {
        self.workspace.order.has_far()
    }

    /// With one member either op is a plain product, which a gather is best at.
    pub fn gathers(&self) -> bool {
        self.problem.is_gather() || self.problem.size == 1
    }

    /// A member's workspace, as rows of the matrix that travels.
    pub fn buffer(&self, member: usize) -> Matrix {
        Matrix {
            address: self.workspace.data[member],
            pitch: self.problem.pitch(self.problem.cols),
        }
    }

    /// What every kernel's job has.
    pub fn job(&self) -> Job {
        let (problem, me) = (self.problem, self.me());
        let start = |member: usize| match member < problem.size {
            true => problem.shard(member).start as u32,
            false => problem.sharding.total as u32,
        };
        let (order, tile_rows) = (&self.workspace.order, problem.rows / self.kernels.tile.rows);
        let (link, group_rows) = match self.has_far() {
            true => (problem.link_job(self.workspace.depot()), tile_rows / GROUPS_OVER_LINKS),
            false => (LinkJob::zeroed(), GROUP_ROWS),
        };
        Job {
            board: self.workspace.board(),
            input: self.input,
            buffer: self.buffer(me),
            offer: Matrix::default(),
            gathered: Matrix::default(),
            announcement: [0; 2],
            link,
            products: [Product::zeroed(); MOST_PRODUCTS],
            tile_cols: 0,
            rows: problem.rows as u32,
            depth: self.depth as u32,
            batches: problem.sharding.batches as u32,
            is_by_rows: problem.is_by_rows().into(),
            is_staged: 0,
            is_last: 0,
            fetchers: 0,
            strip_rows: 1,
            band_rows: u32::MAX,
            rounds: 0,
            group_rows: group_rows.clamp(1, GROUP_ROWS) as u32,
            me: me as u32,
            size: problem.size as u32,
            near: order.near as u32,
            starts: std::array::from_fn(start),
            order: as_bytes(order.members.iter().copied()),
        }
    }
}
