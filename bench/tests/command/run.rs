//! `symheap run`.

use std::fs::Permissions;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::{Ended, SYMHEAP, first_lines, script, signal, succeed, symheap};

#[test]
fn ranks_get_their_places_and_the_settings() {
    let variables = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR \
                     $SYMHEAP_DRIVER $SYMHEAP_LINK $SYMHEAP_TIMEOUT";
    let ended = Ended::of(&mut script("-n 2 --driver HOST --link tcp --timeout 2.5", variables));
    let expected = ["0/2 0/2 127.0.0.1 host tcp 2.5", "1/2 1/2 127.0.0.1 host tcp 2.5"];
    assert_eq!(ended.with_status(0).sorted_lines(), expected);
}

#[test]
fn flags_after_the_program_are_the_programs() {
    for separator in ["", "--"] {
        let ended = succeed(&format!("run -n 1 {separator} echo --timeout -n 5 --help"));
        assert_eq!(ended.stdout, "--timeout -n 5 --help\n");
    }
}

#[test]
fn only_rank_0_reads_standard_input() {
    let mut job = script("-n 3", "echo $RANK:$(head -n 1)").stdin(Stdio::piped()).spawn().unwrap();
    // It stays open, so any other reader would wait for ever.
    let mut input = job.stdin.take().unwrap();
    input.write_all(b"hello\n").unwrap();
    assert_eq!(Ended::after(job).with_status(0).sorted_lines(), ["0:hello", "1:", "2:"]);
}

#[test]
fn bound_ranks_get_different_cores() {
    let ended = Ended::of(&mut script("-n 2 --bind", "grep Cpus_allowed_list /proc/self/status"));
    let (lines, cores) =
        (ended.sorted_lines(), rustix::thread::sched_getaffinity(None).unwrap().count());
    assert_eq!(lines[0] != lines[1], cores > 1, "{ended:#?}");
}

#[test]
fn a_failed_rank_stops_the_rest_and_gives_its_status() {
    let mut exits = script("-n 3", "[ $RANK != 1 ] || exit 7; exec sleep 600");
    Ended::of(&mut exits)
        .with_status(7)
        .saying_once("rank 1 exited with status 7")
        .saying_once("rank");
    let mut is_killed = script("-n 3", "[ $RANK != 2 ] || kill -KILL $$; exec sleep 600");
    Ended::of(&mut is_killed)
        .with_status(137)
        .saying_once("rank 2 was killed by signal 9 (SIGKILL)");
}

#[test]
fn keep_going_lets_the_rest_finish() {
    let mut job = script("-n 2 --keep-going", "[ $RANK != 0 ] || exit 3; sleep 1; echo finished");
    assert_eq!(Ended::of(&mut job).with_status(3).stdout, "finished\n");
}

#[test]
fn keep_going_tells_of_a_failure_while_the_rest_run() {
    let mut job = script("-n 2 --keep-going", "[ $RANK != 1 ] || exit 3; cat");
    let mut job = job.stdin(Stdio::piped()).spawn().unwrap();
    let told = BufReader::new(job.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(told, "symheap: rank 1 exited with status 3");
    drop(job.stdin.take());
    assert_eq!(job.wait().unwrap().code(), Some(3));
}

#[test]
fn signals_reach_every_rank() {
    for (name, number) in [("INT", Signal::INT), ("TERM", Signal::TERM), ("HUP", Signal::HUP)] {
        let waits = format!(
            "trap 'echo got {name}; exit' {name}; echo ready; while :; do sleep 0.05; done"
        );
        // The tests themselves may run under nohup.
        let mut command = Command::new("env");
        command.args(["--default-signal", SYMHEAP, "run", "-n", "2", "sh", "-c", &waits]);
        let mut job = command.stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(first_lines(&mut job, 2), ["ready"; 2]);
        signal(job.id(), number);
        assert_eq!(Ended::after(job).stdout, format!("got {name}\n").repeat(2));
    }
}

#[test]
fn under_nohup_the_ranks_ignore_hangups_too() {
    let mut command = Command::new("nohup");
    command.args([SYMHEAP, "run", "-n", "1", "sh", "-c", "kill -HUP $$; echo alive"]);
    assert_eq!(Ended::of(&mut command).with_status(0).stdout, "alive\n");
}

#[test]
fn a_taken_port_is_named_and_starts_no_rank() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let ended = Ended::of(&mut symheap(&format!("run -n 2 --port {port} echo started")));
    assert!(ended.stdout.is_empty() && ended.stderr.contains(&port), "{ended:#?}");
    ended.with_status(1);
}

#[test]
fn a_missing_program_is_named() {
    Ended::of(&mut symheap("run -n 2 no-such-program"))
        .with_status(1)
        .saying_once("no-such-program");
}

#[test]
fn a_program_that_is_there_but_is_not_found_gets_its_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("train");
    // By another process, or a test that forks meanwhile would hold it open for writing.
    Command::new("sh").args(["-c", r"printf '#!/bin/sh\r\n' >$0"]).arg(&path).status().unwrap();
    std::fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
    for (program, remedy) in [("train", "use ./train"), ("./train", "CRLF")] {
        let mut command = symheap(&format!("run -n 2 {program}"));
        Ended::of(command.current_dir(&folder)).with_status(1).saying_once(remedy);
    }
}
