//! What a product is made of.

use std::ops::Range;

use symheap_core::{DType, Fault};

/// A matrix in memory. Strides count elements, and one of them is 1.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The first element.
    pub data: *const u8,
    /// `F32`, `F16` or `Bf16`.
    pub dtype: DType,
    /// How many rows it has.
    pub rows: usize,
    /// How many columns it has.
    pub cols: usize,
    /// From an element to the one below it.
    pub row_stride: usize,
    /// From an element to the one on its right.
    pub col_stride: usize,
}

/// Some rows of A, and the rows of C that they produce. Both are row-major.
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    /// The rows of A. They may lie in another process's shared memory.
    pub a: Matrix,
    /// The first element of the rows of C.
    pub c: *mut f32,
    /// Elements from one row of C to the next.
    pub c_stride: usize,
}

/// What becomes of C's old contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// C = A × B. The old contents are not read.
    Overwrite,
    /// C += A × B.
    Accumulate,
}

/// One row of A and the row of C that it produces.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub a: *const u8,
    pub c: *mut f32,
}

impl Matrix {
    pub(crate) fn is_row_major(&self) -> bool {
        self.col_stride == 1
    }

    pub(crate) fn address(&self, row: usize, col: usize) -> *const u8 {
        let index = row * self.row_stride + col * self.col_stride;
        self.data.wrapping_add(index * self.dtype.size())
    }

    pub(crate) fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let data = self.address(rows.start, cols.start);
        Self { data, rows: rows.len(), cols: cols.len(), ..*self }
    }
}

impl Strip {
    pub(crate) fn row(&self, row: usize) -> Row {
        Row { a: self.a.address(row, 0), c: self.c.wrapping_add(row * self.c_stride) }
    }
}

/// Refuses operands that the kernels would misread.
pub(crate) fn check(strips: &[Strip], b: &Matrix) -> Result<(), Fault> {
    let refuse = |cause: String| Err(Fault::new("multiply matrices", cause));
    if !matches!(b.dtype, DType::F32 | DType::F16 | DType::Bf16) {
        return refuse(format!("B is {}, not f32, f16 or bf16", b.dtype));
    }
    if b.row_stride != 1 && b.col_stride != 1 && b.rows > 0 && b.cols > 0 {
        return refuse(format!("neither stride of B ({}, {}) is 1", b.row_stride, b.col_stride));
    }
    for Strip { a, .. } in strips {
        if a.dtype != b.dtype {
            return refuse(format!("A is {} but B is {}", a.dtype, b.dtype));
        }
        if a.cols != b.rows {
            return refuse(format!("A has {} columns but B has {} rows", a.cols, b.rows));
        }
        if !a.is_row_major() && a.rows > 0 && a.cols > 1 {
            return refuse(format!("the column stride of A is {}, not 1", a.col_stride));
        }
    }
    Ok(())
}
