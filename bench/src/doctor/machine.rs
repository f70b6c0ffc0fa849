//! Findings about the CPU and the limits of this process.

use indicatif::HumanBytes;
use rustix::process::{Resource, getrlimit};
use symheap::Simd;

use super::{Finding, Kind};

const FEW_FILES: u64 = 256;
const FEW_BYTES: u64 = 1 << 30;

pub fn simd_paths() -> impl Iterator<Item = Finding> {
    let fastest = Simd::ALL.iter().find(|simd| simd.is_available());
    Simd::ALL.iter().map(move |simd| {
        let detail = match simd.is_available() {
            true if Some(simd) == fastest => Ok("the default".to_owned()),
            true => Ok(format!("with SYMHEAP_SIMD={simd}")),
            false => Err("this CPU lacks it".to_owned()),
        };
        Finding::new(Kind::Simd, simd, detail)
    })
}

pub fn limits() -> [Finding; 5] {
    let soft = |resource| getrlimit(resource).current;
    let bytes = |bytes| HumanBytes(bytes).to_string();
    let count = |count: u64| count.to_string();
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let memory = match symheap_host::available_memory() {
        Some(free) => {
            judge(Some(free as u64), FEW_BYTES, bytes, "heaps cannot grow beyond it; free some")
        }
        None => Ok("unknown".to_owned()),
    };
    [
        (
            "open files",
            judge(
                soft(Resource::Nofile),
                FEW_FILES,
                count,
                "a rank needs some for each peer; raise `ulimit -n`",
            ),
        ),
        (
            "address space",
            judge(
                soft(Resource::As),
                64 * FEW_BYTES,
                bytes,
                "the ranks' heaps share half of it; raise `ulimit -v`",
            ),
        ),
        (
            "file size",
            judge(
                soft(Resource::Fsize),
                64 * FEW_BYTES,
                bytes,
                "shared memory counts as files; raise `ulimit -f`",
            ),
        ),
        (
            "cores",
            judge(Some(cores), 2, count, "ranks that share a core wait for each other; allow more"),
        ),
        ("free memory", memory),
    ]
    .map(|(name, detail)| Finding::new(Kind::Limit, name, detail))
}

fn judge(
    limit: Option<u64>,
    enough: u64,
    show: fn(u64) -> String,
    advice: &str,
) -> Result<String, String> {
    match limit {
        None => Ok("unlimited".to_owned()),
        Some(limit) if limit >= enough => Ok(show(limit)),
        Some(limit) => Err(format!("{}: {advice}", show(limit))),
    }
}
