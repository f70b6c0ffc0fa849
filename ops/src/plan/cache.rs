//! The plans that a rank has made for one team.

use super::{Algorithm, Pattern, Plan, Spread, Task};
use crate::algorithms;

/// Plans differ by algorithm and root alone, so only a large team can reach this.
const PLANS_PER_PATTERN: usize = 256;

pub struct PlanCache {
    me: u32,
    spread: Spread,
    rewrite: Option<fn(&mut Plan)>,
    plans: [Vec<(u32, Plan)>; Pattern::ALL.len()],
}

impl PlanCache {
    pub fn new(me: u32, spread: Spread, rewrite: Option<fn(&mut Plan)>) -> Self {
        Self { me, spread, rewrite, plans: Default::default() }
    }

    /// `None` if the algorithm cannot do the task.
    #[inline]
    pub fn get(&mut self, algorithm: Algorithm, task: Task) -> Option<&Plan> {
        let plans = &mut self.plans[task.pattern as usize];
        let is_wanted =
            |(root, plan): &(u32, Plan)| *root == task.root && plan.algorithm == algorithm;
        if let Some(index) = plans.iter().position(is_wanted) {
            return Some(&plans[index].1);
        }
        let mut plan = algorithms::plan(algorithm, task, &self.spread, self.me)?;
        if let Some(rewrite) = self.rewrite {
            rewrite(&mut plan);
        }
        // Replacing the newest keeps most plans when the roots come round in turn.
        plans.truncate(PLANS_PER_PATTERN - 1);
        plans.push((task.root, plan));
        plans.last().map(|(_, plan)| plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_however_many_roots_there_are() {
        let spread = Spread::new([0; 1024]);
        let mut cache = PlanCache::new(0, spread.clone(), None);
        for root in 0..1024 {
            let task = Task { pattern: Pattern::Broadcast, size: 1024, root };
            let expected = algorithms::plan(Algorithm::Tree, task, &spread, 0);
            assert_eq!(cache.get(Algorithm::Tree, task), expected.as_ref());
        }
        assert_eq!(cache.plans.iter().map(Vec::len).sum::<usize>(), PLANS_PER_PATTERN);
    }
}
