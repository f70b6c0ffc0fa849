//! Which offsets of a heap are free.

use std::collections::BTreeMap;
use std::ops::Range;

/// Free ranges by their start. Neighbours are always merged.
pub struct FreeList {
    ends: BTreeMap<usize, usize>,
}

impl FreeList {
    pub fn new(capacity: usize) -> Self {
        Self { ends: BTreeMap::from([(0, capacity)]) }
    }

    pub fn total(&self) -> usize {
        self.ends.iter().map(|(start, end)| end - start).sum()
    }

    /// Takes the lowest aligned range of `bytes` that starts at or after `lowest`.
    pub fn take(&mut self, bytes: usize, align: usize, lowest: usize) -> Option<Range<usize>> {
        let (hole, taken) = self.ends.iter().find_map(|(&start, &end)| {
            let first = start.max(lowest).checked_next_multiple_of(align)?;
            let last = first.checked_add(bytes).filter(|&last| last <= end)?;
            Some((start..end, first..last))
        })?;
        self.ends.remove(&hole.start);
        let rest = [(hole.start, taken.start), (taken.end, hole.end)];
        self.ends.extend(rest.into_iter().filter(|(start, end)| start < end));
        Some(taken)
    }

    pub fn give_back(&mut self, range: Range<usize>) {
        let end = self.ends.remove(&range.end).unwrap_or(range.end);
        let before = self.ends.range(..range.start).next_back();
        let start = before.filter(|&(_, &end)| end == range.start).map_or(range.start, |(&s, _)| s);
        self.ends.insert(start, end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_the_first_fit_that_a_search_of_every_offset_finds() {
        const CAPACITY: usize = 256;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut list, mut used, mut held) = (FreeList::new(CAPACITY), [false; CAPACITY], vec![]);
        for _ in 0..5000 {
            if random.bool() && !held.is_empty() {
                let range: Range<usize> = held.swap_remove(random.usize(..held.len()));
                used[range.clone()].fill(false);
                list.give_back(range);
                continue;
            }
            let (bytes, align, lowest) =
                (random.usize(1..40), 1 << random.u8(..4), random.usize(..99));
            let expected = (lowest..=CAPACITY - bytes)
                .find(|&at| at % align == 0 && !used[at..at + bytes].contains(&true))
                .map(|at| at..at + bytes);
            assert_eq!(list.take(bytes, align, lowest), expected);
            if let Some(range) = expected {
                used[range.clone()].fill(true);
                held.push(range);
            }
            assert_eq!(list.total(), used.iter().filter(|&&used| !used).count());
        }
    }

    #[test]
    fn absurd_sizes_do_not_overflow() {
        assert_eq!(FreeList::new(256).take(usize::MAX, 8, 8), None);
        assert_eq!(FreeList::new(256).take(8, 8, usize::MAX), None);
    }
}
