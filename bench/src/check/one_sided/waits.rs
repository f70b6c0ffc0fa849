//! Wait-until, with each comparison and each type.

use std::cmp::Ordering;
use std::time::Duration;

use symheap::{Atomic, Error, Result, Until};

use crate::check::bits::{Bits, mask, top_bit};
use crate::check::probe::Probe;

const PIVOT: u64 = 5;

type Comparison<T> = (&'static str, fn(T) -> Until<T>, fn(Ordering) -> bool);

pub fn check(probe: &mut Probe) -> Result<()> {
    with_type::<u32>(probe)?;
    with_type::<i32>(probe)?;
    with_type::<u64>(probe)?;
    with_type::<i64>(probe)
}

fn with_type<T: Atomic + Bits>(probe: &mut Probe) -> Result<()> {
    let comparisons: [Comparison<T>; 6] = [
        ("==", Until::equal, Ordering::is_eq),
        ("!=", Until::not_equal, Ordering::is_ne),
        (">", Until::above, Ordering::is_gt),
        (">=", Until::at_least, Ordering::is_ge),
        ("<", Until::below, Ordering::is_lt),
        ("<=", Until::at_most, Ordering::is_le),
    ];
    let (team, me, (to, from)) = (probe.team.clone(), probe.me, probe.neighbours(1));
    let (word, pivot, top) = (team.window::<T>(2)?, T::pack(PIVOT), top_bit(T::DTYPE));
    // Among them are values that a wrong sign or a wrong width would misjudge.
    let mut candidates =
        [PIVOT - 1, PIVOT, PIVOT + 1, top | PIVOT, top >> 1 | PIVOT, mask(T::DTYPE)].map(T::pack);
    for (symbol, until, accepts) in comparisons {
        probe.begin(format_args!("{} {symbol} {PIVOT}", T::DTYPE));
        let (until, holds) = (until(pivot), |value: &T| accepts(value.cmp(&pivot)));
        for value in candidates {
            word.swap(me, 1, value)?;
            let role = format!("the test of {value:?}");
            probe.expect(&role, word.test(1, until)?, Some(value).filter(holds));
        }

        probe.rng.shuffle(&mut candidates);
        let (accepted, refused): (Vec<T>, Vec<T>) = candidates.into_iter().partition(holds);
        word.swap(me, 1, refused[0])?;
        match word.with_timeout(Duration::from_millis(1)).wait_until(1, until) {
            Err(Error::Timeout { .. }) => {}
            other => probe.fail(format_args!("a wait on {:?} gave {other:?}", refused[0])),
        }
        team.barrier()?;
        word.swap(to, 1, accepted[0])?;
        let until = if probe.rng.bool() { until.from(from) } else { until };
        probe.expect("what the wait found", word.wait_until(1, until)?, accepted[0]);
        team.barrier()?;
    }
    Ok(())
}
