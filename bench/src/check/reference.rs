//! What a reduction must give, worked out one element at a time and with none of the library's code.

use std::ops::Range;

use symheap::{DType, Op};

use super::bits::{from_float, mask, to_float, to_integer};
use super::values::Values;

/// These elements of all ranks, combined by `op`.
pub fn reduce(values: &Values, op: Op, indices: Range<usize>) -> Vec<u64> {
    let (dtype, ranks) = (values.dtype, values.ranks);
    let divisor = if op == Op::Avg { ranks } else { 1 };
    let of = |rank| values.of(rank, indices.clone());
    if !dtype.is_float() {
        let totals = tree(0..ranks, &of, &|a, b| combine_integers(dtype, op, a, b));
        let finish = |total| (to_integer(dtype, total) / divisor as i128) as u64 & mask(dtype);
        return if op == Op::Avg { totals.into_iter().map(finish).collect() } else { totals };
    }
    // f64 has over twice the digits of f32, so rounding through it gives f32's own result.
    let round = |value: f64| if dtype == DType::F64 { value } else { f64::from(value as f32) };
    let widened = |rank| of(rank).into_iter().map(|bits| to_float(dtype, bits)).collect();
    let totals = tree(0..ranks, &widened, &|a, b| round(combine_floats(op, a, b)));
    totals.into_iter().map(|total| from_float(dtype, total / divisor as f64)).collect()
}

/// Pairing neighbours level by level leaves the largest whole power of two on the left.
fn tree<V: Copy>(
    ranks: Range<usize>,
    leaf: &impl Fn(usize) -> Vec<V>,
    combine: &impl Fn(V, V) -> V,
) -> Vec<V> {
    if ranks.len() == 1 {
        return leaf(ranks.start);
    }
    let middle = ranks.start + ranks.len().next_power_of_two() / 2;
    let mut left = tree(ranks.start..middle, leaf, combine);
    let right = tree(middle..ranks.end, leaf, combine);
    left.iter_mut().zip(right).for_each(|(left, right)| *left = combine(*left, right));
    left
}

fn combine_floats(op: Op, a: f64, b: f64) -> f64 {
    match op {
        Op::Sum | Op::Avg => a + b,
        Op::Product => a * b,
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        // The total order has -0.0 below +0.0.
        Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
        Op::Max => std::cmp::max_by(a, b, f64::total_cmp),
        other => unreachable!("the suite has no reference for {other} of floats"),
    }
}

fn combine_integers(dtype: DType, op: Op, a: u64, b: u64) -> u64 {
    let value = |bits: &u64| to_integer(dtype, *bits);
    match op {
        Op::Sum | Op::Avg => a.wrapping_add(b) & mask(dtype),
        Op::Product => a.wrapping_mul(b) & mask(dtype),
        Op::Min => std::cmp::min_by_key(a, b, value),
        Op::Max => std::cmp::max_by_key(a, b, value),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        other => unreachable!("the suite has no reference for {other}"),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn the_tree_is_the_promised_one() {
        let spell = |ranks| {
            let join = |a: &str, b: &str| &*format!("({a}+{b})").leak();
            tree(0..ranks, &|rank| vec![&*rank.to_string().leak()], &join)[0]
        };
        assert_eq!(spell(3), "((0+1)+2)");
        assert_eq!(spell(6), "(((0+1)+(2+3))+(4+5))");
        assert_eq!(spell(7), "(((0+1)+(2+3))+((4+5)+6))");
    }

    #[test]
    fn another_order_of_addition_shows_in_every_float_type() {
        for dtype in [DType::F64, DType::F32, DType::F16, DType::Bf16] {
            let values = Values::new(&mut Rng::with_seed(1), dtype, 3);
            let [a, b, c] = [0, 1, 2].map(|rank| values.of(rank, 0..1000));
            let add = |a: f64, b: f64| {
                let wide = dtype.accumulator();
                to_float(wide, from_float(wide, a + b))
            };
            let regrouped = (0..1000).map(|index| {
                let [a, b, c] = [&a, &b, &c].map(|rank| to_float(dtype, rank[index]));
                from_float(dtype, add(a, add(b, c)))
            });
            let promised = reduce(&values, Op::Sum, 0..1000);
            let differing = regrouped.zip(promised).filter(|(a, b)| a != b).count();
            assert!(differing > 20, "{dtype}: {differing} of 1000");
        }
    }
}
