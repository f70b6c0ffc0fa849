//! Runs the examples against the stand-ins for each vendor's libraries.

#![expect(dead_code, reason = "the tests without GPUs use the rest of these modules")]

#[path = "examples/programs.rs"]
mod programs;
#[path = "examples/tiny_model.rs"]
mod tiny_model;

use std::process::Command;

use programs::{gpt2_mlp, kernel_ring, launch, ring, run};
use tiny_model::{TinyModel, file_of};

const VENDORS: [&str; 3] = ["nvidia", "amd", "musa"];

fn on(vendor: &str, example: Command) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/with-doubles"));
    command.arg(vendor).arg(example.get_program());
    command.env("SYMHEAP_DRIVER", vendor).env("SYMHEAP_TIMEOUT", "120");
    command
}

#[test]
fn gpt2_mlp_agrees_with_the_reference_on_each_vendor() {
    let weights = file_of(&TinyModel::new().bytes());
    // With two tokens, the third rank has none.
    for (vendor, tokens) in VENDORS.into_iter().zip(["8", "2", "5"]) {
        let mut command = on(vendor, gpt2_mlp());
        command.args(["-n", "3", "--tokens", tokens, "--weights"]).arg(weights.path());
        run(&mut command).assert_ended(0, &format!("ranks: 3 on the {vendor} driver"));
    }
}

#[test]
fn the_ring_closes_on_each_vendor() {
    for vendor in VENDORS {
        let outcome = launch(3, || on(vendor, ring()));
        outcome.assert_ended(0, "rank 0 got [21, 22, 23] from rank 2");
        outcome.assert_ended(0, "rank 2 got [11, 12, 13] from rank 1");
    }
}

#[test]
fn a_users_kernel_sums_around_the_ring_on_each_vendor() {
    for vendor in VENDORS {
        launch(3, || on(vendor, kernel_ring()))
            .assert_ended(0, "rank 2 has the sums [3.0, 6.0, 9.0]");
    }
}

#[test]
fn a_users_kernel_sums_around_the_ring_over_a_link() {
    let over_tcp = || {
        let mut command = on("nvidia", kernel_ring());
        command.env("SYMHEAP_LINK", "tcp");
        command
    };
    launch(3, over_tcp).assert_ended(0, "rank 2 has the sums [3.0, 6.0, 9.0]");
}
