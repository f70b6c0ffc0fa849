//! A whole B, packed once for many products.

use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use symheap_core::Fault;
use symheap_simd::Isa;

use crate::blocking::pieces;
use crate::kernels::Kernels;
use crate::operands::{self, Layout, Matrix};

/// A copy of B as panels of its full depth, in its own type.
///
/// A product with few rows is as quick as memory gives it B, and this is one stream of as few bytes
/// as B has. The bits are those of the same product with the original.
pub struct Packed {
    matrix: Matrix,
    pages: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns its pages, as a `Box` would.
unsafe impl Send for Packed {}
// SAFETY: nothing writes them after `new`.
unsafe impl Sync for Packed {}

impl Packed {
    /// Packs `b` for the kernels of `isa`. Those of any other can use it too, more slowly.
    ///
    /// # Errors
    /// If `b` is no valid B, or memory cannot be had.
    ///
    /// # Safety
    /// Every element of `b` is readable.
    pub unsafe fn new(isa: Isa, b: Matrix) -> Result<Self, Fault> {
        operands::check(&[], &b)?;
        let (width, size) = (Kernels::of(isa).tile_cols, b.dtype.size());
        let panel_len = b.rows.saturating_mul(width);
        let bytes = panel_len.saturating_mul(b.cols.div_ceil(width)).saturating_mul(size).max(1);
        let pages = zeroed_pages(bytes)?;
        let layout = Layout::Packed { first: 0 };
        let matrix =
            Matrix { data: pages.as_ptr(), row_stride: width, col_stride: panel_len, layout, ..b };
        for cols in pieces(0..if b.rows == 0 { 0 } else { b.cols }, width) {
            for (left, from) in b.strided_parts(cols) {
                let to = matrix.address(0, left).cast_mut();
                // SAFETY: the part is readable, and its columns lie in one of our panels.
                unsafe {
                    match size {
                        1 => copy::<1>(&from, to, width),
                        2 => copy::<2>(&from, to, width),
                        _ => copy::<4>(&from, to, width),
                    }
                }
            }
        }
        Ok(Self { matrix, pages, bytes })
    }

    /// The B to multiply by, which is valid for as long as `self` lives.
    pub fn matrix(&self) -> Matrix {
        self.matrix
    }

    /// The memory that it holds: B's, with the columns rounded up to whole panels of at most 64.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        // SAFETY: `zeroed_pages` mapped exactly this.
        let _ = unsafe { mm::munmap(self.pages.as_ptr().cast(), self.bytes) };
    }
}

fn zeroed_pages(bytes: usize) -> Result<NonNull<u8>, Fault> {
    let action = || format!("allocate {bytes} bytes to pack weights in");
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new.
    let pages = unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE) }
        .map_err(|error| Fault::new(action(), error))?;
    // SAFETY: this advice changes no contents. Refusal only costs speed.
    let _ = unsafe { mm::madvise(pages, bytes, Advice::LinuxHugepage) };
    NonNull::new(pages.cast()).ok_or_else(|| Fault::new(action(), "the mapping is at address 0"))
}

/// # Safety
/// `from` is strided and readable, and `to` has room for its rows, `width` elements apart.
unsafe fn copy<const SIZE: usize>(from: &Matrix, to: *mut u8, width: usize) {
    for row in 0..from.rows {
        let source = from.address(row, 0).cast::<[u8; SIZE]>();
        // SAFETY: the caller's promise.
        unsafe {
            let to = to.cast::<[u8; SIZE]>().add(row * width);
            if from.is_row_major() {
                ptr::copy_nonoverlapping(source, to, from.cols);
            } else {
                (0..from.cols).for_each(|col| *to.add(col) = *source.add(col * from.col_stride));
            }
        }
    }
}
