//! What one rank found in one check, and the outcome that all ranks' findings make.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use symheap::Error;

use super::Outcome;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    cases: u64,
    failed: BTreeSet<u64>,
    first: Option<Failure>,
    pub elapsed: Duration,
    #[serde(skip)]
    current: String,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    /// Whether it only says that another rank gave the check up.
    is_echo: bool,
    case: u64,
    text: String,
}

impl Tally {
    pub fn begin(&mut self, case: String) {
        self.cases += 1;
        self.current = case;
    }

    pub fn fail(&mut self, what: impl Display) {
        self.record(what, false);
    }

    pub fn abort(&mut self, error: &Error) {
        if self.cases == 0 {
            self.begin("setting up".to_owned());
        }
        self.record(error, matches!(error, Error::Left { .. }));
    }

    fn record(&mut self, what: impl Display, is_echo: bool) {
        let case = self.cases;
        self.failed.insert(case);
        self.first.get_or_insert_with(|| {
            let text = format!("case {case} ({}): {what}", self.current);
            Failure { is_echo, case, text }
        });
    }
}

/// A case has failed if it did on any rank.
pub fn outcome(name: &str, ranks: &[Tally]) -> Outcome {
    let failed: BTreeSet<_> = ranks.iter().flat_map(|tally| &tally.failed).collect();
    let firsts = ranks.iter().enumerate().filter_map(|(rank, tally)| {
        tally.first.as_ref().map(|first| (first.is_echo, first.case, rank, &first.text))
    });
    Outcome {
        name: name.to_owned(),
        cases: ranks.iter().map(|tally| tally.cases).max().unwrap_or(0),
        failures: failed.len() as u64,
        first_failure: firsts.min().map(|(_, _, rank, text)| format!("rank {rank}, {text}")),
        seconds: ranks.iter().map(|tally| tally.elapsed).max().unwrap_or_default().as_secs_f64(),
    }
}
