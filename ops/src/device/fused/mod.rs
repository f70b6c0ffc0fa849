//! Matmuls fused with their communication, on GPUs.

mod choice;
mod copy_engine;
mod far;
mod kernels;
mod one_launch;
mod parameters;
mod pending;
mod problem;
mod queued;
mod schedule;
mod tiles;
mod workspace;

use std::sync::Arc;

use symheap_core::{DType, Result};
use symheap_gpu::{Gpu, Vendor};

use super::{Access, Area, DeviceSession, Launching};
use crate::fused::{GatherMatmul, LocalMatmul, Product, Target};
use crate::mailbox::Mailbox;
use crate::plan::Algorithm;
use crate::session::Session;
use choice::Survey;
use copy_engine::Engines;
use kernels::Kernels;
use parameters::Matrix;
use queued::Queued;
use tiles::{Tile, Tiles};
use workspace::{Workspace, meet_on_host};

pub(super) use kernels::programs;
pub use pending::Packed;
pub use problem::Problem;

/// What a team's fused ops keep between calls.
#[derive(Default)]
pub(super) struct Fused {
    kernels: Vec<Arc<Kernels>>,
    /// The last is the largest. Graphs hold the others.
    workspaces: Vec<Arc<Workspace>>,
    engines: Option<Arc<Engines>>,
    survey: Option<Survey>,
    products: Vec<parameters::Product>,
}

/// One rank's matrices, wherever they are.
struct Operands<'a> {
    input: symheap_matmul::Matrix,
    products: &'a [Product],
    output_rows: usize,
    gathered: Option<Target>,
}

/// Then one peer gets only a part of a GPU's bandwidth. Behind a switch it gets all.
fn has_link_per_peer(gpu: &Gpu) -> bool {
    gpu.device().vendor == Vendor::Amd
}

impl Session {
    /// Queues an all-gather-matmul on the GPU.
    ///
    /// # Safety
    /// As for [`Self::all_gather_matmul`], until the call has run.
    pub unsafe fn all_gather_matmul_on_device(
        &mut self,
        problem: &Problem<'_>,
        call: &GatherMatmul<'_>,
        launching: Launching,
    ) -> Result<()> {
        let GatherMatmul { shard: input, products, gathered, .. } = *call;
        let operands = Operands { input, products, output_rows: problem.rows, gathered };
        // SAFETY: passed on to the caller.
        unsafe { self.fused_on_device(problem, &operands, launching) }
    }

    /// Queues a matmul-reduce-scatter on the GPU.
    ///
    /// # Safety
    /// As for [`Self::all_gather_matmul`], until the call has run.
    pub unsafe fn matmul_reduce_scatter_on_device(
        &mut self,
        problem: &Problem<'_>,
        call: &LocalMatmul<'_>,
        launching: Launching,
    ) -> Result<()> {
        let (products, output_rows) = (&[call.product], problem.owned(self.mailbox.group.me()).0);
        let operands = Operands { input: call.input, products, output_rows, gathered: None };
        // SAFETY: passed on to the caller.
        unsafe { self.fused_on_device(problem, &operands, launching) }
    }

    /// With all members, loads and allocates what a fused op needs, whatever its weights.
    pub fn prepare_fused_on_device(
        &mut self,
        problem: &Problem<'_>,
        launching: Launching,
    ) -> Result<()> {
        self.on_device(launching, problem.kind, |session, device| {
            device.load_all_kernels(problem.dtype)?;
            let algorithm = device.choose_fused(&mut session.mailbox, problem)?;
            device.workspace(&mut session.mailbox, problem, algorithm).map(drop)
        })
    }

    unsafe fn fused_on_device(
        &mut self,
        problem: &Problem<'_>,
        operands: &Operands<'_>,
        launching: Launching,
    ) -> Result<()> {
        if operands.products.iter().any(|it| it.activation.is_some() || it.scales.is_some()) {
            return Err(self.lacks_kernel("a product with an activation or scales"));
        }
        self.on_device(launching, problem.kind, |session, device| {
            let algorithm = device.choose_fused(&mut session.mailbox, problem)?;
            session.last_algorithm = Some(algorithm);
            // SAFETY: passed on to the caller.
            unsafe { device.queue_fused(&mut session.mailbox, (problem, algorithm), operands) }
        })
    }
}

impl DeviceSession {
    fn kernels(&mut self, dtype: DType, tile: Tile) -> Result<Arc<Kernels>> {
        let loaded = &mut self.fused.kernels;
        if let Some(kernels) = loaded.iter().find(|it| (it.dtype, it.tile) == (dtype, tile)) {
            return Ok(kernels.clone());
        }
        let kernels = Arc::new(Kernels::load(&self.team, dtype, tile)?);
        loaded.push(kernels.clone());
        Ok(kernels)
    }

