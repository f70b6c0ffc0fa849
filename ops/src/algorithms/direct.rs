//! Each rank reads its peers' inputs where they are: no copy of heap buffers but the one asked for.
//!
//! A round has one synchronisation, which also says that the round before has been read. So an
//! owner stages the next piece while its readers are busy with this one. Where a link reaches no
//! buffers, the owner pushes to its far readers' inboxes instead.

use crate::plan::{Builder, Extent, Pattern, Place, Step};

pub fn write(plan: &mut Builder) {
    let (task, me, spread) = (plan.task, plan.me, plan.spread);
    plan.style.stages_in_place = matches!(task.pattern, Pattern::AllReduce | Pattern::AllToAll);
    plan.style.pushes = spread.has_links() && !spread.reaches_buffers();
    let is_read = |peer: u32| spread.reaches_buffers() || spread.is_near(me, peer);
    let partners = task.partners(me);
    let (readers, receivers): (Vec<u32>, Vec<u32>) =
        partners.iter().filter(|&&peer| task.feeds(me, peer)).partition(|&&peer| is_read(peer));
    let mut sources = partners.clone();
    sources.retain(|&peer| task.feeds(peer, me) && is_read(peer));

    let mut blocks: Vec<u32> = readers.iter().map(|&reader| task.block_for(reader)).collect();
    blocks.dedup();
    for block in blocks {
        plan.push(Step::Expose { block });
    }
    for peer in receivers {
        let block = task.block_for(peer);
        plan.copy(Place::input(me, block), Place::inbox(peer, me), Extent::Input(block));
    }
    plan.signal(&partners);
    plan.wait(&partners);
    plan.fill_output(|from| match is_read(from) {
        true => Place::input(from, task.block_for(me)),
        false => Place::inbox(me, from),
    });
    plan.end_round();

    plan.confirm(&sources);
    plan.signal(&sources);
    plan.wait(&readers);
}
