//! A matrix product as callers describe it, and as BLAS libraries want it.

use std::ffi::c_int;

use symheap_core::DType;

/// A row-major matrix in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The first element.
    pub address: usize,
    /// The elements from the start of one row to the start of the next.
    pub stride: usize,
}

/// The product C = A × B, or C += A × B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gemm {
    /// The rows of A and C.
    pub m: usize,
    /// The columns of B and C.
    pub n: usize,
    /// The columns of A, and the rows of B.
    pub k: usize,
    /// The type of A and B: f32, f16 or bf16.
    pub dtype: DType,
    /// A.
    pub a: Strided,
    /// B.
    pub b: Strided,
    /// Whether B is stored as n × k.
    pub b_transposed: bool,
    /// C.
    pub c: Strided,
    /// The type of C: `dtype` or f32.
    pub c_dtype: DType,
    /// Whether to add to C.
    pub accumulate: bool,
}

/// A column-major matrix, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Columns {
    /// The first element.
    pub address: usize,
    /// The elements of a column.
    pub rows: c_int,
    /// The columns.
    pub columns: c_int,
    /// The elements from the start of one column to the start of the next.
    pub leading: c_int,
    /// f32, f16 or bf16.
    pub dtype: DType,
}

impl Columns {
    /// Picks the vendor's name for the type.
    pub fn type_code(&self, [f32, f16, bf16]: [c_int; 3]) -> c_int {
        match self.dtype {
            DType::F16 => f16,
            DType::Bf16 => bf16,
            _ => f32,
        }
    }
}

/// C = A × B + beta × C, where A may be transposed first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ColumnMajor {
    /// A.
    pub a: Columns,
    /// Whether to transpose A.
    pub a_transposed: bool,
    /// B.
    pub b: Columns,
    /// C.
    pub c: Columns,
    /// 0 or 1.
    pub beta: f32,
}

impl Gemm {
    /// Read by columns each matrix is its transpose, so the product to ask for is Cᵀ = Bᵀ × Aᵀ.
    pub(super) fn column_major(&self) -> Result<ColumnMajor, String> {
        let Self { m, n, k, dtype, c_dtype, .. } = *self;
        if !matches!(dtype, DType::F32 | DType::F16 | DType::Bf16) {
            return Err(format!("there is no product of {dtype}; use f32, f16 or bf16"));
        }
        if c_dtype != dtype && c_dtype != DType::F32 {
            return Err(format!("a product of {dtype} cannot give {c_dtype}; use {dtype} or f32"));
        }
        let b_shape = if self.b_transposed { (n, k) } else { (k, n) };
        Ok(ColumnMajor {
            a: self.b.transpose("B", b_shape, dtype)?,
            a_transposed: self.b_transposed,
            b: self.a.transpose("A", (m, k), dtype)?,
            c: self.c.transpose("C", (m, n), c_dtype)?,
            beta: f32::from(self.accumulate),
        })
    }
}

impl Strided {
    fn transpose(
        self,
        name: &str,
        (rows, columns): (usize, usize),
        dtype: DType,
    ) -> Result<Columns, String> {
        let Self { address, stride } = self;
        // Libraries check even the stride of a single row.
        let stride = if rows <= 1 { columns } else { stride };
        if stride < columns {
            return Err(format!("the rows of {name} overlap; use a stride of at least {columns}"));
        }
        if !address.is_multiple_of(dtype.size()) {
            return Err(format!("{name} is at {address:#x}; align it to its {dtype} elements"));
        }
        let narrow = |count| {
            c_int::try_from(count).map_err(|_| {
                format!("{name} has a side or stride of {count}; keep them below 2^31")
            })
        };
        let (rows, columns, leading) = (narrow(columns)?, narrow(rows)?, narrow(stride)?);
        Ok(Columns { address, rows, columns, leading, dtype })
    }
}
