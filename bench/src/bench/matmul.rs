//! Times and checks a fused op, the unfused pair that it replaces, and the local product alone.

use std::ops::Range;

use symheap::{Collective, Matmul, Op, Product};

use super::args::Buffers;
use super::factors::Factors;
use super::local::LocalMatmul;
use super::memory::Array;
use super::number::Number;
use super::shape::Shape;
use super::{Bench, Measured};
use crate::stop::{Stop, together};

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Fused,
    Unfused,
    Local,
}

/// The unfused all-gather comes before the local product, which needs its result.
const VARIANTS: [Variant; 3] = [Variant::Fused, Variant::Unfused, Variant::Local];

/// What both fused ops need besides their buffers.
struct Setup {
    fused: Matmul,
    local: LocalMatmul,
    /// The rows of each rank.
    shards: Vec<usize>,
    own_rows: Range<usize>,
}

impl Setup {
    /// The elements of each rank's shard, if they differ.
    fn uneven_counts(&self, row_len: usize) -> Option<Vec<usize>> {
        let is_even = self.shards.first() == self.shards.last();
        (!is_even).then(|| self.shards.iter().map(|rows| rows * row_len).collect())
    }
}

/// All variants share one set of buffers, so that they have the same memory to go through.
impl<'a> Bench<'a> {
    pub(super) fn all_gather_matmul<T: Number>(&self, shape: Shape) -> Result<Measured, Stop> {
        let (Self { world, args, queue, .. }, Shape { m, n, k }) = (*self, shape);
        let (setup, stream) = (self.setup(shape)?, queue.stream());
        let factors = Factors::new(shape, 0, world.rank().index());
        let counts = setup.uneven_counts(k);
        let all_gather =
            counts.as_deref().map_or(Collective::all_gather(), Collective::all_gather_uneven);

        // Every rank allocates as many rows as the first has, and some use one less.
        let own_a = |row, l| factors.a((setup.own_rows.start + row) % m, l);
        let shard = self.matrix::<T>(args.buffers, (setup.shards[0], k), own_a)?;
        let gathered = Array::new(world, args.buffers, m * k)?;
        let weights = self.matrix(Buffers::User, (k, n), |l, column| factors.b(l, column))?;
        let output = Array::new(world, Buffers::User, m * n)?;

        let input = shard.raw(setup.own_rows.len() * k);
        let products = [Product::new(weights.raw(k * n), output.raw(m * n), n)];
        // SAFETY: the arrays outlive `compare`, which waits for each call that it makes.
        let call = |variant| unsafe {
            if variant == Variant::Fused {
                let fused = &setup.fused;
                return Ok(world.all_gather_matmul_raw(fused, input, &products, None, stream)?);
            } else if variant == Variant::Unfused {
                world.run_raw(&all_gather, input, gathered.raw(m * k), stream)?;
            }
            setup.local.multiply(shape, [&gathered, &weights, &output], queue)
        };
        self.compare(&call, &|_| (&output, m * n), &|_, index| {
            T::from_integer(factors.product(index / n, index % n).into())
        })
    }

    pub(super) fn matmul_reduce_scatter<T: Number>(&self, shape: Shape) -> Result<Measured, Stop> {
        let (Self { world, args, queue, .. }, Shape { m, n, k }) = (*self, shape);
        let (setup, stream) = (self.setup(shape)?, queue.stream());
        let all: Vec<_> = (0..world.size()).map(|rank| Factors::new(shape, rank, rank)).collect();
        let own = &all[world.rank().index()];
        let reduce_scatter = match setup.uneven_counts(n) {
            Some(counts) => Collective::reduce_scatter_uneven(Op::Sum, &counts),
            None => Collective::reduce_scatter(Op::Sum),
        };

        let input = self.matrix::<T>(args.buffers, (m, k), |row, l| own.a(row, l))?;
        let weights = self.matrix(Buffers::User, (k, n), |l, column| own.b(l, column))?;
        let partial = Array::new(world, args.buffers, m * n)?;
        let output = Array::new(world, Buffers::User, setup.shards[0] * n)?;

        let own_len = setup.own_rows.len() * n;
        let product = Product::new(weights.raw(k * n), output.raw(own_len), n);
        // SAFETY: the arrays outlive `compare`, which waits for each call that it makes.
        let call = |variant| unsafe {
            if variant == Variant::Fused {
                let input = input.raw(m * k);
                return Ok(world.matmul_reduce_scatter_raw(
                    &setup.fused,
                    input,
                    &product,
                    stream,
                )?);
            }
            setup.local.multiply(shape, [&input, &weights, &partial], queue)?;
            if variant == Variant::Unfused {
                world.run_raw(&reduce_scatter, partial.raw(m * n), product.output, stream)?;
            }
            Ok(())
        };
        let result = |variant| match variant {
            Variant::Local => (&partial, m * n),
            _ => (&output, own_len),
        };
        self.compare(&call, &result, &|variant, index| {
            let (row, column) = (index / n, index % n);
            let terms =
                all.iter().map(|rank| rank.product(setup.own_rows.start + row, column).into());
            T::from_integer(match variant {
                Variant::Fused => terms.sum(),
                // Here each rank's product is rounded before the sum.
                Variant::Unfused => terms.map(|term| T::from_integer(term).to_integer()).sum(),
                Variant::Local => own.product(row, column).into(),
            })
        })
    }

    fn setup(&self, Shape { m, k, .. }: Shape) -> Result<Setup, Stop> {
        let world = self.world;
        Ok(Setup {
            fused: self.args.algorithm.into_iter().fold(Matmul::new(m, k), Matmul::algorithm),
            local: together(world, LocalMatmul::new(self.queue))?,
            shards: (0..world.size()).map(|rank| world.shard(m, rank).len()).collect(),
            own_rows: world.shard(m, world.rank()),
        })
    }

    /// A row-major matrix.
    fn matrix<T: Number>(
        &self,
        kind: Buffers,
        (rows, columns): (usize, usize),
        element: impl Fn(usize, usize) -> i64,
    ) -> Result<Array<'a, T>, Stop> {
        let element = |index| T::from_integer(element(index / columns, index % columns).into());
        Array::filled(self.world, kind, rows * columns, &element)
    }

    /// `result` gives the array that a variant writes, and how many of its elements.
    fn compare<'r, T: Number>(
        &self,
        call: &dyn Fn(Variant) -> Result<(), Stop>,
        result: &dyn Fn(Variant) -> (&'r Array<'r, T>, usize),
        expected: &dyn Fn(Variant, usize) -> T,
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
            let ((output, len), expected) = (result(variant), &|index| expected(variant, index));
            together(self.world, output.poison(len, expected))?;
            run(variant, 1)?;
            wrong += output.count_wrong(len, expected)?;
        }
        Ok(Measured { algorithm, time_us, wrong, unfused_us, matmul_us, per_put: None })
    }
}
