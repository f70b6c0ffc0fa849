//! When a put's data may be relied on: after a fence, a quiet, or a signal that many ranks add to.

use symheap::{DType, Error, Pending, Result, Signal, Until};

use crate::check::bits::pack_all;
use crate::check::memory::Image;
use crate::check::probe::Probe;

const LENS: [usize; 3] = [1, 1000, 100_000];
const ROUNDS: usize = 3;

pub fn check(probe: &mut Probe) -> Result<()> {
    for len in LENS.repeat(ROUNDS) {
        fence(probe, len)?;
        quiet(probe, len)?;
        many_signal_one(probe, len.div_ceil(probe.size))?;
    }
    Ok(())
}

/// The later of two puts wins, and a flag after them vouches for it.
fn fence(probe: &mut Probe, len: usize) -> Result<()> {
    probe.begin(format_args!("two puts of {len} u32 and a flag, with fences between"));
    let (team, (to, from)) = (probe.team.clone(), probe.neighbours(1));
    let (data, flag) = (team.window::<u32>(len)?, team.window::<u32>(1)?);
    let [stale, fresh] = [(); 2].map(|()| probe.values(DType::U32));
    let mut puts = Vec::new();
    for bits in [stale, fresh].map(|values| pack_all::<u32>(&values.of(probe.me, 0..len))) {
        puts.push(data.start_put(to, 0, bits));
        team.fence()?;
    }
    let flagging = flag.start_swap(to, 0, 1);
    flag.wait_until(0, Until::not_equal(0).from(from))?;
    let found = Image::of(&data.to_vec()?);
    probe.compare("the window", &found, &fresh.of(from, 0..len));
    flagging.wait()?;
    finish(puts)
}

/// A third rank finds the data, having heard only from the one that put it.
fn quiet(probe: &mut Probe, len: usize) -> Result<()> {
    probe.begin(format_args!("a put of {len} u32, a quiet, and a get by another rank"));
    let (team, (next, previous)) = (probe.team.clone(), probe.neighbours(1));
    let (data, values) = (team.window::<u32>(len)?, probe.values(DType::U32));
    let put = data.start_put(next, 0, pack_all::<u32>(&values.of(probe.me, 0..len)));
    team.quiet()?;
    team.send::<u8>(&[], previous)?;
    team.receive::<u8>(&mut [], next)?;
    let mut found = vec![0; len];
    data.get(probe.neighbours(2).0, 0, &mut found)?;
    probe.compare("the window", &Image::of(&found), &values.of(next, 0..len));
    finish(vec![put])
}

fn many_signal_one(probe: &mut Probe, len: usize) -> Result<()> {
    let (team, me, size) = (probe.team.clone(), probe.me, probe.size);
    let (root, values) = (probe.rng.usize(..size), probe.values(DType::U32));
    probe.begin(format_args!("every rank puts {len} u32 to rank {root} and adds to one signal"));
    let (data, count) = (team.window::<u32>(size * len)?, team.window::<u64>(1)?);
    let block = pack_all::<u32>(&values.of(me, 0..len));
    data.put_signal(root, me * len, &block, Signal::add(&count, 0, 1))?;
    if me == root {
        let counted = count.wait_until(0, Until::at_least(size as u64))?;
        let found = Image::of(&data.to_vec()?);
        let blocks: Vec<u64> = (0..size).flat_map(|rank| values.of(rank, 0..len)).collect();
        probe.compare("the window", &found, &blocks);
        probe.expect("the signal", counted, size as u64);
    }
    team.barrier()
}

fn finish(puts: Vec<Pending<Vec<u32>>>) -> Result<()> {
    puts.into_iter().try_for_each(|put| put.wait().map(drop).map_err(Error::from))
}
