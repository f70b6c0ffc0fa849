//! Refuses the fused matmuls for which GPUs have no kernels.

use symheap_core::{Error, Result};
use symheap_matmul::Matrix;

use super::Problem;
use crate::device::Launching;
use crate::fused::LocalMatmul;
use crate::session::Session;

/// Weights in a GPU's memory, of which there are none.
pub enum Packed {}

impl Packed {
    /// The weights.
    pub fn matrix(&self) -> Matrix {
        match *self {}
    }
}

#[allow(missing_docs, clippy::missing_safety_doc)]
impl Session {
    pub(super) fn lacks_kernel(&self, what: impl ToString) -> Error {
        Error::argument(self.mailbox.group.lanes().rank(), what, "GPUs have no kernel for it")
    }

    pub unsafe fn matmul_all_reduce_on_device(
        &mut self,
        problem: &Problem<'_>,
        _: &LocalMatmul<'_>,
        _: Launching,
    ) -> Result<()> {
        Err(self.lacks_kernel(problem.kind))
    }

    pub unsafe fn matmul_all_gather_on_device(
        &mut self,
        problem: &Problem<'_>,
        _: &LocalMatmul<'_>,
        _: Launching,
    ) -> Result<()> {
        Err(self.lacks_kernel(problem.kind))
    }

    pub unsafe fn pack_weights_on_device(&mut self, _: Matrix, _: Launching) -> Result<Packed> {
        Err(self.lacks_kernel("packing weights"))
    }
}
