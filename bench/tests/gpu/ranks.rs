//! How `-n` spreads ranks over GPUs, processes and threads.

use crate::bench::{MATMULS, TRANSFERS, rows};
use crate::doubles::{Machine, VENDORS, column};

const TAKING_TURNS: &str = "processes share a GPU";

/// For each rank, the first that has the same GPU. Also whether processes share one.
#[track_caller]
fn placement(machine: Machine, flags: &str) -> (Vec<usize>, bool) {
    let ended = machine.run(&format!("topology {flags} --json")).with_status(0);
    let uuids = column(&ended.json(), "/device/uuid");
    let first_on = |uuid| uuids.iter().position(|other| other == uuid).unwrap();
    (uuids.iter().map(first_on).collect(), ended.stderr.contains(TAKING_TURNS))
}

#[test]
fn ranks_get_a_gpu_each_and_become_threads_if_they_must_share() {
    let gpus = |count| Machine::new("nvidia", &format!("GPUS={count}"));
    assert_eq!(placement(gpus(3), "-n 3"), (vec![0, 1, 2], false));
    assert_eq!(placement(gpus(2), "-n 3"), (vec![0, 1, 0], false));
    assert_eq!(placement(gpus(1), "-n 3"), (vec![0, 0, 0], false));
    assert_eq!(placement(gpus(3), "-n 3 --device 2"), (vec![0, 0, 0], false));
    assert_eq!(placement(gpus(3).variable("SYMHEAP_DEVICE", "1"), "-n 2"), (vec![0, 0], false));
}

#[test]
fn gpus_that_auto_passes_over_are_warned_of() {
    let run = |flags| Machine::new("nvidia", "GPUS=2").run(&format!("topology -n 1 {flags}"));
    run("--device 9").with_status(0).saying_once("GPUs are passed over");
    for flags in ["--device 1", "--device 9 --driver host"] {
        assert_eq!(run(flags).with_status(0).stderr, "");
    }
}

#[test]
fn either_form_can_be_forced() {
    let two_gpus = Machine::new("nvidia", "GPUS=2");
    assert_eq!(placement(two_gpus, "-n 3 --ranks-as processes"), (vec![0, 1, 0], true));
    // Processes would each see another GPU first, and so both end up on it.
    let by_process = Machine::new("nvidia", "VISIBLE=0,1/1,0");
    assert_eq!(placement(by_process, "-n 2 --ranks-as threads"), (vec![0, 1], false));
}

#[test]
fn every_operation_runs_with_all_ranks_on_one_gpu() {
    for vendor in VENDORS {
        let operations = format!("{TRANSFERS} {MATMULS}");
        let flags = "-n 3 --sizes 3K --shape 21x16x24 --dtype bf16 --buffers user";
        rows(vendor, "GPUS=1 QUEUES=32", &operations, flags);
    }
}
