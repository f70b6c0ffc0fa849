//! Times and checks a fused op, the unfused pair that it replaces, and the local product alone.

use std::ops::Range;

use symheap::{Collective, Input, Matmul, Op, Output, Product, Team};

use super::factors::Factors;
use super::memory::Memory;
use super::number::{Number, count_wrong, poison};
use super::pages::Pages;
use super::shape::Shape;
use super::timing::repeat;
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

/// One rank's buffers, which all variants share so that they have the same memory to go through.
trait Operands<T> {
    fn run(&mut self, variant: Variant, calls: usize) -> Result<(), Stop>;
    fn output(&mut self, variant: Variant) -> symheap::Result<&mut [T]>;
}

/// What both fused ops need besides their buffers.
struct Setup<'a> {
    world: &'a Team,
    /// This rank by itself: a fused op on it is just the matmul.
    alone: Team,
    shape: Shape,
    fused: Matmul,
    local: Matmul,
    /// The rows of each rank.
    shards: Vec<usize>,
    own_rows: Range<usize>,
}

impl Setup<'_> {
    fn multiply<T: Number>(
        &self,
        a: &impl Input<T>,
        product: &mut [Product<&[T], impl Output<T>>; 1],
    ) -> Result<(), Stop> {
        self.alone.all_gather_matmul(&self.local, a, product, None).map_err(Stop::local)
    }

    /// The elements of each rank's shard, if they differ.
    fn uneven_counts(&self, row_len: usize) -> Option<Vec<usize>> {
        let is_even = self.shape.m.is_multiple_of(self.shards.len());
        (!is_even).then(|| self.shards.iter().map(|rows| rows * row_len).collect())
    }
}

struct Gather<'a, T, M> {
    setup: &'a Setup<'a>,
    all_gather: Collective,
    shard: M,
    gathered: M,
    weights: Pages<T>,
    output: Pages<T>,
}

impl<T: Number, M: Memory<T>> Operands<T> for Gather<'_, T, M> {
    fn run(&mut self, variant: Variant, calls: usize) -> Result<(), Stop> {
        let (setup, Shape { m, n, k }) = (self.setup, self.setup.shape);
        let shard = self.shard.input(setup.own_rows.len() * k)?;
        let product = &mut [Product::new(&*self.weights, &mut *self.output, n)];
        repeat(calls, || {
            if variant == Variant::Fused {
                return Ok(setup.world.all_gather_matmul(&setup.fused, &shard, product, None)?);
            } else if variant == Variant::Unfused {
                setup.world.run(&self.all_gather, &shard, &mut self.gathered.output(m * k)?)?;
            }
            setup.multiply(&self.gathered.input(m * k)?, product)
        })
    }

    fn output(&mut self, _: Variant) -> symheap::Result<&mut [T]> {
        Ok(&mut self.output)
    }
}

struct Scatter<'a, T, M> {
    setup: &'a Setup<'a>,
    reduce_scatter: Collective,
    input: M,
    weights: Pages<T>,
    partial: M,
    output: Pages<T>,
}

impl<T: Number, M: Memory<T>> Operands<T> for Scatter<'_, T, M> {
    fn run(&mut self, variant: Variant, calls: usize) -> Result<(), Stop> {
        let (setup, Shape { m, n, k }) = (self.setup, self.setup.shape);
        let (input, weights) = (self.input.input(m * k)?, &*self.weights);
        let output = &mut self.output[..setup.own_rows.len() * n];
        repeat(calls, || {
            if variant == Variant::Fused {
                let product = &mut Product::new(weights, &mut *output, n);
                return Ok(setup.world.matmul_reduce_scatter(&setup.fused, &input, product)?);
            }
            setup.multiply(&input, &mut [Product::new(weights, self.partial.output(m * n)?, n)])?;
            if variant == Variant::Unfused {
                setup.world.run(&self.reduce_scatter, &self.partial.input(m * n)?, output)?;
            }
            Ok(())
        })
    }

    fn output(&mut self, variant: Variant) -> symheap::Result<&mut [T]> {
        match variant {
            Variant::Local => self.partial.elements(),
            _ => Ok(&mut self.output[..self.setup.own_rows.len() * self.setup.shape.n]),
        }
    }
}

