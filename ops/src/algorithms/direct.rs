//! Each rank reads its peers' inputs where they are: no copy of heap buffers but the one asked for.
//!
//! A round has one synchronisation, which also says that the round before has been read. So an
//! owner stages the next piece while its readers are busy with this one.

use crate::plan::{Builder, Pattern, Place, Step};

pub fn write(plan: &mut Builder) {
    let (task, me) = (plan.task, plan.me);
    let partners = task.partners(me);
    let readers: Vec<u32> = partners.iter().copied().filter(|&peer| task.feeds(me, peer)).collect();
    let sources: Vec<u32> = partners.iter().copied().filter(|&peer| task.feeds(peer, me)).collect();
    if matches!(task.pattern, Pattern::AllReduce | Pattern::AllToAll) {
        plan.stage_in_place();
    }

    let mut blocks: Vec<u32> = readers.iter().map(|&reader| task.block_for(reader)).collect();
    blocks.dedup();
    for block in blocks {
        plan.push(Step::Expose { block });
    }
    plan.signal(&partners);
    plan.wait(&partners);
    plan.fill_output(|from| Place::input(from, task.block_for(me)));
    plan.end_round();

    plan.confirm(&sources);
    plan.signal(&sources);
    plan.wait(&readers);
}
