//! Each rank reduces one slice of all inputs, and writes it to every output.
//!
//! A rank reads and writes the message's size once, however large the team. Only the rank that
//! reads a slice writes it, so this works in place with no staging.

use crate::plan::{Builder, Extent, Form, Place, Step};

pub fn write(plan: &mut Builder) {
    let (task, me) = (plan.task, plan.me);
    let peers: Vec<u32> = (me + 1..task.size).chain(0..me).collect();
    for &block in &peers {
        plan.push(Step::Expose { block });
    }
    plan.signal(&peers);
    plan.wait(&peers);

    let slice = if task.has_output(me) { Place::output(me, me) } else { Place::temporary(me) };
    let operands = (0..task.size).map(|rank| Place::input(rank, me));
    plan.reduce(operands, Form::Element, (slice, Form::Element), Extent::Input(me));
    plan.confirm(&peers);
    for &peer in &peers {
        if task.has_output(peer) {
            plan.copy(slice, Place::output(peer, me), Extent::Input(me));
        }
        plan.signal(&[peer]);
    }
    plan.wait(&peers);

    if task.has_output(me) {
        for &block in &peers {
            plan.push(Step::Collect { block });
        }
    }
}
