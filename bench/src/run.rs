//! `symheap run`.

use std::ffi::OsString;
use std::process::Command;

use symheap::Launcher;

use crate::job::{self, Failed, parse_ranks};
use crate::output::note;
use crate::settings::Settings;
use crate::stop::{SUCCESS, Stop};

const AFTER_HELP: &str = "\
Each rank gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and the
settings as SYMHEAP_* variables. Only rank 0 reads standard input. SIGINT, SIGTERM and SIGHUP are
passed on. The exit status is that of the first rank to fail, or 128 + the signal that killed it.

Examples:
  symheap run -n 4 ./train --epochs 3
  symheap run -n 2 --bind --timeout 30 -- python3 infer.py";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: usize,

    /// Leave the other ranks running when one fails
    #[arg(long)]
    keep_going: bool,

    /// The loopback port on which the ranks meet [default: a free one]
    #[arg(long, value_name = "P")]
    port: Option<u16>,

    /// Divide the cores among the ranks
    #[arg(long)]
    bind: bool,

    /// The program, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(args: &Args, settings: Settings) -> Result<u8, Stop> {
    let launcher = Launcher::new(args.ranks)
        .port(args.port.unwrap_or(0))
        .keep_going(args.keep_going)
        .bind_cores(args.bind);
    // A job that goes on may run for days. Otherwise the ranks' own reports come first.
    let launcher = match args.keep_going {
        true => launcher.telling(|rank, status| note(Failed { rank, status }.describe())),
        false => launcher,
    };
    let failed = job::run(&launcher, |_| {
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]).envs(settings.variables());
        command
    })?;
    failed.iter().filter(|_| !args.keep_going).for_each(|rank| note(rank.describe()));
    Ok(failed.first().map_or(SUCCESS, Failed::status))
}
