//! What `symheap bench` measures and prints.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use serde_json::Value;
use symheap::{DType, Op};

use crate::support::{Ended, first_lines, signal, succeed, symheap};

const COMMON: &str = "op,dtype,ranks,driver,link,buffers,algorithm,time_us,wrong";
const TRANSFER: &str = "bytes,algbw_gbs,busbw_gbs";
const MATMUL: &str = "m,n,k,gflops,unfused_us,matmul_us";

const SIZED: &str =
    "all-reduce all-gather reduce-scatter all-to-all broadcast reduce put get put-signal copy";
const MATMULS: &str = "all-gather-matmul matmul-reduce-scatter matmul-all-reduce matmul-all-gather";

/// The rows of a bench that found nothing wrong.
#[track_caller]
fn rows(arguments: &str) -> Vec<Value> {
    let rows = succeed(&format!("bench {arguments} --iters 1 --json")).json();
    assert!(rows.iter().all(|row| row["wrong"] == 0 && number(row, "time_us") > 0.0), "{rows:#?}");
    rows
}

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

fn column(rows: &[Value], key: &str) -> Vec<Value> {
    rows.iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-4, "{found} against {expected}");
}

#[test]
fn every_operation_runs_on_both_kinds_of_buffer_with_exactly_the_contracts_keys() {
    let operations = format!("{SIZED} barrier fetch-add {MATMULS}");
    for (ranks, buffers) in [(2, "heap"), (2, "user"), (3, "heap"), (3, "user")] {
        let rows = rows(&format!(
            "{operations} -n {ranks} --buffers {buffers} --sizes 48K --shape 20x9x33"
        ));
        assert_eq!(column(&rows, "op"), operations.split(' ').collect::<Vec<_>>());
        for row in rows {
            let own =
                if MATMULS.split(' ').any(|name| row["op"] == name) { MATMUL } else { TRANSFER };
            let keys: BTreeSet<_> = row.as_object().unwrap().keys().map(String::as_str).collect();
            assert_eq!(keys, COMMON.split(',').chain(own.split(',')).collect());
            assert_eq!((&row["ranks"], &row["buffers"]), (&ranks.into(), &buffers.into()));
            assert_eq!((&row["driver"], &row["link"]), (&"host".into(), &"mapped".into()));
        }
    }
}

#[test]
fn an_all_reduce_in_place_is_checked_on_fresh_inputs() {
    for flags in ["-n 2", "-n 3 --buffers user", "-n 2 --rewrite"] {
        let rows = rows(&format!("all-reduce all-gather --in-place --sizes 48,48K {flags}"));
        let expected = [true.into(), true.into(), Value::Null, Value::Null];
        assert_eq!(column(&rows, "in_place"), expected);
    }
}

#[test]
fn every_reduction_of_every_type_meets_its_expectation() {
    for &dtype in DType::ALL {
        for op in Op::ALL.iter().filter(|op| op.supports(dtype)) {
            let rows = rows(&format!("reduce-scatter -n 3 --sizes 3K --dtype {dtype} --op {op}"));
            assert_eq!(column(&rows, "dtype"), [dtype.name()]);
        }
    }
}

#[test]
fn short_floats_multiply_and_a_rank_may_have_no_rows() {
    for dtype in ["f16", "bf16"] {
        assert_eq!(
            rows(&format!("{MATMULS} -n 3 --dtype {dtype} --shape 2x5x7 --shape 12x17x900")).len(),
            8
        );
    }
}

#[test]
fn a_matmuls_flags_reach_all_four_and_show_in_their_rows() {
    let flags = "--packed --fp8 f8e5m2 --activation gelu --axis columns";
    let rows = rows(&format!("{MATMULS} -n 3 --dtype bf16 --shape 7x9x5 {flags}"));
    assert_eq!(column(&rows, "packed"), [true; 4]);
    assert_eq!(column(&rows, "fp8"), ["f8e5m2"; 4]);
    assert_eq!(column(&rows, "activation"), ["gelu"; 4]);
    assert_eq!(column(&rows, "axis"), [Value::Null, Value::Null, Value::Null, "columns".into()]);
}