/// A row-major matrix.
fn matrix<T: Number, M: Memory<T>>(
    bench: &Bench,
    (rows, columns): (usize, usize),
    element: impl Fn(usize, usize) -> i64,
) -> Result<M, Stop> {
    let element = |index| T::from_integer(element(index / columns, index % columns).into());
    M::filled(bench.world, rows * columns, &element)
}

impl Bench<'_> {
    pub(super) fn all_gather_matmul<T: Number, M: Memory<T>>(
        &self,
        shape @ Shape { m, n, k }: Shape,
    ) -> Result<Measured, Stop> {
        let setup = &self.setup(shape)?;
        let factors = Factors::new(shape, 0, self.world.rank().index());
        // Every rank allocates as many rows as the first has, and some use one less.
        let own_row = |row| (setup.own_rows.start + row) % m;
        let counts = setup.uneven_counts(k);
        let mut operands = Gather::<T, M> {
            setup,
            all_gather: counts
                .as_deref()
                .map_or(Collective::all_gather(), Collective::all_gather_uneven),
            shard: matrix(self, (setup.shards[0], k), |row, l| factors.a(own_row(row), l))?,
            gathered: M::allocate(self.world, m * k)?,
            weights: matrix(self, (k, n), |l, column| factors.b(l, column))?,
            output: Pages::allocate(self.world, m * n)?,
        };
        self.compare(&mut operands, |_, index| {
            T::from_integer(factors.product(index / n, index % n).into())
        })
    }

    pub(super) fn matmul_reduce_scatter<T: Number, M: Memory<T>>(
        &self,
        shape @ Shape { m, n, k }: Shape,
    ) -> Result<Measured, Stop> {
        let setup = &self.setup(shape)?;
        let all: Vec<_> =
            (0..self.world.size()).map(|rank| Factors::new(shape, rank, rank)).collect();
        let own = &all[self.world.rank().index()];
        let mut operands = Scatter::<T, M> {
            setup,
            reduce_scatter: match setup.uneven_counts(n) {
                Some(counts) => Collective::reduce_scatter_uneven(Op::Sum, &counts),
                None => Collective::reduce_scatter(Op::Sum),
            },
            input: matrix(self, (m, k), |row, l| own.a(row, l))?,
            weights: matrix(self, (k, n), |l, column| own.b(l, column))?,
            partial: M::allocate(self.world, m * n)?,
            output: Pages::allocate(self.world, setup.shards[0] * n)?,
        };
        self.compare(&mut operands, |variant, index| {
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

    fn setup(&self, shape @ Shape { m, k, .. }: Shape) -> Result<Setup<'_>, Stop> {
        let (world, me) = (self.world, self.world.rank());
        Ok(Setup {
            world,
            alone: together(world, world.subset([me]).map_err(Stop::local))?,
            shape,
            fused: self.args.algorithm.into_iter().fold(Matmul::new(m, k), Matmul::algorithm),
            local: Matmul::new(m, k),
            shards: (0..world.size()).map(|rank| world.shard(m, rank).len()).collect(),
            own_rows: world.shard(m, me),
        })
    }

    fn compare<T: Number>(
        &self,
        operands: &mut dyn Operands<T>,
        expected: impl Fn(Variant, usize) -> T,
    ) -> Result<Measured, Stop> {
        operands.run(Variant::Fused, 1)?;
        let algorithm = self.world.last_algorithm();
        let mut batch = |variant: usize, calls| operands.run(VARIANTS[variant], calls);
        let [time_us, unfused_us, matmul_us] = self.timer().time_in_turn(&mut batch)?;
        let mut wrong = 0;
        for variant in VARIANTS {
            let expected = &|index| expected(variant, index);
            poison(operands.output(variant)?, expected);
            operands.run(variant, 1)?;
            wrong += count_wrong(operands.output(variant)?, expected);
        }
        Ok(Measured { algorithm, time_us, wrong, unfused_us, matmul_us })
    }
}
