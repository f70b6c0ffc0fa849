//! The verbs link. `tests/run rdma` runs `any_nic` on Soft-RoCE and against the `mlx5` double, and
//! each of the two its own module.

#[expect(dead_code, reason = "the drivers' tests use the rest")]
#[path = "../drivers/framework.rs"]
mod framework;
#[path = "../network/hosts.rs"]
mod hosts;
#[expect(dead_code, reason = "the drivers' tests use the rest")]
#[path = "../drivers/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod any_nic;
mod declarations;
mod double;
mod ends;
mod soft_roce;

use std::process::Command;

use symheap::{Config, Hooks, World};

use support::{Ranks, own_rank};

/// Ranks of this host that talk by verbs alone.
fn over_verbs(size: usize) -> Ranks {
    Ranks::new(size).env("SYMHEAP_LINK", "verbs").env("SYMHEAP_DRIVER", "host")
}

/// Joins a world whose link is left to `auto`, and in which `lone` shares no memory.
fn join_apart_from(lone: usize) -> symheap::Result<World> {
    let hooks = Hooks { link_only: own_rank() == lone, ..Hooks::default() };
    World::join(Config::new().driver(symheap::DriverChoice::Host).hooks(hooks))
}

/// Runs the command that `tests/run` has built. Gives its status, and all that it printed.
fn symheap(arguments: &str) -> (Option<i32>, String) {
    let program = std::env::var_os("TESTS_SYMHEAP").expect("set TESTS_SYMHEAP to the command");
    let output = Command::new(program).args(arguments.split_whitespace()).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn succeed(arguments: &str) -> String {
    let (status, output) = symheap(arguments);
    assert_eq!(status, Some(0), "symheap {arguments}:\n{output}");
    output
}
