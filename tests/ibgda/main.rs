//! Kernels that drive the NIC. Run it under `tests/with-doubles nvidia,amd,musa,mlx5`.

#[expect(dead_code, reason = "the verbs link's tests use the rest")]
#[path = "../rdma/ends.rs"]
mod ends;
#[expect(dead_code, reason = "the drivers' tests use the rest")]
#[path = "../drivers/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod burst;
mod commands;
mod flood;
mod model;
mod pairs;
mod requests;
mod set_up;

/// What the command that `tests/run` has built prints.
fn symheap(variables: &[(&str, &str)], arguments: &str) -> String {
    let program = std::env::var_os("TESTS_SYMHEAP").expect("set TESTS_SYMHEAP to the command");
    let mut command = std::process::Command::new(program);
    let output =
        command.envs(variables.iter().copied()).args(arguments.split(' ')).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "symheap {arguments}:\n{printed}");
    printed
}
