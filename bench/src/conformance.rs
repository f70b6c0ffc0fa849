//! `symheap check`: runs the suite, and prints its outcomes.

use serde_json::json;
use symheap::World;

use crate::Invocation;
use crate::check::{self, Outcome};
use crate::output::{note, print, print_json};
use crate::progress::Progress;
use crate::ranks::Ranks;
use crate::stop::{FAILURE, SUCCESS, Stop, together};

const AFTER_HELP: &str = "\
The exit status is 1 if any check fails. With --json the closing count goes to standard error.

Examples:
  symheap check -n 4
  symheap check -n 4 --only all-reduce,matmul
  symheap run -n 8 symheap check --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    ranks: Ranks,

    /// Run only the checks whose names contain one of these texts
    #[arg(long, value_name = "TEXT", value_delimiter = ',', value_parser = part_of_a_name)]
    only: Vec<String>,

    /// Print one JSON object a line: name, ranks, passed, cases, failures, first_failure, seconds
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args, invocation: &Invocation) -> Result<u8, Stop> {
    let is_wanted =
        |name: &&str| args.only.is_empty() || args.only.iter().any(|part| contains(name, part));
    let wanted = Vec::from_iter(check::names().filter(is_wanted));
    args.ranks.run(invocation, |_| Ok(()), |world| run(world, &wanted, args.json))
}

fn contains(name: &str, part: &str) -> bool {
    name.to_lowercase().contains(&part.trim().to_lowercase())
}

fn part_of_a_name(text: &str) -> Result<String, String> {
    match !text.trim().is_empty() && check::names().any(|name| contains(name, text)) {
        true => Ok(text.to_owned()),
        false => Err(format!("the checks are: {}", Vec::from_iter(check::names()).join(", "))),
    }
}

fn run(world: &World, wanted: &[&str], as_json: bool) -> Result<u8, Stop> {
    let is_printer = world.rank() == 0;
    let progress = Progress::new(wanted.len(), is_printer);
    let mut printed = Ok(());
    let outcomes = check::run_some(world, wanted, &mut |outcome| {
        if is_printer && printed.is_ok() {
            printed = progress.finish_step(|| match as_json {
                true => print_json(&object(outcome, world.size())),
                false => print(line(outcome)),
            });
        }
    })?;
    drop(progress);
    let (summary, status) = conclude(&outcomes);
    if is_printer && as_json {
        note(summary);
    } else if is_printer {
        printed = printed.and_then(|()| print(summary));
    }
    together(world, printed).map(|()| status)
}

fn object(outcome: &Outcome, ranks: usize) -> serde_json::Value {
    json!({
        "name": outcome.name,
        "ranks": ranks,
        "passed": outcome.failures == 0,
        "cases": outcome.cases,
        "failures": outcome.failures,
        "first_failure": outcome.first_failure,
        "seconds": outcome.seconds,
    })
}

fn line(Outcome { name, cases, failures, first_failure, seconds }: &Outcome) -> String {
    let measures = format!("{name:<32} {cases:>6} cases {seconds:>7.2} s");
    match (failures, first_failure.as_deref().unwrap_or_default()) {
        (0, _) => format!("ok      {measures}"),
        (_, first) => format!("FAILED  {measures}  {failures} failed, first: {first}"),
    }
}

/// The closing line, and the exit status.
fn conclude(outcomes: &[Outcome]) -> (String, u8) {
    let failed = outcomes.iter().filter(|outcome| outcome.failures > 0).count();
    let summary = format!("{} passed, {failed} failed", outcomes.len() - failed);
    (summary, if failed == 0 { SUCCESS } else { FAILURE })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(failures: u64) -> Outcome {
        let first_failure = (failures > 0).then(|| "element 3 is 0, not 7".to_owned());
        Outcome { name: "all-reduce".into(), cases: 9, failures, first_failure, seconds: 0.5 }
    }

    #[test]
    fn one_failure_is_shown_and_fails_the_command() {
        assert_eq!(conclude(&[outcome(0), outcome(2)]), ("1 passed, 1 failed".into(), FAILURE));
        let line = line(&outcome(2));
        assert!(line.starts_with("FAILED") && line.ends_with("element 3 is 0, not 7"), "{line}");
        assert_eq!(object(&outcome(2), 2)["passed"], false);
    }
}
