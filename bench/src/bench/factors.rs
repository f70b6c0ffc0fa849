//! Matrices whose product is known without multiplying them, so that every element can be checked.
//!
//! Column `l` of A is a multiple of one of a few patterns, and so is row `l` of B. An element of
//! the product then has one term per pattern, not per `l`. All are small integers of either sign,
//! which keeps every partial sum exact in f32.

use super::shape::Shape;
use super::values::{noise, nonzero};

const PATTERNS: usize = 5;

pub struct Factors {
    a: Side,
    b: Side,
    /// For each pattern, the sum of the products of its multiples in A and in B.
    weights: [i64; PATTERNS],
}

struct Side {
    /// For each row of A, or column of B, its element of each pattern.
    patterns: Vec<[i8; PATTERNS]>,
    /// One for each `l`.
    multiples: Vec<i8>,
}

impl Side {
    fn new(stream: usize, len: usize, k: usize) -> Self {
        let draw = |index, largest| nonzero(noise(stream, index), largest) as i8;
        let pattern = |at| std::array::from_fn(|which| draw(k + at * PATTERNS + which, 4));
        Self {
            patterns: (0..len).map(pattern).collect(),
            multiples: (0..k).map(|l| draw(l, 2)).collect(),
        }
    }

    fn at(&self, index: usize, l: usize) -> i64 {
        (self.patterns[index][l % PATTERNS] * self.multiples[l]).into()
    }
}

impl Factors {
    /// Equal seeds give equal matrices.
    pub fn new(Shape { m, n, k }: Shape, a_seed: usize, b_seed: usize) -> Self {
        let (a, b) = (Side::new(2 * a_seed, m, k), Side::new(2 * b_seed + 1, n, k));
        let mut weights = [0; PATTERNS];
        (0..k).for_each(|l| weights[l % PATTERNS] += i64::from(a.multiples[l] * b.multiples[l]));
        Self { a, b, weights }
    }

    pub fn a(&self, row: usize, l: usize) -> i64 {
        self.a.at(row, l)
    }

    pub fn b(&self, l: usize, column: usize) -> i64 {
        self.b.at(column, l)
    }

    pub fn product(&self, row: usize, column: usize) -> i64 {
        let (a, b) = (self.a.patterns[row], self.b.patterns[column]);
        (0..PATTERNS).map(|which| self.weights[which] * i64::from(a[which] * b[which])).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = Shape { m: 6, n: 7, k: 43 };

    /// How many elements differ from the known product if each term is `term(row, l, column)`.
    fn wrong(factors: &Factors, term: impl Fn(usize, usize, usize) -> i64) -> usize {
        let elements = (0..SHAPE.m).flat_map(|row| (0..SHAPE.n).map(move |column| (row, column)));
        let sum = |row, column| (0..SHAPE.k).map(|l| term(row, l, column)).sum::<i64>();
        elements.filter(|&(row, column)| sum(row, column) != factors.product(row, column)).count()
    }

    #[test]
    fn only_the_right_multiplication_gives_the_known_product() {
        let (own, other) = (Factors::new(SHAPE, 0, 0), Factors::new(SHAPE, 1, 1));
        let (a, b) = (|row, l| own.a(row, l), |l, column| own.b(l, column));
        assert_eq!(wrong(&own, |row, l, column| a(row, l) * b(l, column)), 0);

        let most = SHAPE.m * SHAPE.n / 2;
        assert!(wrong(&own, |row, l, column| a((row + 3) % 6, l) * b(l, column)) > most);
        assert!(wrong(&own, |row, l, column| a(row, (l + PATTERNS) % 43) * b(l, column)) > most);
        assert!(wrong(&own, |row, l, column| other.a(row, l) * b(l, column)) > most);
        assert!(wrong(&own, |row, l, column| i64::from(l < 42) * a(row, l) * b(l, column)) > most);
    }
}
