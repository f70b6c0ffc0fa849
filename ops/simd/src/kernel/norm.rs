//! The kernel that adds sums to a residual, and normalises its rows.

use symheap_core::{DType, Op};

use super::extent::{Extent, First, Whole};
use super::fold::{Block, Fold};
use crate::vector::Vector;
use crate::{Rows, Store};

const F32: usize = DType::F32 as usize;
const SUM: usize = Op::Sum as usize;

/// Element `i` of a row is squared into sum `i % CHAINS`, however wide the registers are, so ranks
/// with different CPUs agree.
const CHAINS: usize = 64;

/// The blocks of the narrowest registers that make up the chains.
const MOST_BLOCKS: usize = 8;

/// `DTYPE` is an index into `DType::ALL`. The methods have the terms of [`crate::add_and_normalize`],
/// and require that the CPU has `V`'s instruction set.
pub(crate) struct Norm<const DTYPE: usize>;

#[inline(always)]
fn combine<V: Vector>(a: Block<V>, b: Block<V>, op: Op) -> Block<V> {
    [a[0].combine(b[0], DType::F32, op), a[1].combine(b[1], DType::F32, op)]
}

impl<const DTYPE: usize> Norm<DTYPE> {
    const DTYPE: DType = DType::ALL[DTYPE];

    #[inline(always)]
    pub(crate) unsafe fn run<V: Vector>(rows: &Rows) {
        let lanes = size_of::<Block<V>>() / size_of::<f32>();
        let Rows { hidden, weight, .. } = *rows;
        for row in 0..rows.count {
            // SAFETY: the caller's promise. Each block lies within the row, or is cut to it.
            unsafe {
                let start = row * hidden * Self::DTYPE.size();
                let (residual, output) = (rows.residual.add(start), rows.output.add(start));
                let squares = Self::add::<V>(rows.sums.add(start), residual, hidden);
                let scale = [1.0 / (squares / hidden as f32 + rows.epsilon).sqrt(); 16];
                let scale = [V::load(scale.as_ptr().cast()); 2];
                let mut at = 0;
                while hidden - at >= lanes {
                    Self::scale((residual, weight, output), scale, at, Whole(Store::Cached));
                    at += lanes;
                }
                if at < hidden {
                    Self::scale((residual, weight, output), scale, at, First(hidden - at));
                }
            }
        }
    }

    /// Adds a row to the residual's, and returns the sum of the squares of what that then holds.
    #[inline(always)]
    unsafe fn add<V: Vector>(sums: *const u8, residual: *mut u8, hidden: usize) -> f32 {
        let lanes = size_of::<Block<V>>() / size_of::<f32>();
        const { assert!(MOST_BLOCKS * size_of::<Block<V>>() >= CHAINS * size_of::<f32>()) };
        let mut chains = [0.0_f32; CHAINS];
        // SAFETY: as in `run`, and `CHAINS / lanes` blocks are as large as `chains`.
        unsafe {
            let mut blocks = [[V::load(chains.as_ptr().cast()); 2]; MOST_BLOCKS];
            let mut at = 0;
            while hidden - at >= CHAINS {
                for block in &mut blocks[..CHAINS / lanes] {
                    let squares = Self::add_block(sums, residual, at, Whole(Store::Cached));
                    *block = combine(*block, squares, Op::Sum);
                    at += lanes;
                }
            }
            let chains = chains.as_mut_ptr().cast::<Block<V>>();
            for (index, &block) in blocks[..CHAINS / lanes].iter().enumerate() {
                chains.add(index).write_unaligned(block);
            }
            for (index, at) in (at..hidden).step_by(lanes).enumerate() {
                let squares = Self::add_block(sums, residual, at, First(lanes.min(hidden - at)));
                let chain = chains.add(index);
                chain.write_unaligned(combine(chain.read_unaligned(), squares, Op::Sum));
            }
        }
        for half in [32, 16, 8, 4, 2, 1] {
            for chain in 0..half {
                chains[chain] += chains[chain + half];
            }
        }
        chains[0]
    }

    #[inline(always)]
    unsafe fn add_block<V: Vector>(
        sums: *const u8,
        residual: *mut u8,
        at: usize,
        extent: impl Extent,
    ) -> Block<V> {
        // SAFETY: the caller's promise.
        let kept = unsafe {
            let (sum, old) = (Self::load(sums, at, extent), Self::load(residual, at, extent));
            Self::store(combine(sum, old, Op::Sum), residual, at, extent)
        };
        combine(kept, kept, Op::Product)
    }

    #[inline(always)]
    unsafe fn scale<V: Vector>(
        (residual, weight, output): (*mut u8, *const u8, *mut u8),
        scale: Block<V>,
        at: usize,
        extent: impl Extent,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let unit = combine(Self::load(residual, at, extent), scale, Op::Product);
            let weighted = combine(unit, Self::load(weight, at, extent), Op::Product);
            Self::store(weighted, output, at, extent);
        }
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(row: *const u8, at: usize, extent: impl Extent) -> Block<V> {
        // SAFETY: the caller's promise.
        unsafe { Fold::<DTYPE, F32, SUM>::load(row, at, extent) }
    }

    /// Returns what the block was rounded to.
    #[inline(always)]
    unsafe fn store<V: Vector>(
        block: Block<V>,
        row: *mut u8,
        at: usize,
        extent: impl Extent,
    ) -> Block<V> {
        let block = Fold::<F32, DTYPE, SUM>::finish(block, 1);
        // SAFETY: the caller's promise.
        unsafe { Fold::<F32, DTYPE, SUM>::store(block, row.add(at * Self::DTYPE.size()), extent) };
        if DTYPE == F32 { block } else { V::narrow(block, Self::DTYPE).widen(Self::DTYPE) }
    }
}
