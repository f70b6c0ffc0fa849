//! Starts the binary under `tests/with-doubles`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Ended, SYMHEAP};

pub const VENDORS: [&str; 3] = ["nvidia", "amd", "musa"];

/// A host with a vendor's GPUs.
pub struct Machine(Command);

impl Machine {
    /// `settings` are those of the doubles, such as `GPUS=1 PEERS=none`.
    pub fn new(vendor: &str, settings: &str) -> Self {
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/with-doubles"));
        let is_kept = |name: &str| ["PATH", "HOME", "XDG_CACHE_HOME"].contains(&name);
        command.env_clear().envs(std::env::vars().filter(|(name, _)| is_kept(name)));
        for (name, value) in settings.split_whitespace().map(|it| it.split_once('=').unwrap()) {
            command.env(format!("DOUBLES_{name}"), value);
        }
        command.env("SYMHEAP_TIMEOUT", "120").arg(vendor).stdin(Stdio::null());
        Self(command)
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    /// Hides libraries behind empty files.
    pub fn without(mut self, libraries: &[&str]) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(libraries.join("+"));
        fs::create_dir_all(&folder).unwrap();
        libraries.iter().for_each(|library| fs::write(folder.join(library), "").unwrap());
        let script = r#"LD_LIBRARY_PATH=$0:$LD_LIBRARY_PATH exec "$@""#;
        self.0.args(["sh", "-c", script]).arg(folder);
        self
    }

    pub fn run(mut self, arguments: &str) -> Ended {
        let word = |word| if word == "symheap" { SYMHEAP } else { word };
        Ended::of(self.0.arg(SYMHEAP).args(arguments.split_whitespace().map(word)))
    }

    /// What a successful command prints with `--json`.
    #[track_caller]
    pub fn json(self, arguments: &str) -> Vec<Value> {
        self.run(&format!("{arguments} --json")).with_status(0).json()
    }
}

/// The value at a path such as `/device/uuid` in each row.
#[track_caller]
pub fn column(rows: &[Value], path: &str) -> Vec<Value> {
    rows.iter().map(|row| row.pointer(path).expect(path).clone()).collect()
}
