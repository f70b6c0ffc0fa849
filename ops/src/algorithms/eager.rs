//! Each rank pushes its data into the inbox of every rank that needs it: one synchronisation.

use crate::plan::{Builder, Extent, Place};

pub fn write(plan: &mut Builder) {
    let (task, me) = (plan.task, plan.me);
    let partners = task.partners(me);
    for &peer in &partners {
        if task.feeds(me, peer) {
            let block = task.block_for(peer);
            plan.copy(Place::input(me, block), Place::inbox(peer, me), Extent::Input(block));
        }
        plan.signal(&[peer]);
    }
    plan.wait(&partners);
    plan.fill_output(|from| {
        if from == me { Place::input(me, task.block_for(me)) } else { Place::inbox(me, from) }
    });
}
