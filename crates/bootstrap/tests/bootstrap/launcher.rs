use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, PipeReader};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::sched_getaffinity;
use symheap_bootstrap::{Job, Launcher, Liveness};
use symheap_core::Rank;

use crate::support::*;

/// The lines that a job's ranks print.
struct Output(io::Lines<BufReader<PipeReader>>);

impl Output {
    fn sorted(&mut self, lines: usize) -> Vec<String> {
        let mut lines: Vec<_> = (0..lines).map(|_| self.0.next().unwrap().unwrap()).collect();
        lines.sort();
        lines
    }
}

fn shell(launcher: Launcher, script: &str) -> (Job, Output) {
    let (reader, writer) = io::pipe().unwrap();
    let job = launcher.spawn(|_| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdout(writer.try_clone().unwrap());
        command
    });
    (job.unwrap(), Output(BufReader::new(reader).lines()))
}

/// Each failed rank, with its exit code or minus its signal.
fn failures(job: Job) -> Vec<(usize, i32)> {
    let failures = promptly(|| job.wait()).unwrap().into_iter();
    failures
        .map(|(rank, s)| (rank.index(), s.code().unwrap_or_else(|| -s.signal().unwrap())))
        .collect()
}

fn kill(id: u32, signal: i32) {
    // SAFETY: the tests pass only ranks of theirs that are still running.
    assert_eq!(unsafe { libc::kill(id as i32, signal) }, 0);
}

fn exists(id: u32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}

#[test]
fn each_rank_is_told_its_place() {
    let port = Port::new();
    let script =
        "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $$";
    let (job, mut output) = shell(Launcher::new(2).port(port.address.port()), script);
    let expected =
        [0, 1].map(|rank| format!("{rank} {rank} 2 2 {} {}", port.address, job.ids()[rank]));
    assert_eq!(output.sorted(2), expected);
    assert_eq!(failures(job), []);
}

#[test]
fn jobs_started_at_once_get_ports_and_names_of_their_own() {
    let mut jobs = on_threads(0..8, |_| shell(Launcher::new(2), "echo $MASTER_PORT $SYMHEAP_JOB"));
    let mut words = BTreeSet::new();
    for (_, output) in &mut jobs {
        let lines = output.sorted(2);
        assert_eq!(lines[0], lines[1]);
        words.extend(lines[0].split(' ').map(str::to_owned));
    }
    assert_eq!(words.len(), 16, "{words:?}");
}

#[test]
fn a_senseless_count_or_a_taken_port_starts_nothing() {
    let start = |launcher: Launcher| launcher.spawn(|_| panic!("a rank was started"));
    assert_says(&start(Launcher::new(0)), &["number of ranks", "4096"]);
    assert_says(&start(Launcher::new(4097)), &["4097"]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    assert_says(&start(Launcher::new(2).port(address.port())), &[&address.to_string(), "taken"]);
}

#[test]
fn a_program_that_cannot_start_is_named_and_leaves_no_rank() {
    on_processes(1, |_, _| {
        let started = Launcher::new(3).spawn(|rank| {
            let mut command = Command::new(if rank == 2 { "./no-such-program" } else { "sleep" });
            command.arg("60");
            command
        });
        assert_says(&started, &["rank 2", "./no-such-program"]);
        let children = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
        assert_eq!(children.err(), Some(rustix::io::Errno::CHILD));
    });
}

#[test]
fn a_failure_stops_the_rest_first_politely_and_only_it_is_reported() {
    let script = "case $RANK in
        0) trap '' TERM ;;
        1) trap 'echo cleaned up; exit 7' TERM; echo; while :; do sleep 0.05; done ;;
        esac; echo; exec sleep 60";
    let (job, mut output) = shell(Launcher::new(3), script);
    let ids = job.ids();
    output.sorted(3);
    kill(ids[2], libc::SIGUSR1);
    assert_eq!(failures(job), [(2, -libc::SIGUSR1)]);
    assert_eq!(output.sorted(1), ["cleaned up"]);
    assert!(!ids.into_iter().any(exists));
}

#[test]
fn with_keep_going_the_rest_run_on_and_failures_come_in_order() {
    let script = "case $RANK in 0) exec sleep 60 ;; 1) exit 0 ;; 2) exit 5 ;; esac";
    let (job, _) = shell(Launcher::new(3).keep_going(true), script);
    let ids = job.ids();
    eventually(|| (!exists(ids[1]) && !exists(ids[2])).then_some(()));
    thread::sleep(Duration::from_secs(1));
    let signaller = job.signaller();
    signaller.send(-1);
    thread::spawn(move || signaller.send(libc::SIGUSR2));
    assert_eq!(failures(job), [(2, 5), (0, -libc::SIGUSR2)]);
}

#[test]
fn ranks_outlive_the_thread_that_spawned_them_but_not_their_job() {
    let job = on_threads(0..1, |_| shell(Launcher::new(2), "exec sleep 60").0).remove(0);
    thread::sleep(Duration::from_millis(100));
    let ids = job.ids();
    assert!(ids.iter().copied().all(exists));
    promptly(|| drop(job));
    assert!(!ids.into_iter().any(exists));
}

#[test]
fn ranks_die_with_a_killed_launcher() {
    if is_copy() {
        let (job, _) = shell(Launcher::new(1), "exec sleep 120");
        eprintln!("{}", job.ids()[0]);
        job.wait().unwrap();
        return;
    }
    let launcher = copy_of_this_test().stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut launcher = Bystander(launcher.unwrap());
    let line = BufReader::new(launcher.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let rank = pidfd_open(Pid::from_raw(line.parse().unwrap()).unwrap(), PidfdFlags::empty());
    let liveness = Liveness::new();
    liveness.watch(Rank::new(0), rank.unwrap());
    launcher.kill();
    eventually(|| liveness.dead().pop());
}

#[test]
fn bound_ranks_divide_the_cores_and_others_keep_them_all() {
    let allowed = sched_getaffinity(None).unwrap();
    let cores_of = |job: &Job| -> Vec<_> {
        job.ids().iter().map(|&id| sched_getaffinity(Pid::from_raw(id as i32)).unwrap()).collect()
    };
    assert_eq!(cores_of(&shell(Launcher::new(2), "exec sleep 60").0), [allowed; 2]);
    let bound = cores_of(&shell(Launcher::new(2).bind_cores(true), "exec sleep 60").0);
    assert_eq!(bound[0].count() + bound[1].count(), allowed.count().max(2));
    assert_eq!(bound[0] == bound[1], allowed.count() == 1);
}

#[test]
fn waiting_for_ranks_is_idle() {
    on_processes(1, |_, _| {
        let (job, _) = shell(Launcher::new(2), "exec sleep $RANK");
        let before = cpu_time();
        assert_eq!(failures(job), []);
        assert!(cpu_time() - before < Duration::from_millis(50));
    });
}
