//! The shapes of tiles: a table by architecture, and a guess for those that it lacks.

use symheap_core::DType;
use symheap_gpu::{Device, Vendor};

const JOB_BYTES: usize = 2 << 10;

/// What multiplies a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Mma,
    Mfma,
    /// Multiply-adds in f32, which is also why f32 never becomes TF32.
    Portable,
}

/// The part of C that one block computes, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub instruction: Instruction,
    pub rows: usize,
    pub cols: usize,
    /// The bytes of a row of A that one step takes, in shared memory. FP8 is 16 bits wide there.
    pub step_bytes: usize,
    /// Steps held in shared memory. Several need asynchronous copies.
    pub stages: usize,
    pub threads: usize,
    /// Warps above each other.
    pub bands: usize,
}

/// A GPU's tiles for one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiles {
    /// Gets the most from a multiprocessor.
    pub large: Tile,
    /// Spreads a small product over more of them.
    pub small: Tile,
}

const fn mma(rows: usize, cols: usize, step_bytes: usize, stages: usize) -> Tile {
    let threads = if cols > 128 { 256 } else { 128 };
    Tile { instruction: Instruction::Mma, rows, cols, step_bytes, stages, threads, bands: 2 }
}

const fn mfma(rows: usize, cols: usize, threads: usize) -> Tile {
    let (instruction, bands) = (Instruction::Mfma, threads / 128);
    Tile { instruction, rows, cols, step_bytes: 128, stages: 1, threads, bands }
}

const fn portable(side: usize, step_bytes: usize, stages: usize) -> Tile {
    let instruction = Instruction::Portable;
    Tile { instruction, rows: side, cols: side, step_bytes, stages, threads: 256, bands: 1 }
}

/// The large tile for 16-bit types. NVIDIA's differ by their shared memory: 227, 163 and 99 KiB.
const TABLE: &[(&[&str], Tile)] = &[
    (&["sm_90", "sm_100", "sm_103"], mma(128, 256, 128, 4)),
    (&["sm_80", "sm_87"], mma(128, 256, 128, 3)),
    (&["sm_86", "sm_89", "sm_120", "sm_121"], mma(128, 256, 64, 4)),
    (&["gfx90a", "gfx942", "gfx950"], mfma(256, 128, 512)),
    (&["mp_22", "mp_31"], portable(128, 64, 1)),
];

impl Tile {
    /// The stages, or the 16 rows of sums for each band that pass through the same memory.
    pub fn shared_bytes(&self) -> usize {
        let stages = self.stages * (self.rows + self.cols) * self.step_bytes;
        stages.max(self.bands * 16 * (self.cols + 8) * DType::F32.size())
    }
}

impl Tiles {
    pub fn of(device: &Device, dtype: DType) -> Self {
        let Device { vendor, warp, shared_bytes, .. } = *device;
        Self::within((vendor, &device.architecture, warp), shared_bytes, dtype)
    }

    /// Those of a GPU that has its vendor's usual warps, and all the shared memory it can use.
    pub fn expected(vendor: Vendor, architecture: &str, dtype: DType) -> Self {
        let warp = if vendor == Vendor::Amd { 64 } else { 32 };
        // The letter in sm_90a names a set of instructions, and that in gfx90a a GPU.
        let is_suffix = |letter: char| vendor == Vendor::Nvidia && letter.is_alphabetic();
        Self::within((vendor, architecture.trim_end_matches(is_suffix), warp), usize::MAX, dtype)
    }

    fn within(gpu: (Vendor, &str, usize), shared_bytes: usize, dtype: DType) -> Self {
        // The kernels also declare their job, and an address for each row.
        let fits = |tile: &Tile| tile.shared_bytes() + JOB_BYTES + 8 * tile.rows <= shared_bytes;
        let (large, small) = candidates(gpu, dtype);
        let first_fit = |tiles: &[Tile]| tiles.iter().copied().find(fits);
        let small = first_fit(small).unwrap_or(portable(64, 128, 1));
        let listed = TABLE.iter().find(|(names, _)| names.contains(&gpu.1));
        let listed = listed.map(|&(_, tile)| tile).filter(|tile| dtype.size() == 2 && fits(tile));
        Self { large: listed.or_else(|| first_fit(large)).unwrap_or(small), small }
    }

