//! A, B or the bias of a fused matmul: its elements, and in FP8 their scales.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use symheap::{
    DType, F8E4M3, F8E5M2, Factor, PackedWeights, RawFactor, Result, Scaled, Scaling, WeightLayout,
};

use super::matrix::Matrix;
use crate::check::bits::Bits;
use crate::check::memory::{Array, Form, Memory};
use crate::check::untyped::Untyped;

/// The type of the elements, and how they are scaled.
pub type Format = (DType, Option<Scaling>);

#[derive(Clone)]
pub struct Operand {
    pub dtype: DType,
    pub values: Matrix,
    /// One element, one column or one row.
    pub scales: Option<(Matrix, Scaling)>,
}

impl Operand {
    pub fn plain(dtype: DType, values: Matrix) -> Self {
        Self { dtype, values, scales: None }
    }

    pub fn random(rng: &mut Rng, (dtype, scaling): Format, rows: usize, cols: usize) -> Self {
        let values = Matrix::random(rng, dtype, rows, cols);
        let scales = scaling.map(|scaling| {
            let rows = if scaling == Scaling::PerRow { rows } else { 1 };
            let cols = if scaling == Scaling::PerColumn { cols } else { 1 };
            (Matrix::from_fn(rows, cols, |_, _| f64::from(0.25 + rng.f32())), scaling)
        });
        Self { dtype, values, scales }
    }

    /// The matrix that it stands for.
    pub fn scaled(&self) -> Matrix {
        let scale = |row, col| match &self.scales {
            Some((scales, _)) => scales.at(row % scales.rows, col % scales.cols),
            None => 1.0,
        };
        let Matrix { rows, cols, .. } = self.values;
        Matrix::from_fn(rows, cols, |row, col| self.values.at(row, col) * scale(row, col))
    }

    pub fn rows_of_each(&self, batches: usize, rows: Range<usize>) -> Self {
        self.cut(Scaling::PerRow, |matrix| matrix.rows_of_each(batches, rows.clone()))
    }

    pub fn columns(&self, cols: Range<usize>) -> Self {
        self.cut(Scaling::PerColumn, |matrix| matrix.columns(cols.clone()))
    }

    fn cut(&self, along: Scaling, cut: impl Fn(&Matrix) -> Matrix) -> Self {
        let scales = self.scales.as_ref().map(|&(ref scales, scaling)| {
            (if scaling == along { cut(scales) } else { scales.clone() }, scaling)
        });
        Self { dtype: self.dtype, values: cut(&self.values), scales }
    }

    /// `stored` are its values as the call is to find them.
    pub fn place(
        &self,
        memory: &mut Memory,
        stored: &[u64],
        longest: Option<usize>,
    ) -> Result<Placed> {
        let values = memory.untyped(self.dtype, stored, longest)?;
        let place = |&(ref scales, scaling): &(Matrix, _)| {
            memory.local(&scales.stored(DType::F32, 0)).map(|scales| (scales, scaling))
        };
        let scales = self.scales.as_ref().map(place).transpose()?;
        Ok(Placed { dtype: self.dtype, values, packed: None, scales })
    }
}

/// An operand in the memory of a call.
pub struct Placed {
    dtype: DType,
    pub values: Box<dyn Untyped>,
    packed: Option<Arc<PackedWeights>>,
    scales: Option<(Array<f32>, Scaling)>,
}

impl Placed {
    /// Then spoils the values, which calls may no longer need.
    pub fn pack<T: Bits>(&mut self, layout: WeightLayout, memory: &Memory) -> Result<()> {
        let team = &memory.team;
        let packed = match memory.form {
            Form::Blocking if self.dtype == T::DTYPE => {
                team.pack_weights(&self.values.typed::<T>().input()?, layout)
            }
            // SAFETY: the array is ours alone.
            _ => unsafe { team.pack_weights_raw(self.values.raw(), layout, memory.stream) },
        };
        self.packed = Some(Arc::new(packed?));
        self.values.write(&vec![0; self.values.image()?.elements().len()])
    }

    pub fn borrow<T: Bits>(&mut self) -> Result<Box<dyn Factor<T> + '_>> {
        let Self { dtype, values, packed, scales } = self;
        let Some((scales, scaling)) = scales else {
            return Ok(match packed {
                Some(packed) => Box::new(&**packed),
                None => Box::new(values.typed::<T>().input()?),
            });
        };
        let (scales, scaling) = (scales.input()?, *scaling);
        Ok(match packed {
            Some(packed) => Box::new(Scaled::new(&**packed, scales, scaling)),
            None if *dtype == DType::F8E4M3 => {
                Box::new(Scaled::new(values.typed::<F8E4M3>().input()?, scales, scaling))
            }
            None => Box::new(Scaled::new(values.typed::<F8E5M2>().input()?, scales, scaling)),
        })
    }

    /// Gives its memory away, to a started call.
    pub fn give<T: Bits>(&mut self) -> Box<dyn Factor<T> + Send> {
        let Self { dtype, values, packed, scales } = self;
        let Some((scales, scaling)) = scales else {
            return match packed.take() {
                Some(packed) => Box::new(packed),
                None => Box::new(values.typed::<T>().lend()),
            };
        };
        let (scales, scaling) = (scales.lend(), *scaling);
        match packed.take() {
            Some(packed) => Box::new(Scaled::new(packed, scales, scaling)),
            None if *dtype == DType::F8E4M3 => {
                Box::new(Scaled::new(values.typed::<F8E4M3>().lend(), scales, scaling))
            }
            None => Box::new(Scaled::new(values.typed::<F8E5M2>().lend(), scales, scaling)),
        }
    }

    pub fn raw(&mut self) -> RawFactor {
        let values = self.packed.as_deref().map_or(self.values.raw().into(), RawFactor::from);
        self.scales
            .iter_mut()
            .fold(values, |it, (scales, scaling)| it.scaled(scales.raw(), *scaling))
    }
}
