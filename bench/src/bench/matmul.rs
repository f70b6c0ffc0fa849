//! Times and checks a fused matmul, the unfused pair that it replaces, and the local product alone.
//!
//! All three share one set of buffers, so that they have the same memory to go through. The
//! unfused pair is spared what would take it a third pass: the activation, and interleaving
//! gathered columns.

use symheap::{Axis, Collective, Matmul, Op, Product, RawFactor, RawSlice};

use super::args::{Buffers, Gathered};
use super::factors::Factors;
use super::local::LocalMatmul;
use super::operands::Operands;
use super::operation::Operation;
use super::shape::Shape;
use super::tensor::{Tensor, round, spacing};
use super::{Bench, Measured};
use crate::activation::{self, activate};
use crate::stop::{Stop, together};

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Fused,
    Unfused,
    Local,
}

/// The unfused all-gather comes before the local product, which needs its result.
const VARIANTS: [Variant; 3] = [Variant::Fused, Variant::Unfused, Variant::Local];

impl Bench<'_> {
    pub(super) fn matmul(&self, shape: Shape) -> Result<Measured, Stop> {
        let local = &together(self.world, LocalMatmul::new(self.queue, self.args))?;
        match self.operation {
            Operation::AllGatherMatmul => self.gather_then_multiply(shape, local),
            _ => self.multiply_then_share(shape, local),
        }
    }

    fn gather_then_multiply(&self, shape: Shape, local: &LocalMatmul) -> Result<Measured, Stop> {
        let (Self { world, args, queue, .. }, Shape { m, n, k }) = (*self, shape);
        let (own_rows, stream) = (world.shard(m, world.rank()), queue.stream());
        let factors = Factors::new(shape, 0, world.rank().index());
        let counts = self.uneven_counts(m, k);
        let all_gather =
            counts.as_deref().map_or(Collective::all_gather(), Collective::all_gather_uneven);

        // Every rank allocates as many rows as the first has, and some use one less.
        let shard =
            Tensor::new(world, args.buffers, args.factor_dtype(), world.shard(m, 0).len() * k)?
                .with(&|index| factors.a((own_rows.start + index / k) % m, index % k) as f64)?;
        let gathered = Tensor::new(world, args.buffers, args.factor_dtype(), m * k)?;
        let operands = Operands::new(self, shape, &factors)?;
        let output = Tensor::new(world, Buffers::User, args.dtype, m * n)?;

        let (matmul, shard) = (self.describe(m, k), shard.first(own_rows.len() * k));
        let (input, products) = (operands.input(shard), [self.product(&operands, output.raw(), n)]);
        // SAFETY: the tensors outlive `compare`, which waits for each call that it makes.
        let call = |variant| unsafe {
            if variant == Variant::Fused {
                return Ok(world.all_gather_matmul_raw(&matmul, input, &products, None, stream)?);
            } else if variant == Variant::Unfused {
                world.run_raw(&all_gather, shard, gathered.raw(), stream)?;
            }
            local.multiply(&gathered, &operands, &output, queue)
        };
        self.compare(&call, &|_| (&output, m * n), &|_, index| {
            let (row, column) = (index / n, index % n);
            factors.product(row, column) as f64 * operands.scale(row, column)
        })
    }

    fn multiply_then_share(&self, shape: Shape, local: &LocalMatmul) -> Result<Measured, Stop> {
        let (Self { world, args, queue, operation, .. }, Shape { m, n, k }) = (*self, shape);
        let (me, size, stream) = (world.rank().index(), world.size(), queue.stream());
        let all: Vec<_> = (0..size).map(|rank| Factors::new(shape, rank, rank)).collect();
        let own_rows = world.shard(m, me);
        // The plain collective, the fused op, and the rows and columns of this rank's output.
        let (collective, matmul, rows, columns) = match (operation, args.axis) {
            (Operation::MatmulReduceScatter, _) => {
                let reduce_scatter = match self.uneven_counts(m, n) {
                    Some(counts) => Collective::reduce_scatter_uneven(Op::Sum, &counts),
                    None => Collective::reduce_scatter(Op::Sum),
                };
                (reduce_scatter, self.describe(m, k), own_rows.clone(), n)
            }
            (Operation::MatmulAllReduce, _) => {
                (Collective::all_reduce(Op::Sum), self.describe(m, k), 0..m, n)
            }
            (_, Some(Gathered::Columns)) => {
                (Collective::all_gather(), self.describe(m, k).axis(Axis::Columns), 0..m, size * n)
            }
            _ => (Collective::all_gather(), self.describe(size * m, k), 0..size * m, n),
        };

        let own_a = Tensor::new(world, args.buffers, args.factor_dtype(), m * k)?
            .with(&|index| all[me].a(index / k, index % k) as f64)?;
        let operands = Operands::new(self, shape, &all[me])?;
        let partial = Tensor::new(world, args.buffers, args.dtype, m * n)?;
        let len = rows.len() * columns;
        let output = match operation {
            Operation::MatmulReduceScatter => {
                Tensor::new(world, Buffers::User, args.dtype, world.shard(m, 0).len() * n)
            }
            _ => Tensor::new(world, args.buffers, args.dtype, len),
        }?;

        let input = operands.input(own_a.raw());
        let product = &self.product(&operands, output.first(len), columns);
        // SAFETY: the tensors outlive `compare`, which waits for each call that it makes.
        let call = |variant| unsafe {
            if variant == Variant::Fused {
                return Ok(match operation {
                    Operation::MatmulReduceScatter => {
                        world.matmul_reduce_scatter_raw(&matmul, input, product, stream)
                    }
                    Operation::MatmulAllReduce => {
                        world.matmul_all_reduce_raw(&matmul, input, product, stream)
                    }
                    _ => world.matmul_all_gather_raw(&matmul, input, product, stream),
                }?);
            }
            local.multiply(&own_a, &operands, &partial, queue)?;
            if variant == Variant::Unfused {
                world.run_raw(&collective, partial.raw(), product.output, stream)?;
            }
            Ok(())
        };
        let result = |variant| match variant {
            Variant::Local => (&partial, m * n),
            _ => (&output, len),
        };
        let term = |rank: usize, row, column| {
            all[rank].product(row, column) as f64 * operands.scale(row, column)
        };
        self.compare(&call, &result, &|variant, index| {
            let (row, column) = (index / n, index % n);
            let terms = (0..size).map(|rank| term(rank, rows.start + row, column));
            match (variant, operation == Operation::MatmulAllGather) {
                (Variant::Local, _) => term(me, row, column),
                (Variant::Fused, true) if columns > n => term(row % size, row / size, column),
                (_, true) => term(row / m, row % m, column),
                (Variant::Fused, false) => terms.sum(),
                // Here each rank's product is rounded before the sum.
                (Variant::Unfused, false) => terms.map(|term| round(args.dtype, term)).sum(),
            }
        })
    }

    fn describe(&self, m: usize, k: usize) -> Matmul {
        self.args.algorithm.into_iter().fold(Matmul::new(m, k), Matmul::algorithm)
    }

    fn product(
        &self,
        operands: &Operands,
        output: RawSlice,
        n: usize,
    ) -> Product<RawFactor, RawSlice> {
        self.args.activation.into_iter().fold(operands.product(output, n), Product::activation)
    }

    /// The elements of each rank's shard of the rows, if they differ.
    fn uneven_counts(&self, rows: usize, row_len: usize) -> Option<Vec<usize>> {
        let (world, size) = (self.world, self.world.size());
        let count = |rank| world.shard(rows, rank).len() * row_len;
        (!rows.is_multiple_of(size)).then(|| (0..size).map(count).collect())
    }

    /// `result` gives the tensor that a variant writes, and how many of its elements. `sum` gives
    /// an element before its activation and rounding.
    fn compare<'r>(
        &self,
        call: &dyn Fn(Variant) -> Result<(), Stop>,
        result: &dyn Fn(Variant) -> (&'r Tensor<'r>, usize),
        sum: &dyn Fn(Variant, usize) -> f64,
    ) -> Result<Measured, Stop> {
        let run = |variant, calls| self.queue.repeat(calls, || call(variant));
        // BLAS loads its kernels on first use, which waits for all that run on the GPU. So no rank
        // may be spinning for this one yet.
        together(self.world, run(Variant::Local, 1))?;
        run(Variant::Fused, 1)?;
        let algorithm = self.world.last_algorithm();
        let mut batch = |variant: usize, calls| run(VARIANTS[variant], calls);
        let [time_us, unfused_us, matmul_us] = self.timer().time_in_turn(&mut batch)?;
        let mut wrong = 0;
        for variant in VARIANTS {
            let (output, len) = result(variant);
            output.poison()?;
            run(variant, 1)?;
            let activation = self.args.activation.filter(|_| variant == Variant::Fused);
            wrong += output.count_wrong(len, &|index| {
                let sum = sum(variant, index);
                let value = round(output.dtype, activate(activation, sum));
                let slack = |_| activation::TOLERANCE * sum.abs() + spacing(output.dtype, value);
                (value, activation.map_or(0.0, slack))
            })?;
        }
        Ok(Measured { algorithm, unfused_us, matmul_us, ..Measured::new(time_us, wrong) })
    }
}
