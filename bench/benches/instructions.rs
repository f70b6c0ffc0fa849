//! Counts the instructions of small calls under callgrind, and fails if one has outgrown its budget.
//!
//! Run it with `cargo bench --bench instructions`. Rank 0 is counted, and lets rank 1 be first at
//! each call. So the least count of a few tries has no waiting in it, however busy the machine is.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use symheap::{Buffer, Config, DriverChoice, Op, Signal, Until, Window, World};

const TRIES: usize = 40;
const HEAD_START: Duration = Duration::from_micros(300);

struct Operands {
    world: World,
    input: Buffer<f32>,
    output: Buffer<f32>,
    window: Window<f32>,
    flag: Window<u64>,
}

type Call = fn(&mut Operands) -> symheap::Result<()>;

/// Each call's name and budget. The budgets are a little above the counts on x86-64.
const CALLS: [(&str, u64, Call); 9] = [
    ("barrier", 650, |it| it.world.barrier()),
    ("all-reduce, 8 B", 970, |it| it.world.all_reduce(&[1.0_f32; 2], &mut [0.0; 2], Op::Sum)),
    ("all-reduce, 1 KiB", 1360, |it| it.world.all_reduce(&it.input, &mut it.output, Op::Sum)),
    ("all-gather, 8 B", 690, |it| it.world.all_gather(&[1.0_f32], &mut [0.0; 2])),
    ("reduce-scatter, 8 B", 950, |it| it.world.reduce_scatter(&[1.0_f32; 2], &mut [0.0], Op::Sum)),
    ("all-to-all, 8 B", 700, |it| it.world.all_to_all(&[1.0_f32; 2], &mut [0.0; 2])),
    ("broadcast, 8 B", 610, |it| it.world.broadcast_in_place(&mut [1.0_f32; 2], 0)),
    ("put-signal and wait, 8 B", 380, |it| {
        it.window.put_signal(1, 0, &[1.0; 2], Signal::set(&it.flag, 0, 1))?;
        it.flag.wait_until(0, Until::at_least(0)).map(drop)
    }),
    ("fetch-add", 480, |it| it.flag.fetch_add(1, 0, 1).map(drop)),
];

#[inline(never)]
#[unsafe(no_mangle)]
fn counted_call(call: Call, operands: &mut Operands) -> symheap::Result<()> {
    std::hint::black_box(call(operands))
}

fn rank() -> symheap::Result<()> {
    let world = World::join(Config::new().driver(DriverChoice::Host).heap_limit(64 << 20))?;
    let (input, output) = (world.allocate(256)?, world.allocate(256)?);
    let (window, flag) = (world.window(2)?, world.window(1)?);
    let mut operands = Operands { world, input, output, window, flag };
    for (_, _, call) in CALLS {
        for _ in 0..TRIES {
            if operands.world.rank() == 0 {
                std::thread::sleep(HEAD_START);
            }
            counted_call(call, &mut operands)?;
        }
    }
    operands.world.barrier()
}

/// The instructions of rank 0's call with this number, counting from 1.
fn instructions(folder: &Path, number: usize) -> Result<u64, Box<dyn Error>> {
    let profile = fs::read_to_string(folder.join(format!("call.{number}")))?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.ok_or("callgrind wrote no totals")?.parse()?)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    if World::is_launched()? {
        return Ok(rank().map(|()| ExitCode::SUCCESS)?);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("callgrind");
    fs::create_dir_all(&folder)?;
    let script = r#"[ "$RANK" = 0 ] || exec "$0"
        exec valgrind -q --tool=callgrind --callgrind-out-file="$1/call" \
            --toggle-collect=counted_call --dump-after=counted_call "$0""#;
    let mut job = Command::new(env!("CARGO_BIN_EXE_symheap"));
    job.args(["run", "-n", "2", "sh", "-c", script]).args([&std::env::current_exe()?, &folder]);
    if !job.status()?.success() {
        return Err("the ranks failed; is valgrind installed?".into());
    }

    let mut status = ExitCode::SUCCESS;
    println!("{:<28}{:>12}{:>8}", "call", "instructions", "budget");
    for (index, (name, budget, _)) in CALLS.into_iter().enumerate() {
        let tries = (1..=TRIES).map(|number| instructions(&folder, index * TRIES + number));
        let least = tries.collect::<Result<Vec<_>, _>>()?.into_iter().min().unwrap_or(u64::MAX);
        println!("{name:<28}{least:>12}{budget:>8}");
        if least > budget {
            eprintln!("{name} is over its budget; the profiles are in {}", folder.display());
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