    /// The tile for products of `cols` columns each, whose rows come in `runs` that no tile spans.
    pub fn choose(
        &self,
        runs: impl Iterator<Item = usize> + Clone,
        cols: impl Iterator<Item = usize> + Clone,
        multiprocessors: usize,
    ) -> Tile {
        let count = |tile: &Tile| {
            let down: usize = runs.clone().map(|rows| rows.div_ceil(tile.rows)).sum();
            down * cols.clone().map(|cols| cols.div_ceil(tile.cols)).sum::<usize>()
        };
        // A small tile reads twice the bytes for each multiply-add, and is given half the speed.
        let time = |tile: &Tile| count(tile).div_ceil(multiprocessors) * tile.rows * tile.cols;
        if time(&self.large) < 2 * time(&self.small) { self.large } else { self.small }
    }
}

/// Large and small tiles that the GPU has the instructions for, the best first.
fn candidates(
    (vendor, architecture, warp): (Vendor, &str, usize),
    dtype: DType,
) -> (&'static [Tile], &'static [Tile]) {
    let number = |prefix, radix| {
        let digits = architecture.strip_prefix(prefix);
        digits.and_then(|digits| u32::from_str_radix(digits, radix).ok()).unwrap_or(0)
    };
    let is_ampere = vendor == Vendor::Nvidia && warp == 32 && number("sm_", 10) >= 80;
    let is_cdna =
        vendor == Vendor::Amd && warp == 64 && matches!(number("gfx", 16), 0x90a | 0x940..0x1000);
    match dtype {
        DType::F32 if is_ampere => const { (&[portable(128, 64, 4)], &[portable(64, 128, 3)]) },
        // FP8 is widened in registers. With one step in flight, the small tile's are long.
        _ if dtype.is_fp8() && is_ampere => {
            const { (&[Tile { threads: 256, ..mma(128, 128, 128, 1) }], &[mma(64, 64, 256, 1)]) }
        }
        _ if dtype.is_fp8() && is_cdna => {
            const { (&[mfma(256, 128, 512)], &[Tile { step_bytes: 256, ..mfma(64, 64, 256) }]) }
        }
        DType::F16 | DType::Bf16 if is_ampere => {
            const {
                (
                    &[mma(128, 256, 128, 3), mma(128, 256, 64, 4), mma(128, 128, 64, 3)],
                    &[mma(64, 64, 128, 4), mma(64, 64, 128, 2)],
                )
            }
        }
        DType::F16 | DType::Bf16 if is_cdna => {
            const { (&[mfma(256, 128, 512)], &[mfma(64, 64, 256)]) }
        }
        _ => const { (&[portable(128, 64, 1)], &[portable(64, 128, 1)]) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(vendor: Vendor, architecture: &str, warp: usize, shared_kib: usize) -> Device {
        Device {
            vendor,
            ordinal: 0,
            name: String::new(),
            uuid: [0; 16],
            pci: String::new(),
            architecture: architecture.to_owned(),
            multiprocessors: 132,
            warp,
            shared_bytes: shared_kib << 10,
            memory_bytes: 0,
            ticks_per_second: 1,
            has_fabric_handles: false,
        }
    }

    #[test]
    fn an_unknown_gpu_gets_the_best_tile_that_it_can_run() {
        for (device, expected) in [
            (device(Vendor::Nvidia, "sm_130", 32, 227), mma(128, 256, 128, 3)),
            (device(Vendor::Nvidia, "sm_130", 32, 99), mma(128, 256, 64, 4)),
            (device(Vendor::Nvidia, "sm_130", 32, 64), mma(128, 128, 64, 3)),
            (device(Vendor::Nvidia, "sm_75", 32, 64), portable(128, 64, 1)),
            (device(Vendor::Amd, "gfx960", 64, 64), mfma(256, 128, 512)),
            (device(Vendor::Amd, "gfx908", 64, 64), portable(128, 64, 1)),
            (device(Vendor::Amd, "gfx1100", 32, 64), portable(128, 64, 1)),
            (device(Vendor::Musa, "mp_21", 128, 28), portable(128, 64, 1)),
        ] {
            assert_eq!(Tiles::of(&device, DType::Bf16).large, expected, "{}", device.architecture);
            let Tiles { large, small } = Tiles::of(&device, DType::F32);
            assert_eq!([large.instruction, small.instruction], [Instruction::Portable; 2]);
        }
    }

    #[test]
    fn the_large_tile_is_for_products_that_fill_the_gpu() {
        let tiles = Tiles::of(&device(Vendor::Nvidia, "sm_90", 32, 227), DType::Bf16);
        let choose =
            |rows: &[usize], cols| tiles.choose(rows.iter().copied(), [cols].into_iter(), 132);
        assert_eq!(choose(&[4096], 4096), mma(128, 256, 128, 4));
        assert_eq!(choose(&[512], 512), tiles.small);
        assert_eq!(choose(&[8; 8], 16384), tiles.small);
    }
}
