//! Usage errors, and failures while ranks run.

use std::fs::File;

use rustix::process::Signal;

use crate::support::{Ended, SYMHEAP, first_lines, script, signal, succeed, symheap};

#[test]
fn usage_errors_exit_with_2_and_name_the_cause() {
    for (arguments, cause) in [
        ("", "Usage"),
        ("run true", "--ranks"),
        ("run -n 2", "<PROGRAM>"),
        ("run -n 0 true", "from 1 to"),
        ("run -n 2 --timeout 0 true", "positive number of seconds"),
        ("run -n 2 --blocks 129 true", "not in 1..=128"),
        ("topology --device 1024", "not in 0..=1023"),
        ("check -n 0", "from 1 to"),
        ("doctor --driver gpu", "one of auto, host"),
        ("bench", "<OP>"),
        ("bench all-sum", "one of all-reduce"),
        ("bench barrier --algorithm tree", "use one of eager, doubling"),
        ("bench put --algorithm eager", "no choice of algorithm"),
        ("bench all-reduce --op xor", "for integers"),
        ("bench all-gather --sizes 4", "would skip every size"),
        ("bench all-gather --op max", "leave it out"),
        ("bench all-reduce -b 2M -e 1M", "lower -b"),
        ("bench all-reduce -b 0", "cannot grow"),
        ("bench all-reduce -f 1", "at least 2"),
        ("bench all-reduce --sizes 8 -b 8", "cannot be used with"),
        ("bench all-reduce --sizes 4X", "a number of bytes"),
        ("bench all-reduce --sizes 9T", "at most 1T"),
        ("bench all-reduce --iters 0", "at least 1"),
        ("bench all-reduce --json --csv", "cannot be used with"),
        ("bench all-reduce --shape 2x2x2", "for the matmuls"),
        ("bench get -n 1", "between two ranks"),
        ("bench all-gather-matmul --sizes 1K", "use --shape"),
        ("bench all-gather-matmul --dtype i32", "f32, f16 or bf16"),
        ("bench all-gather-matmul --shape 4x4", "use MxNxK"),
        ("bench all-gather-matmul --shape 4x0x4", "sides from 1"),
        ("bench all-gather-matmul --shape 9999999x9999999x1", "at most"),
        ("bench all-reduce --packed", "--packed is for all-gather-matmul"),
        ("bench matmul-all-reduce --axis rows", "--axis is for matmul-all-gather:"),
        ("bench matmul-all-reduce --fp8 f16", "use f8e4m3 or f8e5m2"),
        ("bench matmul-all-reduce --fp8 f8e4m3 --algorithm copy-engine", "has no FP8"),
        ("bench all-reduce --tokens 4", "--tokens is for"),
        ("bench dispatch-combine --sizes 1K", "use --tokens"),
        ("bench dispatch-combine --experts 4", "to 8 of 4 experts"),
        ("bench dispatch-combine --top-k 33", "at most 32 experts"),
        ("bench all-gather --in-place", "--in-place is for all-reduce:"),
        ("bench dispatch-combine --tokens 1000000", "at most"),
        ("run -n 3 symheap bench all-reduce --op xor", "for integers"),
    ] {
        let ended = Ended::of(&mut symheap(arguments)).with_status(2);
        assert!(ended.stdout.is_empty() && ended.stderr.contains(cause), "{arguments}: {ended:#?}");
    }
}

#[test]
fn a_usage_error_that_only_the_ranks_can_find_is_told_in_one_line() {
    for (arguments, remedy) in [
        ("put-burst", "use put"),
        ("all-gather-matmul --algorithm copy-engine", "use pull or staged"),
        ("barrier -n 129 --ranks-as threads", "more as processes"),
    ] {
        let ended = Ended::of(&mut symheap(&format!("bench {arguments} --driver host")));
        assert_eq!(ended.with_status(2).saying_once(remedy).stderr.lines().count(), 1);
    }
}

#[test]
fn every_help_has_examples() {
    for subcommand in ["", "run", "bench", "check", "topology", "doctor"] {
        let help = succeed(&format!("{subcommand} --help")).stdout;
        assert!(help.contains("Examples:") && help.contains("--timeout"), "{help}");
    }
}

#[test]
fn a_bad_setting_is_reported_once() {
    Ended::of(&mut symheap("bench barrier -n 4 --driver musa"))
        .with_status(1)
        .saying_once("musa driver");
    let mut check = symheap("check -n 4");
    Ended::of(check.env("SYMHEAP_THREADS", "many")).with_status(1).saying_once("SYMHEAP_THREADS");
}

#[test]
fn running_out_of_memory_is_reported_once() {
    for buffers in ["heap", "user"] {
        let mut bench = symheap(&format!("bench all-reduce -n 8 --sizes 1T --buffers {buffers}"));
        Ended::of(&mut bench).with_status(1).saying_once("cannot allocate");
    }
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    for arguments in ["bench barrier", "bench barrier --csv", "bench barrier --json", "doctor"] {
        let (_, writer) = std::io::pipe().unwrap();
        // Until another test's child has called exec, it keeps the reading end open.
        while std::io::Write::write(&mut &writer, b"\n").is_ok() {}
        assert_eq!(Ended::of(symheap(arguments).stdout(writer)).with_status(1).stderr, "");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let mut bench = symheap("bench barrier --iters 1 --json");
    let full = File::options().write(true).open("/dev/full").unwrap();
    Ended::of(bench.stdout(full)).with_status(1).saying_once("cannot write to standard output");
}

#[test]
fn a_rank_that_is_killed_is_named_once_by_the_others() {
    let bench =
        format!("[ $RANK != 0 ] || echo $$; exec '{SYMHEAP}' bench barrier --iters 1000000000000");
    let mut job = script("-n 3 --keep-going", &bench).spawn().unwrap();
    // The table's first lines follow the process id, once all ranks have joined.
    signal(first_lines(&mut job, 3)[0].parse().unwrap(), Signal::KILL);
    Ended::after(job).saying_once("rank 0 died").saying_once("rank 0 was killed by signal 9");
}
