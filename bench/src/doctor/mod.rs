//! `symheap doctor`: what works on this host, and what to do about the rest.

mod attach;
mod gpus;
mod machine;
mod trials;

use serde::Serialize;

use crate::Invocation;
use crate::output::{print, print_json};
use crate::stop::{FAILURE, SUCCESS, Stop};

const AFTER_HELP: &str = "\
Each driver, GPU and link is tried by joining a world with it. The exit status is 1 if no driver is
usable, or if a SYMHEAP_* variable or a flag is bad.

Examples:
  symheap doctor
  symheap doctor --driver nvidia    # fails unless that driver is usable";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Print one JSON object a line: kind, name, ok, detail
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Driver,
    Gpu,
    Library,
    Fabric,
    Link,
    Sharing,
    Attach,
    Simd,
    Limit,
    Setting,
}

impl Kind {
    /// Its heading, and its words for a finding that is and is not ok.
    fn wording(self) -> [&'static str; 3] {
        match self {
            Self::Driver => ["Drivers", "usable", "unusable"],
            Self::Gpu => ["GPUs", "usable", "unusable"],
            Self::Library => ["GPU libraries", "usable", "unusable"],
            Self::Fabric => ["Fabric domains", "named", "unnamed"],
            Self::Link => ["Links", "usable", "unusable"],
            Self::Sharing => ["Shared memory", "works", "FAILS"],
            Self::Attach => ["Cross-memory attach", "works", "denied"],
            Self::Simd => ["SIMD paths", "usable", "unusable"],
            Self::Limit => ["Limits", "ok", "low"],
            Self::Setting => ["Settings", "ok", "BAD"],
        }
    }
}

#[derive(Serialize)]
struct Finding {
    kind: Kind,
    name: String,
    ok: bool,
    detail: String,
}

impl Finding {
    fn new(kind: Kind, name: impl ToString, detail: Result<String, String>) -> Self {
        let ok = detail.is_ok();
        Self { kind, name: name.to_string(), ok, detail: detail.unwrap_or_else(|problem| problem) }
    }
}

pub fn main(args: &Args, invocation: &Invocation) -> Result<u8, Stop> {
    let mut findings = trials::drivers();
    findings.extend(gpus::findings());
    findings.extend(trials::links());
    findings.push(trials::sharing(&invocation.program));
    findings.push(attach::finding(&invocation.program));
    findings.extend(machine::simd_paths());
    findings.extend(machine::limits());
    findings.extend(trials::settings(invocation.settings));

    if args.json {
        findings.iter().try_for_each(print_json)?;
    } else {
        findings.chunk_by(|a, b| a.kind == b.kind).try_for_each(print_section)?;
    }
    let has = |kind, ok| findings.iter().any(|finding| (finding.kind, finding.ok) == (kind, ok));
    Ok(if has(Kind::Driver, true) && !has(Kind::Setting, false) { SUCCESS } else { FAILURE })
}

fn print_section(findings: &[Finding]) -> Result<(), Stop> {
    let [heading, good, bad] = findings[0].kind.wording();
    print(heading)?;
    findings.iter().try_for_each(|Finding { name, ok, detail, .. }| {
        print(format_args!("  {name:<18} {:<8}  {detail}", if *ok { good } else { bad }))
    })
}
