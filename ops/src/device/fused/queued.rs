//! A fused call that is ready to be queued.

use bytemuck::Zeroable;
use symheap_gpu::Stream;

use super::Problem;
use super::kernels::Kernels;
use super::parameters::{Job, MOST_PRODUCTS, Matrix, Product};
use super::workspace::Workspace;
use crate::device::DeviceTeam;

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
        Job {
            board: self.workspace.board(),
            input: self.input,
            buffer: self.buffer(me),
            offer: Matrix::default(),
            gathered: Matrix::default(),
            announcement: [0; 2],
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
            me: me as u32,
            size: problem.size as u32,
            starts: std::array::from_fn(start),
        }
    }
}
