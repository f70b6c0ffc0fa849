//! `symheap check`.

use symheap_cli::check::COUNT;

use crate::support::succeed;

fn passes_on(ranks: usize) {
    let printed = succeed(&format!("check -n {ranks}")).stdout;
    assert_eq!(printed.lines().filter(|line| line.starts_with("ok")).count(), COUNT, "{printed}");
    assert!(printed.ends_with(&format!("\n{COUNT} passed, 0 failed\n")), "{printed}");
}

#[test]
fn passes_on_1_rank() {
    passes_on(1);
}

#[test]
fn passes_on_2_ranks() {
    passes_on(2);
}

#[test]
fn passes_on_3_ranks() {
    passes_on(3);
}

#[test]
fn passes_on_5_ranks() {
    passes_on(5);
}

/// A short run leaves the larger team to the conformance suite's sample.
#[test]
fn passes_on_a_power_of_two_ranks() {
    passes_on(if std::env::var("TESTS_LONG").is_ok_and(|value| value == "1") { 8 } else { 4 });
}

#[test]
fn under_a_launcher_json_has_each_outcome_once() {
    let outcomes = succeed("run -n 2 symheap check --json").saying_once("0 failed").json();
    assert_eq!(outcomes.len(), COUNT);
    assert!(outcomes.iter().all(|it| it["ranks"] == 2 && it["passed"] == true), "{outcomes:#?}");
}

#[test]
fn only_runs_the_checks_that_are_asked_for() {
    let outcomes = succeed("check --json --only Barrier,ALONG,splits").json();
    let names: Vec<_> = outcomes.iter().map(|outcome| &outcome["name"]).collect();
    assert_eq!(names, ["barrier", "splits", "all-gather-matmul along K"]);
}