#[test]
fn the_norm_runs_for_each_number_of_tokens_beside_its_unfused_time() {
    for flags in ["-n 1", "-n 3 --dtype bf16 --buffers user"] {
        let rows = rows(&format!("all-reduce-rms-norm --tokens 1,10 --hidden 50 {flags}"));
        assert_eq!(column(&rows, "tokens"), [1, 10]);
        assert!(rows.iter().all(|row| row["hidden"] == 50 && number(row, "unfused_us") > 0.0));
    }
}

#[test]
fn tokens_go_to_their_experts_and_back() {
    let shape = "--tokens 9 --hidden 200 --top-k 2 --experts 3 --dtype bf16";
    for flags in ["-n 1", "-n 2 --fp8 f8e4m3", "-n 4 --buffers user"] {
        let [row] = &rows(&format!("dispatch-combine {shape} {flags}"))[..] else { panic!() };
        let sides = ["tokens", "hidden", "top_k", "experts", "bytes"].map(|key| number(row, key));
        assert_eq!(sides, [9.0, 200.0, 2.0, 3.0, 7200.0]);
        assert!(number(row, "dispatch_us") > 0.0 && number(row, "combine_us") > 0.0);
    }
}

#[test]
fn one_rank_runs_all_but_the_pairwise_operations() {
    let operations = format!("all-reduce all-to-all broadcast barrier {MATMULS}");
    assert_eq!(rows(&format!("{operations} -n 1 --sizes 1K --shape 4x4x4")).len(), 8);
}

#[test]
fn rates_follow_from_the_time_as_in_nccl_tests() {
    let rows = rows(&format!("{SIZED} all-gather-matmul -n 4 --sizes 4K --shape 8x16x32"));
    let factors = [1.5, 0.75, 0.75, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];
    for (row, factor) in rows.iter().zip(factors) {
        assert_close(number(row, "algbw_gbs"), 4096.0 / number(row, "time_us") / 1e3);
        assert_close(number(row, "busbw_gbs"), number(row, "algbw_gbs") * factor);
    }
    let matmul = &rows[factors.len()];
    assert_eq!(["m", "n", "k"].map(|side| number(matmul, side)), [8.0, 16.0, 32.0]);
    assert_close(number(matmul, "gflops"), 8192.0 / number(matmul, "time_us") / 1e3);
}

#[test]
fn a_named_algorithm_is_the_one_that_runs() {
    for algorithm in ["eager", "doubling", "direct", "two-shot"] {
        let rows = rows(&format!(
            "all-reduce all-reduce-rms-norm --sizes 8,64K --tokens 2 --algorithm {algorithm}"
        ));
        assert_eq!(column(&rows, "algorithm"), [algorithm; 3]);
    }
    for algorithm in ["pull", "staged", "unfused"] {
        let rows = rows(&format!("{MATMULS} --shape 8x8x8 --algorithm {algorithm}"));
        assert_eq!(column(&rows, "algorithm"), [algorithm; 4]);
    }
}

#[test]
fn a_sweep_multiplies_up_to_its_end() {
    assert_eq!(column(&rows("put -b 16 -e 1k -f 4"), "bytes"), [16, 64, 256, 1024]);
}

#[test]
fn sizes_are_rounded_down_to_whole_elements_or_skipped_with_a_note() {
    let ended = succeed("bench all-gather -n 3 --sizes 8,1K --iters 1 --json");
    assert_eq!(column(&ended.json(), "bytes"), [1020]);
    ended.saying_once("skipping all-gather of 8 bytes");
}

#[test]
fn values_are_read_as_people_type_them() {
    let mut command = symheap("bench All_Reduce --iters 1 --json --dtype BF16 --driver HOST");
    let ended = Ended::of(command.args(["--sizes", "1 KiB, 2k", "-n", " 3"])).with_status(0);
    assert_eq!(column(&ended.json(), "bytes"), [1024, 2048]);
}

