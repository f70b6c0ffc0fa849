//! Matrices that end at an unreadable page, with poison between their rows.

use std::ops::Range;
use std::{ptr, slice};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use symheap_core::{Bf16, DType, F8E4M3, F8E5M2, F16};
use symheap_matmul::{Engine, Matrix, Mode, Strip};

/// What lies around and between the rows of C. Arithmetic on it, or a stored zero, would change it.
const GUARD: u32 = 0x7f80_1234;

/// Bytes, all ones at first (a NaN in every dtype), after which any access faults.
struct Fenced {
    mapping: *mut u8,
    mapped: usize,
    start: *mut u8,
    len: usize,
}

impl Fenced {
    fn new(len: usize) -> Self {
        let page = rustix::param::page_size();
        let open = len.next_multiple_of(page);
        let (mapped, access) = (open + page, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new, and everything here stays within it.
        unsafe {
            let mapping = mmap_anonymous(ptr::null_mut(), mapped, access, MapFlags::PRIVATE);
            let mapping = mapping.unwrap().cast::<u8>();
            mapping.write_bytes(0xff, open);
            mprotect(mapping.add(open).cast(), page, MprotectFlags::empty()).unwrap();
            Self { mapping, mapped, start: mapping.add(open - len), len }
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are initialised and ours.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this.
        unsafe { munmap(self.mapping.cast(), self.mapped) }.unwrap();
    }
}

/// How an input lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub transposed: bool,
    /// Elements between the end of a row, or column if transposed, and the start of the next.
    pub gap: usize,
}

pub const DENSE: Layout = Layout { transposed: false, gap: 0 };

/// A or B.
pub struct Input {
    pub matrix: Matrix,
    /// The elements after rounding to the dtype, row-major and dense.
    pub values: Vec<f32>,
    _memory: Fenced,
}

impl Input {
    pub fn new(dtype: DType, [rows, cols]: [usize; 2], layout: Layout, values: &[f32]) -> Self {
        let (row_stride, col_stride) =
            if layout.transposed { (1, rows + layout.gap) } else { (cols + layout.gap, 1) };
        let offset = |index| (index / cols * row_stride + index % cols * col_stride) * dtype.size();
        let last = (rows * cols).checked_sub(1);
        let mut memory = Fenced::new(last.map_or(0, |last| offset(last) + dtype.size()));
        let values = (0..rows * cols)
            .map(|index| {
                let to = &mut memory.bytes()[offset(index)..][..dtype.size()];
                encode(dtype, values[index], to)
            })
            .collect();
        let matrix = Matrix::strided(memory.start, dtype, [rows, cols], [row_stride, col_stride]);
        Self { matrix, values, _memory: memory }
    }

    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Matrix {
        let whole = self.matrix;
        let first = rows.start * whole.row_stride + cols.start * whole.col_stride;
        let data = whole.data.wrapping_add(first * whole.dtype.size());
        Matrix { data, rows: rows.len(), cols: cols.len(), ..whole }
    }
}

/// Stores `value` as `dtype`, and returns what it was rounded to.
fn encode(dtype: DType, value: f32, to: &mut [u8]) -> f32 {
    match dtype {
        DType::F8E4M3 => {
            to[0] = F8E4M3::from_f32(value).to_bits();
            F8E4M3::from_bits(to[0]).to_f32()
        }
        DType::F8E5M2 => {
            to[0] = F8E5M2::from_f32(value).to_bits();
            F8E5M2::from_bits(to[0]).to_f32()
        }
        DType::F16 => {
            let rounded = F16::from_f32(value);
            to.copy_from_slice(&rounded.to_bits().to_ne_bytes());
            rounded.to_f32()
        }
        DType::Bf16 => {
            let rounded = Bf16::from_f32(value);
            to.copy_from_slice(&rounded.to_bits().to_ne_bytes());
            rounded.to_f32()
        }
        _ => {
            to.copy_from_slice(&value.to_ne_bytes());
            value
        }
    }
}

/// C, with `gap` guards before each row.
pub struct Output {
    memory: Fenced,
    cols: usize,
    gap: usize,
}

impl Output {
    pub fn new([rows, cols]: [usize; 2], gap: usize, values: &[f32]) -> Self {
        let mut memory = Fenced::new(rows * (gap + cols) * size_of::<f32>());
        for (index, to) in memory.bytes().as_chunks_mut().0.iter_mut().enumerate() {
            let (row, col) = (index / (gap + cols), (index % (gap + cols)).checked_sub(gap));
            *to = col.map_or(GUARD, |col| values[row * cols + col].to_bits()).to_ne_bytes();
        }
        Self { memory, cols, gap }
    }

    /// Multiplies `strips` of `a` by `b`, along `ks` only.
    pub fn multiply(
        &mut self,
        engine: &mut Engine,
        (a, b): (&Input, &Input),
        strips: &[Range<usize>],
        ks: Range<usize>,
        mode: Mode,
    ) {
        let strips: Vec<_> = strips
            .iter()
            .map(|rows| self.strip(a.block(rows.clone(), ks.clone()), rows.start))
            .collect();
        // SAFETY: the blocks lie in their matrices, and the tests' strips are disjoint.
        unsafe { engine.multiply(&strips, b.block(ks, 0..self.cols), mode) }.unwrap();
    }

    pub fn strip(&mut self, a: Matrix, first_row: usize) -> Strip {
        let c_stride = self.gap + self.cols;
        let c = self.memory.start.cast::<f32>().wrapping_add(first_row * c_stride + self.gap);
        Strip { a, c, c_stride }
    }

    /// The elements, row-major and dense. Panics if a guard has changed.
    pub fn finish(mut self) -> Vec<f32> {
        let mut values = Vec::new();
        for (index, bytes) in self.memory.bytes().as_chunks().0.iter().enumerate() {
            if index % (self.gap + self.cols) < self.gap {
                assert_eq!(u32::from_ne_bytes(*bytes), GUARD, "guard {index} was written");
            } else {
                values.push(f32::from_ne_bytes(*bytes));
            }
        }
        values
    }
}
