//! Runs shell scripts, and judges what they print.

use std::process::{Command, Stdio};

use serde_json::Value;

const SYMHEAP: &str = env!("CARGO_BIN_EXE_symheap");

/// A script's output. In it `symheap` is the binary, and `$BENCH` a small benchmark.
#[derive(Debug)]
pub struct Ended {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(script: &str) -> Ended {
    let cluster = std::env::var("SLURM_CONF").unwrap_or_default();
    assert!(cluster.contains("slurm-local"), "run these tests with `tests/run launchers`");
    let (binaries, _) = SYMHEAP.rsplit_once('/').unwrap();
    let output = Command::new("bash")
        .args(["-euc", script])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .env_clear()
        .env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()))
        .env("HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("SLURM_CONF", cluster)
        .env("BENCH", "symheap bench all-gather-matmul --shape 48x16x32 --iters 1 --json")
        .envs([("SYMHEAP_DRIVER", "host"), ("SYMHEAP_TIMEOUT", "120")])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let succeeded = output.status.success();
    Ended { succeeded, stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ended {
    /// It printed one right result for each of these numbers of ranks, and nothing else.
    #[track_caller]
    pub fn has_results(&self, ranks: &[u64]) {
        assert!(self.succeeded, "{self:#?}");
        let ranks_of = |line| {
            let row: Value = serde_json::from_str(line).ok()?;
            row["ranks"].as_u64().filter(|_| row["op"] == "all-gather-matmul" && row["wrong"] == 0)
        };
        let found: Option<Vec<_>> = self.stdout.lines().map(ranks_of).collect();
        assert_eq!(found.as_deref(), Some(ranks), "{self:#?}");
    }

    #[track_caller]
    pub fn fails_saying(&self, words: &str) {
        assert!(!self.succeeded && self.stderr.contains(words), "{words:?} in {self:#?}");
    }
}
