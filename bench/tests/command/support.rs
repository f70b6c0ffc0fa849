//! Starts the binary, and reads what it prints.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const SYMHEAP: &str = env!("CARGO_BIN_EXE_symheap");

/// The command with these arguments, free of the settings of whoever runs the tests.
pub fn symheap(arguments: &str) -> Command {
    let mut command = Command::new(SYMHEAP);
    let word = |word| if word == "symheap" { SYMHEAP } else { word };
    command.args(arguments.split_whitespace().map(word));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `symheap run` of a shell script.
pub fn script(flags: &str, script: &str) -> Command {
    let mut command = symheap(&format!("run {flags} sh -c"));
    command.arg(script);
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ended {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    pub fn after(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn with_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn saying_once(self, words: &str) -> Self {
        assert_eq!(self.stderr.matches(words).count(), 1, "{words:?} in {self:#?}");
        self
    }

    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort();
        lines
    }
}

#[track_caller]
pub fn succeed(arguments: &str) -> Ended {
    Ended::of(&mut symheap(arguments)).with_status(0)
}

/// Waits for the first lines of a running command. It must print no more until it is told to.
pub fn first_lines(child: &mut Child, count: usize) -> Vec<String> {
    let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    lines.take(count).map(Result::unwrap).collect()
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}
