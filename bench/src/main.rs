//! The `symheap` command.

use std::process::ExitCode;

use symheap_cli::Program;

fn main() -> ExitCode {
    symheap_cli::main(Program::current(), std::env::args_os().skip(1)).into()
}
