//! Whether two ranks can read each other's ordinary buffers.

use super::trials::first_object;
use super::{Finding, Kind};
use crate::Program;

pub fn finding(program: &Program) -> Finding {
    let detail = first_object(program, &["topology"]).and_then(|rank| {
        if rank["lanes"]["ordinary"][1] == "attach" {
            return Ok("one process read another's memory".to_owned());
        }
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        let cause = match scope.as_deref().map(str::trim) {
            Ok(scope @ ("1" | "2" | "3")) => format!("kernel.yama.ptrace_scope is {scope}, not 0"),
            _ => "a seccomp profile or security module may deny process_vm_readv".to_owned(),
        };
        Err(format!("ordinary buffers are staged, which costs large calls a copy; {cause}"))
    });
    Finding::new(Kind::Attach, "two ranks", detail)
}
