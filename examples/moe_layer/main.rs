//! Runs a mixture-of-experts layer whose experts are spread over ranks, and checks it against one
//! process that has them all.
//!
//! ```text
//! cargo run --release --example moe_layer -- -n 4
//! ```
//!
//! The use of symheap is in `parallel.rs`.

mod model;
mod parallel;
mod reference;

use std::process::{Command, ExitCode};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use symheap::{Collective, Launcher, World};

use crate::model::{HIDDEN, Model};
use crate::parallel::ParallelLayer;

/// The error allowed, as a fraction of the largest output.
const TOLERANCE: f64 = 1e-5;

/// Runs a mixture-of-experts layer across ranks, and checks it against one process.
#[derive(Clone, Copy, Parser)]
struct Arguments {
    /// How many ranks to start; under a launcher, the launcher decides
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = count(4096))]
    ranks: usize,

    /// How many tokens all ranks have together
    #[arg(long, value_name = "T", default_value_t = 256, value_parser = count(65_536))]
    tokens: usize,

    /// How many experts all ranks have together
    #[arg(long, value_name = "E", default_value_t = 16, value_parser = count(1024))]
    experts: usize,

    /// How many experts each token goes to
    #[arg(long, value_name = "K", default_value_t = 2, value_parser = count(32))]
    top_k: usize,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn main() -> ExitCode {
    if let Err(error) = run(Arguments::parse()) {
        // One write, so that the messages of several ranks do not interleave.
        let line = format!("moe_layer: {error:#}\n");
        eprint!("{line}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(arguments @ Arguments { experts, top_k, .. }: Arguments) -> Result<()> {
    ensure!(top_k <= experts, "a token cannot go to {top_k} of {experts} experts: lower --top-k");
    if World::is_launched()? { run_rank(arguments) } else { start_ranks(arguments.ranks) }
}

/// Starts this program again, once for each rank.
fn start_ranks(ranks: usize) -> Result<()> {
    let program = std::env::current_exe()?;
    let job = Launcher::new(ranks).spawn(|_rank| {
        let mut command = Command::new(&program);
        command.args(std::env::args_os().skip(1));
        command
    })?;
    match job.wait()?.first() {
        Some((rank, status)) => bail!("rank {rank} failed ({status})"),
        None => Ok(()),
    }
}

fn run_rank(Arguments { tokens, experts, top_k, .. }: Arguments) -> Result<()> {
    let world = World::from_env()?;
    let (model, input) = (Model::new(experts, top_k), model::sample_tokens(tokens));
    let own = world.shard(tokens, world.rank());

    let mut layer = ParallelLayer::new(&world, &model, tokens.div_ceil(world.size()))?;
    let own_output = layer.forward(&input[own.start * HIDDEN..own.end * HIDDEN])?;

    let counts = Vec::from_iter((0..world.size()).map(|it| world.shard(tokens, it).len() * HIDDEN));
    let mut output = vec![0.0; input.len()];
    world.run(&Collective::all_gather_uneven(&counts), &own_output, &mut output)?;
    if world.rank() == 0 {
        let error = reference::error_of(&output, &reference::forward(&model, &input));
        println!("layer: {tokens} tokens of {HIDDEN}, each to {top_k} of {experts} experts");
        println!("ranks: {} on the {} driver", world.size(), world.driver());
        println!("rows:  {:?} for the experts of rank 0", layer.counts());
        println!("error: {error:.2e} of the largest output");
        ensure!(error <= TOLERANCE, "the error of {error:.2e} is not within {TOLERANCE:e}");
    }
    Ok(())
}
