//! Seeded jobs, each with a fault at a random point. Every run must end in time, with right results
//! or an error that names the rank, and leave nothing behind.
//!
//! `TESTS_FAULTS` sets the runs of each test, and `TESTS_SEED` the seed of the first.

mod plan;
mod rank;
mod saboteur;
mod work;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use symheap::Job;

use crate::hosts::Hosts;
use crate::seeds;
use crate::support::{Ranks, board, job};
use plan::{Fabric, Fault, Moment, Plan};
use rank::Report;

/// Below the timeout of the runs that should need none.
const LONGEST_RUN: Duration = Duration::from_secs(80);

#[derive(Debug, Default)]
struct Tally {
    faults: BTreeMap<Fault, usize>,
    shrunk: usize,
    slowest_naming: Duration,
    longest_run: Duration,
}

fn campaign(fabric: Fabric, runs: [u64; 2]) {
    let hosts = (fabric == Fabric::Hosts).then(|| Hosts::new(2));
    let mut tally = Tally::default();
    for seed in seeds(runs) {
        let plan = Plan::new(fabric, seed);
        let ranks = hosts.as_ref().map_or(Ranks::new(plan.size), |it| it.ranks(&plan.places()));
        let ranks = if fabric == Fabric::Tcp { ranks.env("SYMHEAP_LINK", "tcp") } else { ranks };
        let parent = |job| {
            // Shown if the run fails.
            let _told = Told(&plan);
            let (start, files) = (Instant::now(), shared_files());
            attend(&plan, job, hosts.as_ref());
            judge(&plan, &mut tally);
            tally.longest_run = tally.longest_run.max(start.elapsed());
            assert!(start.elapsed() < LONGEST_RUN);
            board::poll_until("the job's processes to end", || !has_processes());
            assert_eq!(shared_files(), files);
        };
        ranks.supervise(|| rank::run(&plan), parent);
    }
    assert!(!job::is_rank());
    println!("{fabric:?}, {} runs: {tally:?}", seeds(runs).count());
}

struct Told<'a>(&'a Plan);

impl Drop for Told<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{:?}", self.0);
            reports(self.0).for_each(|(rank, report)| println!("rank {rank}: {report:#?}"));
        }
    }
}

fn reports(plan: &Plan) -> impl Iterator<Item = (usize, Report)> {
    let notes = (0..plan.size).map(|rank| (rank, format!("report-{rank}")));
    let read = |note: String| serde_json::from_str(&board::read::<String>(&note)).unwrap();
    notes.filter(|(_, note)| board::has(note)).map(move |(rank, note)| (rank, read(note)))
}

/// Does the part of the fault that a rank cannot, and waits for the job.
fn attend(plan: &Plan, job: Job, hosts: Option<&Hosts>) {
    let endure = |others: &dyn Fn(usize) -> bool| match plan.fault.is_harmless() {
        true => std::thread::sleep(plan.length),
        false => (0..plan.size)
            .filter(|&it| others(it))
            .for_each(|it| board::wait_for(&format!("report-{it}"))),
    };
    match plan.fault {
        Fault::Pause | Fault::Stall => {
            let victim = board::read("stopping");
            let stat = format!("/proc/{victim}/stat");
            board::poll_until("the stop", || fs::read_to_string(&stat).unwrap().contains(") T "));
            endure(&|rank| rank != plan.victims[0]);
            board::post("resumed", "");
            kill_process(Pid::from_raw(victim).unwrap(), Signal::CONT).unwrap();
        }
        Fault::Blip | Fault::Cut => {
            board::wait_for("cut me");
            hosts.unwrap().on_switch("ip link set port1 nomaster");
            board::post("cut", "");
            endure(&|_| true);
            hosts.unwrap().on_switch("ip link set port1 master switch");
            (0..2).for_each(|host| hosts.unwrap().on(host, "ip neighbour flush all"));
        }
        _ => {}
    }
    let failures = job.wait().unwrap();
    let ends = BTreeMap::from_iter(failures.iter().map(|(rank, end)| (rank.index(), end.signal())));
    let killed = (0..plan.size).filter(|&rank| plan.is_killed(rank));
    assert_eq!(ends, killed.map(|rank| (rank, Some(libc::SIGKILL))).collect());
}

fn judge(plan: &Plan, tally: &mut Tally) {
    let reports = BTreeMap::from_iter(reports(plan));
    assert!(reports.keys().copied().eq((0..plan.size).filter(|&rank| !plan.is_killed(rank))));
    let teams = Vec::from_iter(
        reports.iter().filter_map(|(&it, report)| Some((it, report.finished_with.as_ref()?))),
    );
    *tally.faults.entry(plan.fault).or_default() += 1;
    tally.shrunk += usize::from(teams.iter().any(|(_, team)| team.len() < plan.size));

    let errors = || reports.values().flat_map(|report| &report.errors);
    let victim = format!("of rank {} ", plan.victims[0]);
    for (text, ranks, _) in errors() {
        assert!(!ranks.is_empty() || text.contains(&victim), "an error names no rank");
        assert!(!text.contains("not found"), "a shortage was taken for a missing library");
    }
    if plan.fault.is_harmless() {
        assert!(errors().count() == 0 && teams.len() == plan.size);
    }
    // Unless one left after its last call, which the other had failed in.
    let are_together = |(a, of_a): &(usize, &Vec<usize>), (b, of_b): &(usize, &Vec<usize>)| {
        of_a.contains(b) || of_b.contains(a)
    };
    let has_whole = teams.iter().any(|(_, team)| reports.keys().all(|rank| team.contains(rank)));
    assert!(
        has_whole || teams.iter().all(|a| teams.iter().all(|b| are_together(a, b))),
        "two teams went on"
    );

    let first = errors().min_by_key(|(.., time)| *time);
    match plan.fault {
        // Where timeouts are short, a busy machine may bring other errors.
        _ if plan.moment == Moment::StartUp => {}
        Fault::Kill | Fault::DoubleKill => {
            assert!(teams.len() == reports.len() && has_whole, "the survivors did not all finish");
            let death = Duration::from_micros(board::read(&format!("death-{}", plan.victims[0])));
            for (_, ranks, time) in reports.values().filter_map(|report| report.errors.first()) {
                assert!(ranks.iter().all(|&rank| plan.is_killed(rank)), "a survivor was blamed");
                tally.slowest_naming = tally.slowest_naming.max(*time - death);
            }
        }
        Fault::SmallHeap | Fault::NoMemory => {
            assert!(
                first.is_none_or(|(_, ranks, _)| *ranks == plan.victims[..1]),
                "another was blamed"
            );
        }
        _ => {}
    }
}

fn has_processes() -> bool {
    let mark = format!("={}\0", board::directory().display());
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes
        .any(|it| fs::read_to_string(it.path().join("environ")).is_ok_and(|it| it.contains(&mark)))
}

/// The files of ours, wherever a library might put one.
fn shared_files() -> Vec<String> {
    let files = ["/dev/shm".into(), std::env::temp_dir()]
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let names = files.map(|file| file.file_name().to_string_lossy().into_owned());
    names.filter(|name| name.contains("symheap")).collect()
}

#[test]
fn on_mapped_memory() {
    campaign(Fabric::Mapped, [20, 450]);
}

#[test]
fn over_tcp() {
    campaign(Fabric::Tcp, [12, 300]);
}

#[test]
fn between_hosts() {
    campaign(Fabric::Hosts, [8, 250]);
}

#[test]
#[ignore = "tests/run gives it a driver or a link"]
fn as_the_environment_says() {
    campaign(Fabric::Given, [4, 40]);
}
