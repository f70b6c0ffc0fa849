//! A broadcast down a binomial tree: no rank talks to more than log2(size) others.

use crate::plan::{Builder, Extent, Place};

const WHOLE: Extent = Extent::Output(0);

pub fn write(plan: &mut Builder) {
    let (task, me) = (plan.task, plan.me);
    let node = (me + task.size - task.root) % task.size;
    let rank_of = |node: u32| (node + task.root) % task.size;
    let span = if node == 0 { task.size.next_power_of_two() } else { 1 << node.trailing_zeros() };
    // The largest subtree first, as it has the furthest to go.
    let children = (0..span.ilog2()).rev().map(|level| node + (1 << level));
    let children: Vec<u32> = children.filter(|&child| child < task.size).map(rank_of).collect();

    let data = if node == 0 {
        Place::input(me, 0)
    } else {
        let parent = rank_of(node - span);
        plan.signal(&[parent]);
        plan.wait(&[parent]);
        Place::inbox(me, parent)
    };
    for &child in &children {
        plan.copy(data, Place::inbox(child, me), WHOLE);
        plan.signal(&[child]);
    }
    plan.wait(&children);
    plan.copy(data, Place::output(me, 0), WHOLE);
}
