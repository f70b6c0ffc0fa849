//! A fused call that is ready to be queued.

use bytemuck::Zeroable;
use symheap_core::DType;
use symheap_gpu::Stream;

use super::Problem;
use super::far::as_bytes;
use super::kernels::Kernels;
use super::parameters::{Job, LinkJob, MOST_PRODUCTS, Matrix, Product};
use super::workspace::Workspace;
use crate::device::DeviceTeam;
use crate::fused::Scales;
use crate::plan::Algorithm;

/// Tiles are taken down this many rows and then across, so that those in flight share A and B in
/// L2. Over a link a group is ready, or done, only as a whole, so there should be a few.
const GROUP_ROWS: usize = 8;
const GROUPS_OVER_LINKS: usize = 4;

/// A strip of a shard is worth its ticket and its flag from the first, and holds up the tiles that
/// wait for it beyond the second.
pub const STRIP_BYTES: (usize, usize) = (8 << 10, 128 << 10);

/// All of its matrices are in memory that the GPU reaches.
#[derive(Clone, Copy)]
pub struct Queued<'a> {
    pub team: &'a DeviceTeam,
    pub problem: &'a Problem<'a>,
    pub algorithm: Algorithm,
    pub kernels: &'a Kernels,
    pub workspace: &'a Workspace,
    pub stream: Stream,
    pub is_capturing: bool,
    /// The most blocks to set aside for communication.
    pub blocks: usize,
    pub input: Matrix,
    /// Those of FP8 input.
    pub scales: Option<Scales>,
    /// The rows of the weights.
    pub depth: usize,
    pub products: &'a [Product],
    /// Where the caller wants all of A, or all of C.
    pub gathered: Option<Matrix>,
}

impl Queued<'_> {
    pub fn me(&self) -> usize {
        self.team.group.me()
    }

    pub fn has_far(&self) -> bool {
        self.workspace.order.has_far()
    }

    pub fn is_staged(&self) -> bool {
        self.algorithm != Algorithm::Pull && self.problem.size > 1
    }

    /// The start of a member's workspace, as rows of partials.
    pub fn partials(&self, member: usize) -> Matrix {
        Matrix { address: self.workspace.data[member], pitch: self.problem.partials_pitch() }
    }

    /// The rest of it, as rows of the matrix whose shards travel.
    pub fn buffer(&self, member: usize) -> Matrix {
        Matrix {
            address: self.workspace.data[member] + self.problem.partials_bytes(self.algorithm),
            pitch: self.problem.pitch(self.problem.cols),
        }
    }

    /// What every kernel's job has.
    pub fn job(&self) -> Job {
        let (problem, me) = (self.problem, self.me());
        let output_elements = problem.recipe.output.size() / problem.dtype.size();
        let unit = if problem.is_gather() || problem.is_by_rows() { 1 } else { output_elements };
        let is_one_shot = problem.is_one_shot(self.algorithm, self.has_far());
        let start = |member: usize| match member {
            _ if is_one_shot => u32::from(member > me) * problem.rows as u32,
            _ if member < problem.size => (problem.shard(member).start * unit) as u32,
            _ => (problem.sharding.total * unit) as u32,
        };
        let (order, tile_rows) = (&self.workspace.order, problem.rows / self.kernels.tile.rows);
        let ([partials_link, link], group_rows) = match self.has_far() {
            true => (problem.link_jobs(), tile_rows / GROUPS_OVER_LINKS),
            false => ([LinkJob::zeroed(); 2], GROUP_ROWS),
        };
        Job {
            board: self.workspace.board(),
            depot: self.workspace.depot(),
            input: self.input,
            buffer: self.buffer(me),
            partials: self.partials(me),
            offer: Matrix::default(),
            gathered: Matrix::default(),
            scales: self.scales.map_or(0, |scales| scales.address),
            announcement: [0; 2],
            partials_link,
            link,
            products: [Product::zeroed(); MOST_PRODUCTS],
            tile_cols: 0,
            rows: problem.rows as u32,
            cols: if problem.gathers() { self.depth } else { problem.cols * output_elements }
                as u32,
            depth: self.depth as u32,
            output: match problem.recipe.output {
                DType::F32 => 0,
                DType::F16 => 1,
                _ => 2,
            },
            output_elements: output_elements as u8,
            has_scale_per_row: self.scales.is_some_and(|scales| scales.is_per_line).into(),
            is_e5m2: (problem.dtype == DType::F8E5M2).into(),
            batches: problem.sharding.batches as u32,
            is_by_rows: problem.is_by_rows().into(),
            is_staged: self.is_staged().into(),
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

    /// The job of an op that has one product, and may pass its shard of C on to all.
    pub fn product_job(&self) -> Job {
        let (problem, mut job) = (self.problem, self.job());
        job.set_products(self.products, self.kernels.tile.cols);
        job.announcement =
            [self.workspace.announce(job.partials.address), job.partials.pitch as u64];
        job.gathered = self.gathered.unwrap_or_default();
        job.strip_rows = self.strips(problem.cols, problem.element()).1 as u32;
        job.link.end_round = job.link.rounds;
        job.is_last = 1;
        job
    }

    /// The bytes of a strip of a near member's shard, and its rows, where all rows have `cols`.
    pub fn strips(&self, cols: usize, element: usize) -> (usize, usize) {
        let problem = self.problem;
        let row_bytes = cols * element / if problem.is_by_rows() { 1 } else { problem.size };
        let share = problem.rows * cols * element / self.kernels.persistent_blocks;
        let bytes = share.clamp(STRIP_BYTES.0, STRIP_BYTES.1);
        (bytes, (bytes / row_bytes.max(1)).max(1))
    }

    /// How many strips of C this rank gets from the others.
    pub fn deliveries(&self) -> usize {
        let problem = self.problem;
        let bytes = if problem.is_replicated() { problem.rows * problem.cols } else { 0 };
        (bytes * problem.element()).div_ceil(self.strips(problem.cols, problem.element()).0)
    }
}
