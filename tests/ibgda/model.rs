//! Has Spin search every interleaving of `queue.pml`.

use std::process::Command;

/// What the search prints.
fn search(defines: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| {
        let output = command.current_dir(&folder).output().expect("install spin and gcc");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/ibgda/queue.pml");
    run(Command::new("spin").args(defines.iter().map(|it| format!("-D{it}"))).args(["-a", model]));
    // Only the search of three threads is long enough to pay for it.
    let optimisation = if defines.is_empty() { "-O1" } else { "-O0" };
    run(Command::new("gcc").args([
        optimisation,
        "-w",
        "-DSAFETY",
        "-DCOLLAPSE",
        "-o",
        "pan",
        "pan.c",
    ]));
    run(Command::new(folder.path().join("pan")).arg("-n"))
}

#[test]
fn no_interleaving_loses_overwrites_or_strands_a_request() {
    for defines in [&[][..], &["BY_RECORD", "OTHER_POSTS=2"]] {
        let report = search(defines);
        let is_whole = !report.contains("Search not completed") && !report.contains("too small");
        assert!(report.contains("errors: 0") && is_whole, "{defines:?}: {report}");
    }
}

#[test]
fn each_step_is_needed() {
    for (defines, fault) in [
        (&["NO_WAIT_FOR_ROOM"][..], "assertion violated"),
        (&["NO_SECOND_SCAN"], "invalid end state (at"),
        (&["NO_DOORBELL"], "invalid end state (at"),
        (&["BY_RECORD", "NO_RINGER"], "invalid end state (at"),
    ] {
        crate::support::assert_mentions(&search(defines), &["errors: 1", fault]);
    }
}
