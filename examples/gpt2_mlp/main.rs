//! Runs GPT-2's MLP layers across ranks, and checks them against one process computing in `f64`.
//!
//! ```text
//! cargo run --release --example gpt2_mlp -- -n 4
//! ```
//!
//! The use of symheap is in `parallel.rs`.

mod activations;
mod download;
mod model;
mod parallel;
mod reference;
mod tensor;
mod trace;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use symheap::{Launcher, World};

use crate::model::{Model, WeightsFile};
use crate::parallel::ParallelMlp;

/// The error allowed, as a fraction of the largest output.
const TOLERANCE: f64 = 1e-4;
const TIMED_PASSES: usize = 10;

/// Runs GPT-2's MLP layers across ranks, and checks them against one process computing in f64.
#[derive(Parser)]
struct Arguments {
    /// How many ranks to start; under a launcher, the launcher decides
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = count(4096))]
    ranks: usize,

    /// A GPT-2 of any size as safetensors [default: download distilbert/distilgpt2, 350 MB]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,

    /// How many tokens go through the layers in one pass
    #[arg(long, value_name = "T", default_value_t = 128, value_parser = count(65_536))]
    tokens: usize,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn main() -> ExitCode {
    if let Err(error) = run(Arguments::parse()) {
        // One write, so that the messages of several ranks do not interleave.
        let line = format!("gpt2_mlp: {error:#}\n");
        eprint!("{line}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(arguments: Arguments) -> Result<()> {
    if World::is_launched()? { run_rank(arguments) } else { start_ranks(arguments) }
}

/// Starts this program again, once for each rank.
fn start_ranks(Arguments { ranks, weights, tokens }: Arguments) -> Result<()> {
    let weights = weights.map_or_else(download::fetch, Ok)?;
    // A damaged file is reported once here, not by every rank.
    WeightsFile::open(&weights)?.model()?;

    let program = std::env::current_exe()?;
    let job = Launcher::new(ranks).spawn(|_rank| {
        let mut command = Command::new(&program);
        command.arg("--tokens").arg(tokens.to_string()).arg("--weights").arg(&weights);
        command
    })?;
    match job.wait()?.first() {
        Some((rank, status)) => bail!("rank {rank} failed ({status})"),
        None => Ok(()),
    }
}

fn run_rank(Arguments { weights, tokens, .. }: Arguments) -> Result<()> {
    let world = World::from_env()?;
    let weights = weights.map_or_else(|| download::fetch_in_turn(&world), Ok)?;
    let file = WeightsFile::open(&weights)?;
    let model = file.model()?;
    let token_ids = sample_tokens(&model, tokens);
    let mut mlp = ParallelMlp::new(&world, &model, &token_ids)?;

    // The pass that is checked also warms up for those that are timed.
    let trace = mlp.trace()?;
    world.barrier()?;
    let start = Instant::now();
    for _ in 0..TIMED_PASSES {
        mlp.forward()?;
    }
    world.barrier()?;
    let tokens_per_second = (TIMED_PASSES * tokens) as f64 / start.elapsed().as_secs_f64();

    if world.rank() == 0 {
        let (layers, width, inner) = (model.layers.len(), model.width, model.inner);
        let (ranks, driver) = (world.size(), world.driver());
        let error = trace.error_against(&reference::trace(&model, &token_ids));
        println!("model: {layers} MLP layers of {width} -> {inner} -> {width}");
        println!("ranks: {ranks} on the {driver} driver");
        println!("speed: {tokens_per_second:.0} tokens/s in passes of {tokens}");
        println!("error: {error:.2e} of the largest output");
        ensure!(error <= TOLERANCE, "the error of {error:.2e} is not within {TOLERANCE:e}");
    }
    Ok(())
}

/// Without attention the tokens need not form a text, so these are spread over the vocabulary.
fn sample_tokens(model: &Model, count: usize) -> Vec<usize> {
    (0..count).map(|index| index * model.vocabulary / count).collect()
}
