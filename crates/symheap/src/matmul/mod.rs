//! Matmuls fused with their communication.

mod check;
mod describe;

use std::ops::Range;

use symheap_core::{Rank, Result};
use symheap_ops::{Axis, GatherMatmul, Kind, ScatterMatmul, even_shard};

use crate::team::Calls;
use crate::{Element, Input, Output, Pending, RawSlice, Stream, Team};

pub use describe::{GatherOperands, Matmul, Product};

type RawProduct = Product<RawSlice, RawSlice>;

/// Fused ops, on `f32`, [`F16`](crate::F16) or [`Bf16`](crate::Bf16). They are collective calls.
///
/// Products accumulate in f32 and round once, and repeat bit for bit on one kind of CPU.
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
            self.scatter_checked(calls, matmul, input.readable()?, product.raw()?)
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
            unsafe { team.scatter_checked(calls, &matmul, input.readable()?, product.raw()?) }
        })
    }

    /// An all-gather-matmul on raw memory.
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
        self.call(|calls| {
            stream.check().map_err(|reason| self.refusal(Kind::AllGatherMatmul, reason))?;
            // SAFETY: passed on to the caller.
            unsafe {
                self.gather_checked(
                    calls,
                    matmul,
                    input,
                    &mut products.iter().copied().map(Ok),
                    gathered,
                )
            }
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
        self.call(|calls| {
            stream.check().map_err(|reason| self.refusal(Kind::MatmulReduceScatter, reason))?;
            // SAFETY: passed on to the caller.
            unsafe { self.scatter_checked(calls, matmul, input, *product) }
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
        unsafe { self.gather_checked(calls, matmul, input.readable()?, products, gathered) }
    }

    /// # Safety
    /// As for `all_gather_matmul_raw`.
    unsafe fn gather_checked(
        &self,
        calls: &mut Calls,
        matmul: &Matmul,
        input: RawSlice,
        products: &mut dyn Iterator<Item = Result<RawProduct>>,
        gathered: Option<RawSlice>,
    ) -> Result<()> {
        let refuse = |reason| self.refusal(Kind::AllGatherMatmul, reason);
        let sharding = matmul.sharding(self.size(), self.timeout()).map_err(refuse)?;
        let (rows, k, dtype) = (matmul.batches * matmul.m, matmul.k, input.dtype);
        let own = sharding.shard(self.group().me(), self.size()).len();
        let shape = if matmul.axis == Axis::Rows { (matmul.batches * own, k) } else { (rows, own) };
        let shard =
            check::matrix("input", input, dtype, shape, matmul.input_stride).map_err(refuse)?;
        let gathered = gathered.map(|data| {
            check::matrix("gathered A", data, dtype, (rows, k), matmul.gathered_stride)
        });
        let gathered = gathered.transpose().map_err(refuse)?;
        calls.products.clear();
        for product in products {
            calls.products.push(product?.check(dtype, rows, k).map_err(refuse)?);
        }
        check::check_apart(shard, &calls.products, rows, gathered).map_err(refuse)?;
        let call = GatherMatmul {
            sharding,
            shard,
            products: &calls.products,
            gathered: gathered.map(check::target),
        };
        // SAFETY: the shapes and overlaps are checked; the rest is the caller's promise.
        unsafe { calls.session.all_gather_matmul(&call) }
    }

    /// # Safety
    /// As for `all_gather_matmul_raw`.
    unsafe fn scatter_checked(
        &self,
        calls: &mut Calls,
        matmul: &Matmul,
        input: RawSlice,
        product: RawProduct,
    ) -> Result<()> {
        let checked = matmul.sharding(self.size(), self.timeout()).and_then(|sharding| {
            if matmul.axis != Axis::Rows {
                return Err(format!("it shards rows, not {}", matmul.axis));
            }
            let (rows, own) = (
                matmul.batches * matmul.m,
                matmul.batches * sharding.shard(self.group().me(), self.size()).len(),
            );
            check::check_size("the sum", rows, product.n)?;
            let input =
                check::matrix("input", input, input.dtype, (rows, matmul.k), matmul.input_stride)?;
            let product = product.check(input.dtype, own, matmul.k)?;
            check::check_apart(input, &[product], own, None).map(|()| ScatterMatmul {
                sharding,
                input,
                product,
            })
        });
        let call = checked.map_err(|reason| self.refusal(Kind::MatmulReduceScatter, reason))?;
        // SAFETY: the shapes and overlaps are checked; the rest is the caller's promise.
        unsafe { calls.session.matmul_reduce_scatter(&call) }
    }
}
