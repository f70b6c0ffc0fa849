//! What a team's fused ops keep between calls. It grows to the largest shape, and is then reused.

use symheap_core::{DType, Fault, Result};
use symheap_heap::Block;
use symheap_lanes::Lanes;
use symheap_matmul::{Engine, Matrix, Mode, Strip};
use symheap_simd::{Isa, narrow, widen};

use super::landing::Arrival;
use super::{Product, Target};

pub struct Workspace {
    isa: Isa,
    engine: Engine,
    /// The part that peers reach, and its bytes. They do so only during a call.
    shared: Option<(Block, usize)>,
    /// The f32 sums of outputs that have a narrower type.
    sums: Vec<f32>,
    bias: Vec<f32>,
    strips: Vec<Strip>,
    pub(super) arrivals: Vec<Arrival>,
}

// SAFETY: the strips' and arrivals' pointers mean something only during the call that sets them.
unsafe impl Send for Workspace {}

impl Workspace {
    pub fn new(isa: Isa, threads: usize) -> Self {
        let engine = Engine::new(isa, threads);
        let (shared, sums, bias, strips, arrivals) = Default::default();
        Self { isa, engine, shared, sums, bias, strips, arrivals }
    }

    /// The heap offset of at least `bytes` for peers to reach.
    pub fn share(&mut self, lanes: &Lanes, bytes: usize) -> Result<usize> {
        if bytes > self.shared.as_ref().map_or(0, |&(_, held)| held) {
            self.shared = None;
            self.shared = Some((lanes.allocate(bytes, bytes)?, bytes));
        }
        Ok(self.shared.as_ref().map_or(0, |(block, _)| block.offset()))
    }

    pub fn quarantine(&self) {
        if let Some((block, _)) = &self.shared {
            block.quarantine();
        }
    }

    /// The address of room for `count` sums.
    pub fn sums(&mut self, count: usize) -> Result<usize, Fault> {
        grow(&mut self.sums, count).map(|sums| sums as usize)
    }

    /// Multiplies each matrix by `weights`, into its f32 target.
    ///
    /// # Safety
    /// The matrices and targets are valid, and their shapes fit.
    pub unsafe fn multiply(
        &mut self,
        parts: impl Iterator<Item = (Matrix, Target)>,
        weights: Matrix,
        mode: Mode,
    ) -> Result<(), Fault> {
        self.strips.clear();
        self.strips.extend(parts.map(|(a, c)| Strip {
            a,
            c: c.address as *mut f32,
            c_stride: c.stride,
        }));
        // SAFETY: passed on to the caller.
        unsafe { self.engine.multiply(&self.strips, weights, mode) }
    }

    /// Adds the bias to `rows` of f32 `sums`, and rounds them into the output, unless they are it.
    ///
    /// # Safety
    /// The product is valid, and nobody else uses the sums.
    pub unsafe fn finish(
        &mut self,
        sums: Target,
        rows: usize,
        product: &Product,
    ) -> Result<(), Fault> {
        let Matrix { dtype, cols, .. } = product.weights;
        if rows == 0 || cols == 0 {
            return Ok(());
        }
        if let Some(bias) = product.bias {
            let widened = grow(&mut self.bias, cols)?;
            // SAFETY: both hold an element for each column.
            unsafe { widen(self.isa, dtype, bias as *const u8, widened, cols) };
        }
        for row in 0..rows {
            let from = sums.at(row, 0, DType::F32.size()).address;
            let to = product.output.at(row, 0, dtype.size()).address;
            // SAFETY: the row is within the caller's sums and output.
            unsafe {
                if product.bias.is_some() {
                    let sums = std::slice::from_raw_parts_mut(from as *mut f32, cols);
                    sums.iter_mut().zip(&self.bias).for_each(|(sum, bias)| *sum += bias);
                }
                if from != to {
                    narrow(self.isa, dtype, from as *const f32, to as *mut u8, cols);
                }
            }
        }
        Ok(())
    }
}

fn grow(floats: &mut Vec<f32>, count: usize) -> Result<*mut f32, Fault> {
    if count > floats.len() {
        floats.try_reserve_exact(count - floats.len()).map_err(|error| {
            Fault::new(
                format!("allocate {count} sums for a matmul"),
                format!("{error}; use a smaller shape"),
            )
        })?;
        floats.resize(count, 0.0);
    }
    Ok(floats.as_mut_ptr())
}
