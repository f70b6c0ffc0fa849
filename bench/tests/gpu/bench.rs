//! `symheap bench` on GPUs.

use serde_json::Value;

use crate::doubles::{Machine, VENDORS, column};

pub const TRANSFERS: &str = "all-reduce all-gather reduce-scatter all-to-all broadcast reduce \
                             barrier put get put-signal fetch-add copy";
pub const MATMULS: &str = "all-gather-matmul matmul-reduce-scatter";

/// The rows of a bench on `vendor`'s GPUs that ran all `operations` and found nothing wrong.
#[track_caller]
pub fn rows(vendor: &str, settings: &str, operations: &str, flags: &str) -> Vec<Value> {
    let arguments = format!("bench {operations} {flags} --iters 1 --json");
    let ended = Machine::new(vendor, settings).run(&arguments).with_status(0);
    let rows = ended.json();
    assert_eq!(column(&rows, "/op"), operations.split_whitespace().collect::<Vec<_>>());
    assert!(rows.iter().all(|row| row["wrong"] == 0 && row["driver"] == vendor), "{rows:#?}");
    assert_eq!(ended.stderr, "");
    rows
}

#[test]
fn every_transfer_runs_on_both_kinds_of_buffer() {
    for vendor in VENDORS {
        rows(vendor, "", TRANSFERS, "-n 2 --sizes 1K");
        rows(vendor, "", TRANSFERS, "-n 3 --sizes 3000 --buffers user");
    }
}

#[test]
fn every_fused_variant_runs_beside_the_vendors_blas() {
    for vendor in VENDORS {
        for (algorithm, buffers) in [("pull", "heap"), ("staged", "user"), ("copy-engine", "heap")]
        {
            let flags = format!(
                "--shape 21x16x24 --dtype bf16 --algorithm {algorithm} --buffers {buffers}"
            );
            let rows = rows(vendor, "", MATMULS, &flags);
            assert_eq!(column(&rows, "/algorithm"), [algorithm; 2]);
        }
    }
}

#[test]
fn the_ops_of_a_layer_run_with_their_flags() {
    let matmuls = "matmul-all-reduce matmul-all-gather";
    let flags = "--shape 21x16x24 --dtype bf16 --packed --activation silu --axis columns";
    rows("nvidia", "", matmuls, flags);
    let flags = "--tokens 5 --hidden 200 --dtype bf16";
    rows("nvidia", "", "all-reduce-rms-norm dispatch-combine", flags);
    rows("nvidia", "", "dispatch-combine", &format!("{flags} -n 3 --fp8 f8e4m3 --buffers user"));
}

#[test]
fn without_blas_the_baseline_is_our_own_matmul_and_says_so() {
    let machine = Machine::new("amd", "").without(&["librocblas.so.5", "librocblas.so.4"]);
    let ended = machine.run("bench all-gather-matmul --shape 4x8x8 --dtype bf16 --iters 1 --json");
    assert_eq!(ended.with_status(0).saying_once("symheap's own matmul").json()[0]["wrong"], 0);
}

#[test]
fn a_buffer_larger_than_the_gpu_is_refused_once() {
    for buffers in ["heap", "user"] {
        let arguments = format!("bench all-reduce --sizes 2G --buffers {buffers}");
        Machine::new("nvidia", "MEMORY=1G").run(&arguments).with_status(1).saying_once("symheap:");
    }
}
