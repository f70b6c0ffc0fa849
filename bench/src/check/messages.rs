//! Send and receive.

use std::time::Duration;

use symheap::{DType, Envelope, Error, Rank, Result};

use super::bits::{Bits, pack_all, poison, typed};
use super::edges;
use super::memory::{Form, Image, Memory, Placement};
use super::probe::Probe;
use super::values::Values;

/// Each rank sends to one other, or to itself, in every form and at every edge of the ring.
pub fn sizes(probe: &mut Probe) -> Result<()> {
    let (slot, ring) = (edges::slot(probe.size), edges::ring(probe.size));
    let edges = [(0, 0), (0, 1), (0, 5), (0, 333), (slot, 0), (slot, 1), (ring, 0), (ring, 1)];
    for (bytes, extra) in edges.into_iter().chain([(ring + ring / 2, 7)]) {
        for placement in Placement::ALL {
            for form in Form::ALL {
                let dtype = probe.pick(DType::ALL);
                let len = bytes / dtype.size() + extra;
                // A blocking send to oneself returns only if the ring takes all of it.
                let can_loop = form == Form::Started || len * dtype.size() <= ring;
                let shifts = usize::from(!can_loop)..probe.size;
                let Some(shift) = probe.rng.choice(shifts) else { continue };
                probe.begin(format_args!(
                    "{len} {dtype} to the rank {shift} on, {placement:?} memory, {form:?}"
                ));
                let (values, memory) = (probe.values(dtype), probe.memory(placement, form));
                let (to, from) = probe.neighbours(shift);
                let [mine, theirs] = [probe.me, from].map(|rank| values.of(rank, 0..len));
                let (sent, received, sender) = typed!(dtype, pass(memory, &mine, to, from))?;
                probe.compare("what was sent", &sent, &mine);
                probe.compare("the message", &received, &theirs);
                probe.expect("the sender", sender, Some(from.into()));
            }
        }
    }
    Ok(())
}

fn pass<T: Bits>(
    mut memory: Memory,
    bits: &[u64],
    to: usize,
    from: usize,
) -> Result<(Image, Image, Option<Rank>)> {
    let mut out = memory.symmetric::<T>(bits, bits.len())?;
    let mut into = memory.symmetric::<T>(&vec![poison(T::DTYPE); bits.len()], bits.len())?;
    let (team, is_raw) = (&memory.team, memory.form == Form::Raw);
    if memory.form == Form::Started {
        let receiving = team.start_receive::<T, _>(into.lend(), from);
        let sending = team.start_send::<T, _>(out.lend(), to);
        let received = receiving.wait()?;
        into.restore(received.data);
        out.restore(sending.wait()?);
        return Ok((out.image()?, into.image()?, received.from));
    }
    let mut send = || match is_raw {
        // SAFETY: the array is ours alone for the call.
        true => unsafe { team.send_raw(out.raw(), to, memory.stream) },
        false => team.send::<T>(&out.input()?, to),
    };
    let mut receive = || match is_raw {
        // SAFETY: the array is ours alone for the call.
        true => unsafe { team.receive_raw(into.raw(), from, memory.stream) },
        false => team.receive::<T>(&mut into.output()?, from),
    };
    // Some rank of each cycle must receive first.
    let sender = match team.rank().index() <= to {
        true => send().and_then(|()| receive()),
        false => receive().and_then(|sender| send().map(|()| sender)),
    }?;
    Ok((out.image()?, into.image()?, Some(sender)))
}

/// Which message a receive takes.
pub fn matching(probe: &mut Probe) -> Result<()> {
    for placement in Placement::ALL {
        for shift in [0, 1, probe.size - 1] {
            tags_out_of_order(probe, placement, shift)?;
        }
    }
    for (tag, len) in [(10, 3), (11, edges::ring(probe.size) / 2)] {
        any_source(probe, tag, len)?;
    }
    retry_after_timeout(probe)
}

fn tags_out_of_order(probe: &mut Probe, placement: Placement, shift: usize) -> Result<()> {
    const TAGS: [u64; 4] = [0, 1, 1 << 32, u64::MAX];
    let mut order = [0, 1, 2, 3];
    probe.rng.shuffle(&mut order);
    probe.begin(format_args!("tags taken as {order:?}, the rank {shift} on, {placement:?} memory"));
    let mut lens = [0, 9, 1000, edges::ring(probe.size) / 4 + 1];
    probe.rng.shuffle(&mut lens);
    // Each tag has two messages, which must keep their order.
    let rounds = [probe.values(DType::U32), probe.values(DType::U32)];
    let (team, (to, from)) = (probe.team.clone(), probe.neighbours(shift));
    let mut memory = probe.memory(placement, Form::Started);

    let mut sends = Vec::new();
    for (round, (index, tag)) in rounds
        .iter()
        .flat_map(|round| TAGS.into_iter().enumerate().map(move |tagged| (round, tagged)))
    {
        let data = memory.local::<u32>(&tagged(round, probe.me, index, lens[index]))?.lend();
        sends.push(team.start_send::<u32, _>(data, Envelope::peer(to).tag(tag)));
    }
    for index in order {
        for round in &rounds {
            let mut data = vec![0_u32; lens[index]];
            team.receive(&mut data, Envelope::peer(from).tag(TAGS[index]))?;
            let expected = tagged(round, from, index, lens[index]);
            probe.compare(&format!("a message of tag {index}"), &Image::of(&data), &expected);
        }
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop).map_err(Error::from))
}

fn tagged(values: &Values, rank: usize, index: usize, len: usize) -> Vec<u64> {
    values.of(rank, index..index + len)
}

fn any_source(probe: &mut Probe, tag: u64, len: usize) -> Result<()> {
    let (team, root, values) =
        (probe.team.clone(), probe.rng.usize(..probe.size), probe.values(DType::U32));
    probe.begin(format_args!("{len} u32 from any rank to rank {root}"));
    let data = pack_all::<u32>(&values.of(probe.me, 0..len));
    let sending = team.start_send(data, Envelope::peer(root).tag(tag));
    if probe.me == root {
        let mut senders = Vec::new();
        for _ in 0..probe.size {
            let mut data = vec![0_u32; len];
            let sender = team.receive(&mut data, Envelope::any().tag(tag))?.index();
            let role = format!("rank {sender}'s message");
            probe.compare(&role, &Image::of(&data), &values.of(sender, 0..len));
            senders.push(sender);
        }
        senders.sort_unstable();
        probe.expect("the list of senders", senders, (0..probe.size).collect());
    }
    sending.wait()?;
    Ok(())
}

fn retry_after_timeout(probe: &mut Probe) -> Result<()> {
    probe.begin("a receive that times out and is tried again");
    let (team, (to, from), mut data) = (probe.team.clone(), probe.neighbours(1), [0_u64]);
    match team.with_timeout(Duration::from_millis(1)).receive(&mut data, from) {
        Err(Error::Timeout { .. }) => {}
        other => probe.fail(format_args!("with nothing sent, it gave {other:?}")),
    }
    team.barrier()?;
    team.send(&[probe.me as u64 + 1], to)?;
    team.receive(&mut data, from)?;
    probe.compare("the message", &Image::of(&data), &[from as u64 + 1]);
    Ok(())
}
