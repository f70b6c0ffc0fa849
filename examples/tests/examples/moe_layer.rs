//! The mixture-of-experts layer.

use std::process::Command;

use crate::programs::{Outcome, launch, moe_layer, run};

fn with(arguments: &str) -> Command {
    let mut command = moe_layer();
    command.args(arguments.split(' '));
    command
}

/// The rest of the line that begins with `label`.
fn line<'a>(outcome: &'a Outcome, label: &str) -> &'a str {
    outcome.assert_ended(0, label);
    outcome.text.lines().find_map(|line| line.strip_prefix(label)).unwrap().trim()
}

#[test]
fn it_agrees_with_one_process_and_to_the_same_digit_on_any_number_of_ranks() {
    let errors = [1, 2, 5].map(|ranks| {
        let outcome = run(&mut with(&format!("-n {ranks} --tokens 37 --experts 7 --top-k 3")));
        assert!(line(&outcome, "ranks:").starts_with(&format!("{ranks} on")));
        line(&outcome, "error:").split(' ').next().unwrap().parse::<f64>().unwrap()
    });
    assert!(errors[0] > 0.0 && errors[0] < 1e-6, "{errors:?}");
    assert_eq!(errors, [errors[0]; 3]);
}

#[test]
fn under_a_launcher_ranks_may_have_no_tokens_and_no_experts() {
    let outcome = launch(4, || with("--tokens 3 --experts 2 --top-k 2"));
    assert_eq!(line(&outcome, "rows:"), "[3] for the experts of rank 0");
}

#[test]
fn more_choices_than_experts_are_refused() {
    run(&mut with("--experts 2 --top-k 3")).assert_ended(1, "cannot go to 3 of 2 experts");
}
