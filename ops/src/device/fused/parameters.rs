//! The structs of `kernels/matmul/job.h` and `link.h`.

use bytemuck::{Pod, Zeroable};
use symheap_device::MOST_MEMBERS;

/// What one launch takes.
pub const MOST_PRODUCTS: usize = 8;

/// The flags of a staged all-gather-matmul. With more rows of tiles, several share one.
pub const MOST_BANDS: usize = 2048;

/// The room for the kernels' counters and flags, at the start of a workspace.
pub const BOARD_BYTES: usize = 12 << 10;

/// The strips of all members' shards, in a team with far members.
pub const MOST_FLAGS: usize = 4096;
pub const FLAG_BYTES: usize = MOST_FLAGS * size_of::<u64>();

/// What follows the board in such a team: the routes, and a flag and a count for each strip.
pub const DEPOT_BYTES: usize =
    (size_of::<Routes>() + FLAG_BYTES + MOST_FLAGS * size_of::<u32>()).next_multiple_of(128);

/// Rows in device memory.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Matrix {
    pub address: usize,
    /// The bytes from one row to the next.
    pub pitch: usize,
}

impl Matrix {
    /// The part from `row` on, less the first `bytes` of each row.
    pub fn from(self, row: usize, bytes: usize) -> Self {
        Self { address: self.address + row * self.pitch + bytes, ..self }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Product {
    pub weights: Matrix,
    pub output: Matrix,
    pub bias: usize,
    pub scales: usize,
    pub cols: u32,
    pub is_transposed: u8,
    /// 0 for none.
    pub activation: u8,
    pub has_scale_per_col: u8,
    pub is_e5m2: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowCopy {
    pub from: Matrix,
    pub to: Matrix,
    pub first_row: u32,
    pub rows: u32,
    pub cols: u32,
    pub run: u32,
    pub gap: u32,
    pub has_gaps_from: u16,
    pub has_gaps_to: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Routes {
    pub memory: usize,
    pub keys: [u64; MOST_MEMBERS],
    pub nic_keys: [u64; MOST_MEMBERS],
    pub depots: [usize; MOST_MEMBERS],
    pub members: [u8; MOST_MEMBERS],
    pub ends: [u8; MOST_MEMBERS],
    pub domains: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LinkJob {
    pub first_slot: usize,
    pub slot_bytes: usize,
    pub strip_rows: u32,
    pub rounds: u32,
    pub sends: u32,
    pub first_round: u32,
    pub end_round: u32,
    pub first_flag: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Job {
    pub board: usize,
    pub depot: usize,
    pub input: Matrix,
    pub buffer: Matrix,
    pub partials: Matrix,
    pub offer: Matrix,
    pub gathered: Matrix,
    pub scales: usize,
    pub announcement: [u64; 2],
    pub link: LinkJob,
    pub partials_link: LinkJob,
    pub products: [Product; MOST_PRODUCTS],
    pub tile_cols: u32,
    pub rows: u32,
    pub cols: u32,
    pub depth: u32,
    pub output: u8,
    pub output_elements: u8,
    pub has_scale_per_row: u8,
    pub is_e5m2: u8,
    pub batches: u32,
    pub is_by_rows: u32,
    pub is_staged: u32,
    pub is_last: u32,
    pub fetchers: u32,
    pub strip_rows: u32,
    pub band_rows: u32,
    pub rounds: u32,
    pub group_rows: u32,
    pub me: u32,
    pub size: u32,
    pub near: u32,
    pub starts: [u32; MOST_MEMBERS + 1],
    pub order: [u8; MOST_MEMBERS],
}

impl Job {
    /// At most [`MOST_PRODUCTS`], for tiles of `cols` columns.
    pub fn set_products(&mut self, products: &[Product], cols: usize) {
        self.products[..products.len()].copy_from_slice(products);
        self.tile_cols = products.iter().map(|product| product.cols.div_ceil(cols as u32)).sum();
    }
}
