//! The command over TCP.

#[allow(dead_code, reason = "the other tests of the command use the rest")]
#[path = "command/support.rs"]
mod support;

use support::succeed;

#[test]
fn check_passes_over_tcp() {
    succeed("check -n 2 --link tcp");
}

#[test]
fn a_named_link_carries_the_traffic_of_one_host() {
    let rows =
        succeed("bench all-reduce put get -n 3 --link tcp --sizes 1M --iters 1 --json").json();
    assert!(rows.len() == 3 && rows.iter().all(|row| row["link"] == "tcp"), "{rows:?}");
}

#[test]
fn doctor_finds_tcp_usable() {
    let findings = succeed("doctor --json").json();
    assert!(findings.iter().any(|it| it["name"] == "tcp" && it["ok"] == true), "{findings:?}");
}
