//! The generic kernels, compiled once for each instruction set.

use symheap_core::DType;
use symheap_simd::{Isa, Simd};

use crate::operands::Matrix;
use crate::pack;
use crate::pairs::PairKernels;
use crate::tile::{self, Band, MAX_TILE_ROWS};
use crate::vector::Vector;
use crate::workspace::PACKED_B_LEN;

/// Routines that agree on a packed layout, and that this CPU can run.
pub struct Kernels {
    /// The columns of a tile, and so of a panel.
    pub tile_cols: usize,
    /// The most elements of a packed block of B: about half the L2 cache of such CPUs.
    pub block_len: usize,
    /// [`pack::widen`].
    pub widen: unsafe fn(DType, *const u8, *mut f32, usize),
    /// [`pack::pack_b`].
    pub pack_b: unsafe fn(&Matrix, *mut f32),
    /// [`tile::multiply_band`] for one row, two rows and so on.
    pub bands: &'static [unsafe fn(&Band)],
    /// [`tile::multiply_and_pack`] for a full band.
    pub packing_band: unsafe fn(&Band, *mut f32),
    /// Those for bf16, if this CPU has a quicker way than widening it.
    pub pairs: fn() -> Option<&'static PairKernels>,
}

macro_rules! kernels {
    ($(#[$features:meta])? $vector:ty, rows: [$($rows:literal),+], vectors: $vectors:literal, block_kib: $kib:literal, pairs: $pairs:expr) => {{
        $(#[$features])?
        unsafe fn widen(dtype: DType, from: *const u8, to: *mut f32, len: usize) {
            // SAFETY: the terms are the same.
            unsafe { pack::widen::<$vector>(dtype, from, to, len) }
        }

        $(#[$features])?
        unsafe fn pack_b(block: &Matrix, to: *mut f32) {
            // SAFETY: the terms are the same.
            unsafe { pack::pack_b::<$vector, $vectors>(block, to) }
        }

        $(#[$features])?
        unsafe fn band<const ROWS: usize>(band: &Band) {
            const { assert!(ROWS <= MAX_TILE_ROWS) };
            // SAFETY: the terms are the same.
            unsafe { tile::multiply_band::<$vector, ROWS, $vectors>(band) }
        }

        $(#[$features])?
        unsafe fn packing_band(band: &Band, to: *mut f32) {
            const ROWS: usize = [$($rows),+].len();
            // SAFETY: the terms are the same.
            unsafe { tile::multiply_and_pack::<$vector, ROWS, $vectors>(band, to) }
        }

        const BLOCK_LEN: usize = $kib * 1024 / size_of::<f32>();
        const { assert!(BLOCK_LEN <= PACKED_B_LEN) };
        &Kernels {
            tile_cols: $vectors * <$vector>::LANES,
            block_len: BLOCK_LEN,
            widen,
            pack_b,
            bands: &[$(band::<$rows>),+],
            packing_band,
            pairs: $pairs,
        }
    }};
}

impl Kernels {
    /// Each tile fills the registers, less a row of B and an element of A.
    // Inlined, it would have the kernels compiled again in each crate above, with its options.
    #[inline(never)]
    pub fn of(isa: Isa) -> &'static Self {
        match isa.simd() {
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512 => kernels!(
                #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
                std::arch::x86_64::__m512,
                rows: [1, 2, 3, 4, 5, 6], vectors: 4, block_kib: 512,
                pairs: || crate::pairs::amx::kernels().or_else(crate::pairs::avx512::kernels)
            ),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 => kernels!(
                #[target_feature(enable = "avx2,fma,f16c")]
                std::arch::x86_64::__m256,
                rows: [1, 2, 3, 4, 5, 6], vectors: 2, block_kib: 256, pairs: || None
            ),
            #[cfg(target_arch = "aarch64")]
            Simd::Neon => kernels!(
                std::arch::aarch64::float32x4_t,
                rows: [1, 2, 3, 4, 5], vectors: 4, block_kib: 400, pairs: || None
            ),
            _ => kernels!([f32; 4], rows: [1, 2, 3, 4], vectors: 2, block_kib: 144, pairs: || None),
        }
    }

    /// The rows of a full tile.
    pub fn tile_rows(&self) -> usize {
        self.bands.len()
    }
}
