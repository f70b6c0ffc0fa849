//! One file per algorithm, each a pure function from a task and a rank to a plan.
//!
//! In every round, a rank that signals a peer also waits for it. That is how a header is checked,
//! and what lets two sets of inboxes and staging areas take turns without further signals.

mod direct;
mod doubling;
mod eager;
mod tree;
mod two_shot;

use crate::plan::{Algorithm, Builder, Pattern, Plan, Task};

/// The algorithms that can do `pattern`.
pub fn offered(pattern: Pattern) -> &'static [Algorithm] {
    use Algorithm::{Direct, Doubling, Eager, Tree, TwoShot};
    match pattern {
        Pattern::Barrier => &[Eager, Doubling],
        Pattern::Broadcast => &[Eager, Tree, Direct],
        Pattern::Reduce => &[Eager, Direct, TwoShot],
        Pattern::AllReduce => &[Eager, Doubling, Direct, TwoShot],
        _ => &[Eager, Direct],
    }
}

/// The plan of `rank`, if `algorithm` is offered for the task.
pub fn plan(algorithm: Algorithm, task: Task, rank: u32) -> Option<Plan> {
    let write = match offered(task.pattern).iter().find(|&&offer| offer == algorithm)? {
        Algorithm::Eager => eager::write,
        Algorithm::Doubling => doubling::write,
        Algorithm::Tree => tree::write,
        Algorithm::Direct => direct::write,
        Algorithm::TwoShot => two_shot::write,
        Algorithm::Pull | Algorithm::Staged | Algorithm::CopyEngine => return None,
    };
    let mut builder = Builder::new(algorithm, task, rank);
    write(&mut builder);
    Some(builder.finish())
}
