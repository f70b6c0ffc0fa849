//! Checks a fused call, and hands it to the host or to the GPU.

use symheap_core::{DType, Result};
use symheap_ops::{Axis, GatherMatmul, Kind, ScatterMatmul};

use super::{Matmul, Product, check};
use crate::team::Calls;
use crate::{RawSlice, Stream, Team};

type RawProduct = Product<RawSlice, RawSlice>;

/// The input, the products and the gathered A.
type RawOperands<'a> =
    (RawSlice, &'a mut dyn Iterator<Item = Result<RawProduct>>, Option<RawSlice>);

impl Team {
    pub(super) fn prepare_fused(
        &self,
        matmul: &Matmul,
        (kind, dtype): (Kind, DType),
        n: usize,
    ) -> Result<()> {
        self.call(|calls| {
            let problem = matmul.problem(self, (kind, dtype), n);
            let problem = problem.map_err(|reason| self.refusal(kind, reason))?;
            match self.launching(kind, None)? {
                Some(launching) => calls.session.prepare_fused_on_device(&problem, launching),
                None => Ok(()),
            }
        })
    }

    /// # Safety
    /// As for `all_gather_matmul_raw`.
    pub(super) unsafe fn gather_checked(
        &self,
        calls: &mut Calls,
        matmul: &Matmul,
        (input, products, gathered): RawOperands<'_>,
        stream: Option<Stream>,
    ) -> Result<()> {
        const KIND: Kind = Kind::AllGatherMatmul;
        let (launching, dtype) = (self.launching(KIND, stream)?, input.dtype);
        let refuse = |reason| self.refusal(KIND, reason);
        let reach = |data| self.expect_reachable(KIND, data, launching.as_ref());
        let problem = matmul.problem(self, (KIND, dtype), 0).map_err(refuse)?;
        let (sharding, rows, k) = (problem.sharding, problem.rows, matmul.k);
        let own = sharding.shard(self.group().me(), self.size()).len();
        let shape = if matmul.axis == Axis::Rows { (matmul.batches * own, k) } else { (rows, own) };
        let shard =
            check::matrix("input", input, dtype, shape, matmul.input_stride).map_err(refuse)?;
        let kept = gathered.map(|data| {
            check::matrix("gathered A", data, dtype, (rows, k), matmul.gathered_stride)
        });
        let kept = kept.transpose().map_err(refuse)?;
        [input].into_iter().chain(gathered).try_for_each(reach)?;
        calls.products.clear();
        for product in products {
            let product = product?;
            calls.products.push(product.check(dtype, rows, k).map_err(refuse)?);
            product.buffers().try_for_each(reach)?;
        }
        check::check_apart(shard, &calls.products, rows, kept).map_err(refuse)?;
        let Calls { session, products, .. } = calls;
        let call = GatherMatmul { sharding, shard, products, gathered: kept.map(check::target) };
        // SAFETY: the shapes and overlaps are checked; the rest is the caller's promise.
        unsafe {
            match launching {
                Some(launching) => session.all_gather_matmul_on_device(&problem, &call, launching),
                None => session.all_gather_matmul(&call),
            }
        }
    }

    /// # Safety
    /// As for `all_gather_matmul_raw`.
    pub(super) unsafe fn scatter_checked(
        &self,
        calls: &mut Calls,
        matmul: &Matmul,
        (input, product): (RawSlice, RawProduct),
        stream: Option<Stream>,
    ) -> Result<()> {
        const KIND: Kind = Kind::MatmulReduceScatter;
        let (launching, dtype) = (self.launching(KIND, stream)?, input.dtype);
        let refuse = |reason| self.refusal(KIND, reason);
        let problem = matmul.problem(self, (KIND, dtype), product.n).map_err(refuse)?;
        let (sharding, shape) = (problem.sharding, (problem.rows, matmul.k));
        let own = matmul.batches * sharding.shard(self.group().me(), self.size()).len();
        let call = ScatterMatmul {
            sharding,
            input: check::matrix("input", input, dtype, shape, matmul.input_stride)
                .map_err(refuse)?,
            product: product.check(dtype, own, matmul.k).map_err(refuse)?,
        };
        check::check_apart(call.input, &[call.product], own, None).map_err(refuse)?;
        let reach = |data| self.expect_reachable(KIND, data, launching.as_ref());
        product.buffers().chain([input]).try_for_each(reach)?;
        let session = &mut calls.session;
        // SAFETY: the shapes and overlaps are checked; the rest is the caller's promise.
        unsafe {
            if let Some(launching) = launching {
                return session.matmul_reduce_scatter_on_device(&problem, &call, launching);
            }
            session.matmul_reduce_scatter(&call)
        }
    }
}

impl RawProduct {
    fn buffers(&self) -> impl Iterator<Item = RawSlice> + use<> {
        [self.weights, self.output].into_iter().chain(self.bias)
    }
}
