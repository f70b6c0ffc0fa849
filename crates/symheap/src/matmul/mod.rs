//! Matmuls fused with their communication.

mod check;
mod describe;
mod run;

use std::ops::Range;

use symheap_core::{DType, Rank, Result};
use symheap_ops::{Kind, even_shard};

use crate::team::Calls;
use crate::{Element, Input, Output, Pending, RawSlice, Stream, Team};

pub use describe::{GatherOperands, Matmul, Product};

/// Fused ops, on `f32`, [`F16`](crate::F16) or [`Bf16`](crate::Bf16). They are collective calls.
///
/// Products accumulate in f32 and round once, and repeat bit for bit on one kind of CPU or GPU.
/// With the copy-engine algorithm they do so while the matrices keep their alignment.
impl Team {
    /// The rows or columns, of `total`, that a [`Matmul`] gives `rank` unless it names the shards.
    /// They are equal, but that lower ranks get one more if some are left over.
    ///
    /// ```
    /// # use symheap::{Config, World};
    /// # World::threads(3, Config::new(), |world| {
    /// assert_eq!([0, 1, 2].map(|rank| world.shard(8, rank)), [0..3, 3..6, 6..8]);
    /// # Ok(()) })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn shard(&self, total: usize, rank: impl Into<Rank>) -> Range<usize> {
        even_shard(total, rank.into().index(), self.size())
    }

    /// `C = gather(A) × B` for each of `products`, where `input` is this rank's shard of A.
    ///
    /// Each rank has its own weights, and gets all rows of its C. An `input` in the heap is read by
    /// its peers where it is. If `gathered` is given, it receives all of A.
    ///
    /// ```
    /// # use symheap::{Config, Matmul, Product, World};
    /// # World::threads(2, Config::new(), |world| {
    /// let row = [[1.0_f32, 2.0], [3.0, 4.0]][world.rank().index()];
    /// let (weights, mut c) = ([1.0, 0.0, 1.0, 1.0], [0.0; 4]);
    /// let products = &mut [Product::new(&weights, &mut c, 2)];
    /// world.all_gather_matmul(&Matmul::new(2, 2), &row, products, None)?;
    /// assert_eq!(c, [3.0, 2.0, 7.0, 4.0]);
    /// # Ok(()) })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn all_gather_matmul<T: Element, W: Input<T>, C: Output<T>>(
        &self,
        matmul: &Matmul,
        input: &(impl Input<T> + ?Sized),
        products: &mut [Product<W, C>],
        mut gathered: Option<C>,
    ) -> Result<()> {
        self.call(|calls| self.gather_typed(calls, matmul, input, products, gathered.as_mut()))
    }

    /// Sums every rank's `input × B`, and gives each rank its shard of the rows.
    ///
    /// The sum follows the same tree as a reduction's. The bias is added once, after it.
    ///
    /// ```
    /// # use symheap::{Config, Matmul, Product, World};
    /// # World::threads(2, Config::new(), |world| {
    /// let (column, weights, mut row) = ([1.0_f32, 10.0], [1.0, 2.0], [0.0; 2]);
    /// let product = &mut Product::new(&weights, &mut row, 2);
    /// world.matmul_reduce_scatter(&Matmul::new(2, 1), &column, product)?;
    /// assert_eq!(row, [[2.0, 4.0], [20.0, 40.0]][world.rank().index()]);
    /// # Ok(()) })?; Ok::<(), symheap::Error>(())
    /// ```
    pub fn matmul_reduce_scatter<T: Element, W: Input<T>, C: Output<T>>(
        &self,
        matmul: &Matmul,
        input: &(impl Input<T> + ?Sized),
        product: &mut Product<W, C>,
    ) -> Result<()> {
        // SAFETY: all are borrowed for the call, the output exclusively.
        self.call(|calls| unsafe {
            self.scatter_checked(calls, matmul, (input.readable()?, product.raw()?), None)
        })
    }

    /// Starts an all-gather-matmul.
    pub fn start_all_gather_matmul<T, I, W, C>(
        &self,
        matmul: &Matmul,
        input: I,
        products: Vec<Product<W, C>>,
        gathered: Option<C>,
    ) -> Pending<GatherOperands<I, W, C>>
    where
        T: Element,
        I: Input<T> + Send + 'static,
        W: Input<T> + Send + 'static,
        C: Output<T> + Send + 'static,
    {
        let matmul = matmul.clone();
        self.start_call(
            (input, products, gathered),
            move |team, calls, (input, products, gathered)| {
                team.gather_typed(calls, &matmul, input, products, gathered.as_mut())
            },
        )
    }

    /// Starts a matmul-reduce-scatter.
    pub fn start_matmul_reduce_scatter<T, I, W, C>(
        &self,
        matmul: &Matmul,
        input: I,
        product: Product<W, C>,
    ) -> Pending<(I, Product<W, C>)>
    where
        T: Element,
        I: Input<T> + Send + 'static,
        W: Input<T> + Send + 'static,
        C: Output<T> + Send + 'static,
    {
        let matmul = matmul.clone();
        self.start_call((input, product), move |team, calls, (input, product)| {
            // SAFETY: the job owns them all.
            unsafe {
                team.scatter_checked(calls, &matmul, (input.readable()?, product.raw()?), None)
            }
        })
    }

    /// Gets a GPU ready for all-gather-matmuls of this shape, by any weights: they then compile and
    /// allocate nothing, and need no meeting of the hosts. It is a collective call.
    pub fn prepare_all_gather_matmul(&self, matmul: &Matmul, dtype: DType) -> Result<()> {
        self.prepare_fused(matmul, (Kind::AllGatherMatmul, dtype), 0)
    }

    /// Does the same for matmul-reduce-scatters whose weights have `n` columns.
    pub fn prepare_matmul_reduce_scatter(
        &self,
        matmul: &Matmul,
        dtype: DType,
        n: usize,
    ) -> Result<()> {
        self.prepare_fused(matmul, (Kind::MatmulReduceScatter, dtype), n)
    }

    /// An all-gather-matmul on raw memory.
    ///
    /// On a GPU it is queued on `stream`, as [`run_raw`](Self::run_raw) describes. Unless it was
    /// [prepared](Self::prepare_all_gather_matmul), a shape that needs a larger workspace than any
    /// before it first waits for all members to make the call.
    ///
    /// # Safety
    /// The inputs are readable and the outputs writable, and nothing else writes the former or uses
    /// the latter until the call has run.
    pub unsafe fn all_gather_matmul_raw(
        &self,
        matmul: &Matmul,
        input: RawSlice,
        products: &[Product<RawSlice, RawSlice>],
        gathered: Option<RawSlice>,
        stream: Stream,
    ) -> Result<()> {
        let products = &mut products.iter().copied().map(Ok);
        // SAFETY: passed on to the caller.
        self.call(|calls| unsafe {
            self.gather_checked(calls, matmul, (input, products, gathered), Some(stream))
        })
    }

    /// A matmul-reduce-scatter on raw memory.
    ///
    /// # Safety
    /// As for [`all_gather_matmul_raw`](Self::all_gather_matmul_raw).
    pub unsafe fn matmul_reduce_scatter_raw(
        &self,
        matmul: &Matmul,
        input: RawSlice,
        product: &Product<RawSlice, RawSlice>,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.call(|calls| unsafe {
            self.scatter_checked(calls, matmul, (input, *product), Some(stream))
        })
    }

    fn gather_typed<T: Element, W: Input<T>, C: Output<T>>(
        &self,
        calls: &mut Calls,
        matmul: &Matmul,
        input: &(impl Input<T> + ?Sized),
        products: &mut [Product<W, C>],
        gathered: Option<&mut C>,
    ) -> Result<()> {
        let (products, gathered) =
            (&mut products.iter_mut().map(Product::raw), gathered.map(C::writable).transpose()?);
        // SAFETY: all are borrowed for the call, the outputs exclusively.
        unsafe { self.gather_checked(calls, matmul, (input.readable()?, products, gathered), None) }
    }
}