#[test]
fn the_warm_up_sizes_the_batches_when_no_count_is_given() {
    let ended = succeed("bench fetch-add --json");
    assert_eq!((column(&ended.json(), "wrong"), ended.stderr), (vec![0.into()], String::new()));
}

#[test]
fn csv_has_the_keys_of_the_operations_asked_for() {
    let csv = |arguments| succeed(&format!("bench {arguments} --iters 1 --csv")).stdout;
    assert_eq!(csv("barrier").lines().next().unwrap(), [COMMON, TRANSFER].join(","));

    let mixed = csv("put all-gather-matmul --sizes 1K --shape 2x3x4");
    let lines: Vec<Vec<_>> = mixed.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(lines[0].join(","), [COMMON, TRANSFER, MATMUL].join(","));
    assert_eq!(lines[1][..6], ["put", "f32", "2", "host", "mapped", "heap"]);
    assert_eq!((lines[1][9], &lines[1][12..]), ("1024", &[""; 6][..]));
    assert_eq!(lines[2][9..15], ["", "", "", "2", "3", "4"]);
}

#[test]
fn the_table_has_the_columns_of_nccl_tests_and_all_else_is_comment() {
    let table =
        succeed("bench reduce-scatter --sizes 1K --op max --algorithm eager --iters 1").stdout;
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let (comments, rows): (Vec<_>, Vec<_>) =
        table.lines().map(squeeze).partition(|line| line.starts_with('#'));
    let comments = comments.join("\n");
    let header = "# size count type redop root algorithm time algbw busbw #wrong";
    for words in ["ranks 2", "driver host", "SIMD", "threads", header, "# Avg bus bandwidth"] {
        assert!(comments.contains(words), "{words:?} in {table}");
    }
    let [row] = &rows[..] else { panic!("{table}") };
    assert!(row.starts_with("1024 128 f32 max -1 eager ") && row.ends_with(" 0"), "{table}");
}

#[test]
fn under_a_launcher_it_joins_the_job_and_one_rank_prints() {
    let ended = succeed("run -n 3 symheap bench all-reduce -n 2 --sizes 1K --iters 1 --json");
    assert_eq!(column(&ended.json(), "ranks"), [3]);
    ended.saying_once("ignoring -n 2");
}

#[test]
fn ranks_may_be_threads_and_then_too_one_of_them_explains_a_failure() {
    let rows = rows(&format!("{SIZED} {MATMULS} -n 3 --ranks-as threads --sizes 3K --shape 5x6x7"));
    assert_eq!(column(&rows, "ranks"), [3; 14]);
    let mut too_large = symheap("bench all-reduce -n 3 --ranks-as threads --sizes 1T");
    Ended::of(&mut too_large).with_status(1).saying_once("symheap:");
}

#[test]
fn threads_share_one_process_with_many_hardware_queues() {
    let mut bench = symheap("bench barrier -n 3 --ranks-as threads --iters 1000000000000");
    let mut bench = bench.env("CUDA_DEVICE_MAX_CONNECTIONS", "1").spawn().unwrap();
    first_lines(&mut bench, 2);
    let parent = format!("\nPPid:\t{}\n", bench.id());
    let environment_of_child = |process: fs::DirEntry| {
        let read = |file| fs::read_to_string(process.path().join(file)).ok();
        read("status").filter(|status| status.contains(&parent)).and_then(|_| read("environ"))
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let children: Vec<_> = processes.filter_map(environment_of_child).collect();
    signal(bench.id(), Signal::TERM);
    Ended::after(bench).with_status(128 + 15);
    let [environment] = &children[..] else { panic!("{children:?}") };
    assert!(environment.contains("CUDA_DEVICE_MAX_CONNECTIONS=32\0"), "{environment}");
}

#[test]
fn eight_jobs_run_at_once() {
    let start = |job| {
        symheap(&format!("bench all-reduce --sizes {job}K --iters 2 --json")).spawn().unwrap()
    };
    let jobs: Vec<_> = (1..=8).map(|job| (job, start(job))).collect();
    for (job, child) in jobs {
        assert_eq!(column(&Ended::after(child).with_status(0).json(), "bytes"), [job << 10]);
    }
}
