//! What a product is made of.

use std::ops::Range;

use symheap_core::{DType, Fault};

/// A matrix in memory. Strides count elements, and unless it is packed one of them is 1.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The first element.
    pub data: *const u8,
    /// f32, f16, bf16 or FP8.
    pub dtype: DType,
    /// How many rows it has.
    pub rows: usize,
    /// How many columns it has.
    pub cols: usize,
    /// From an element to the one below it.
    pub row_stride: usize,
    /// From an element to the one on its right.
    pub col_stride: usize,
    /// What the strides mean.
    pub layout: Layout,
}

/// How the elements of a [`Matrix`] lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// As its strides say.
    Strided,
    /// Part of a [`Packed`](crate::Packed): row-major panels that are `row_stride` wide and
    /// `col_stride` apart, with `data` at the left edge of one.
    Packed {
        /// Which column of that panel is the matrix's first.
        first: usize,
    },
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
    /// A matrix of `[rows, cols]` with `[row_stride, col_stride]`.
    pub fn strided(data: *const u8, dtype: DType, shape: [usize; 2], strides: [usize; 2]) -> Self {
        let ([rows, cols], [row_stride, col_stride]) = (shape, strides);
        Self { data, dtype, rows, cols, row_stride, col_stride, layout: Layout::Strided }
    }

    /// The part in these rows and columns.
    #[must_use]
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let (mut data, mut layout) = (self.address(rows.start, cols.start), self.layout);
        if let Layout::Packed { first } = &mut layout {
            *first = (*first + cols.start) % self.row_stride;
            data = data.wrapping_sub(*first * self.dtype.size());
        }
        Self { data, rows: rows.len(), cols: cols.len(), layout, ..*self }
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.layout != Layout::Strided
    }

    pub(crate) fn is_row_major(&self) -> bool {
        self.col_stride == 1 && !self.is_packed()
    }

    pub(crate) fn address(&self, row: usize, col: usize) -> *const u8 {
        let across = match self.layout {
            Layout::Strided => col * self.col_stride,
            Layout::Packed { first } => {
                (first + col) / self.row_stride * self.col_stride + (first + col) % self.row_stride
            }
        };
        self.data.wrapping_add((row * self.row_stride + across) * self.dtype.size())
    }

    /// The first column from `col` on that starts a panel, if there are panels.
    pub(crate) fn next_panel(&self, col: usize) -> Option<usize> {
        let Layout::Packed { first } = self.layout else { return None };
        Some((first + col).next_multiple_of(self.row_stride) - first)
    }

    /// Cuts `cols` into matrices that are strided, each with its first column.
    pub(crate) fn strided_parts(
        self,
        mut cols: Range<usize>,
    ) -> impl Iterator<Item = (usize, Self)> {
        std::iter::from_fn(move || {
            let left = cols.clone().next()?;
            cols.start = self.next_panel(left + 1).unwrap_or(cols.end).min(cols.end);
            let strides = [self.row_stride, if self.is_packed() { 1 } else { self.col_stride }];
            let shape = [self.rows, cols.start - left];
            Some((left, Self::strided(self.address(0, left), self.dtype, shape, strides)))
        })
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
    if !matches!(b.dtype, DType::F32 | DType::F16 | DType::Bf16) && !b.dtype.is_fp8() {
        return refuse(format!("B is {}, not f32, f16, bf16 or FP8", b.dtype));
    }
    if !b.is_packed() && b.row_stride != 1 && b.col_stride != 1 && b.rows > 0 && b.cols > 0 {
        return refuse(format!("neither stride of B ({}, {}) is 1", b.row_stride, b.col_stride));
    }
    for Strip { a, .. } in strips {
        if a.dtype != strips[0].a.dtype && a.dtype.is_fp8() {
            return refuse(format!("A is both {} and {}", strips[0].a.dtype, a.dtype));
        }
        if a.dtype != b.dtype && !(a.dtype.is_fp8() && b.dtype.is_fp8()) {
            return refuse(format!("A is {} but B is {}", a.dtype, b.dtype));
        }
        if a.cols != b.rows {
            return refuse(format!("A has {} columns but B has {} rows", a.cols, b.rows));
        }
        if a.is_packed() || !a.is_row_major() && a.rows > 0 && a.cols > 1 {
            return refuse(format!("the column stride of A is {}, not 1", a.col_stride));
        }
    }
    Ok(())
}