    fn load_all_kernels(&mut self, dtype: DType) -> Result<()> {
        let Tiles { large, small } = Tiles::of(self.team.gpu().device(), dtype);
        [large, small].into_iter().try_for_each(|tile| self.kernels(dtype, tile).map(drop))
    }

    unsafe fn queue_fused(
        &mut self,
        mailbox: &mut Mailbox,
        (problem, algorithm): (&Problem<'_>, Algorithm),
        operands: &Operands<'_>,
    ) -> Result<()> {
        // Ranks may choose different tiles, and loading one waits for the kernels on this GPU.
        if self.team.ranks_on_gpu() > 1 {
            self.load_all_kernels(problem.dtype)?;
        }
        let is_staged = algorithm == Algorithm::Staged && problem.size > 1;
        let device = self.team.gpu().device();
        let tiles = Tiles::of(device, problem.dtype);
        let cols = operands.products.iter().map(|product| product.weights.cols);
        let multiprocessors = device.multiprocessors.div_ceil(self.team.ranks_on_gpu());
        let tile = match algorithm {
            Algorithm::CopyEngine => tiles.small,
            _ => tiles.choose(problem.runs_of_rows(is_staged), cols, multiprocessors),
        };
        let kernels = self.kernels(problem.dtype, tile)?;
        let workspace = self.workspace(mailbox, problem, algorithm)?;
        if self.is_capturing() {
            workspace.note_capture();
        }
        // SAFETY: passed on to the caller.
        let (input, gathered) = unsafe { self.borrow_operands(problem, operands) }?;
        let (team, products) = (self.team.clone(), std::mem::take(&mut self.fused.products));
        let queued = Queued {
            team: &team,
            problem,
            kernels: &kernels,
            workspace: &workspace,
            stream: self.stream(),
            is_capturing: self.is_capturing(),
            blocks: self.blocks(),
            input,
            depth: if problem.is_gather() { problem.cols } else { operands.input.cols },
            products: &products,
            gathered,
        };
        let engines = self.fused.engines.clone().filter(|_| algorithm == Algorithm::CopyEngine);
        let is_shared = self.fused.survey.is_some_and(|survey| survey.any_shares_gpu);
        if let Some(engines) = engines.as_ref().filter(|_| is_shared && !queued.is_capturing) {
            // SAFETY: passed on to the caller.
            unsafe { engines.rehearse(&queued) }?;
            meet_on_host(mailbox, (problem, algorithm), [0; 2], |_| Ok(()))?;
        }
        let call = self.begin(&problem.signature(algorithm), problem.sharding.timeout);
        // SAFETY: passed on to the caller.
        let outcome = unsafe {
            match engines {
                Some(engines) => engines.run(&queued, &call),
                None if queued.gathers() => queued.gather_in_kernel(&call, is_staged),
                None => queued.scatter_in_kernel(&call, is_staged),
            }
        };
        self.fused.products = products;
        outcome
    }

    /// Lists the products as kernels find them, and returns the input and the gathered A.
    unsafe fn borrow_operands(
        &mut self,
        problem: &Problem<'_>,
        &Operands { input, products, output_rows, gathered }: &Operands<'_>,
    ) -> Result<(Matrix, Option<Matrix>)> {
        let element = problem.dtype.size();
        let borrow = |session: &mut Self, Target { address, stride }, (rows, cols), access| {
            let (row_bytes, pitch) = (cols * element, stride * element);
            // SAFETY: passed on to the caller.
            let address =
                unsafe { session.borrow(Area { address, row_bytes, rows, pitch }, access) };
            address.map(|address| Matrix { address, pitch })
        };
        let target = |data: *const u8, stride| Target { address: data as usize, stride };
        self.fused.products.clear();
        for &Product { weights, bias, output, .. } in products {
            let (k, n, is_transposed) = (weights.rows, weights.cols, weights.col_stride != 1);
            let (stride, stored) = match is_transposed {
                true => (weights.col_stride, (n, k)),
                false => (weights.row_stride, (k, n)),
            };
            let bias = bias
                .map(|address| borrow(self, Target { address, stride: n }, (1, n), Access::Read));
            let product = parameters::Product {
                weights: borrow(self, target(weights.data, stride), stored, Access::Read)?,
                output: borrow(self, output, (output_rows, n), Access::Write)?,
                bias: bias.transpose()?.map_or(0, |bias| bias.address),
                cols: n as u32,
                is_transposed: is_transposed.into(),
            };
            self.fused.products.push(product);
        }
        let gathered =
            gathered.map(|to| borrow(self, to, (problem.rows, problem.cols), Access::Write));
        let shape = (input.rows, input.cols);
        Ok((
            borrow(self, target(input.data, input.row_stride), shape, Access::Read)?,
            gathered.transpose()?,
        ))
    }
}
