//! Findings that come from really joining a world.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use symheap::tuning::without_warnings;
use symheap::{
    Attach, Config, Doorbell, DriverChoice, Error, GpuDirect, LinkChoice, QpType, Simd, World,
};
use symheap_gpu::Device;

use super::{Finding, Kind};
use crate::Program;
use crate::settings::Settings;

const TIMEOUT_SECONDS: u64 = 30;

/// Sets in a `Config` what a variable would, to a value that always works.
type Override = fn(Config) -> Config;

/// The variables that the library reads.
const VARIABLES: &[(&str, Override)] = &[
    ("SYMHEAP_DRIVER", |config| config.driver(DriverChoice::Host)),
    ("SYMHEAP_DEVICE", |config| config.device(0)),
    ("SYMHEAP_BLOCKS", |config| config.blocks(1)),
    ("SYMHEAP_GPU_DIRECT", |config| config.gpu_direct(GpuDirect::Auto)),
    ("SYMHEAP_LINK", |config| config.link(LinkChoice::Auto)),
    ("SYMHEAP_TIMEOUT", |config| config.timeout(Duration::from_secs(TIMEOUT_SECONDS))),
    ("SYMHEAP_HEAP_LIMIT", |config| config.heap_limit(1 << 30)),
    ("SYMHEAP_THREADS", |config| config.threads(1)),
    ("SYMHEAP_SIMD", |config| config.simd(Simd::Portable)),
    ("SYMHEAP_ATTACH", |config| config.attach(Attach::Auto)),
    ("SYMHEAP_TUNING", |config| config.tuning("")),
    ("SYMHEAP_TCP_INTERFACE", |config| config.tcp_interface("lo")),
    ("SYMHEAP_TCP_ADDRESS", |config| config.tcp_address([127, 0, 0, 1].into())),
    ("SYMHEAP_TCP_PORTS", |config| config.tcp_ports(0..=0)),
    ("SYMHEAP_QP_TYPE", |config| config.qp_type(QpType::Auto)),
    ("SYMHEAP_RDMA_NICS", |config| config.rdma_nics(&[])),
    ("SYMHEAP_RDMA_GID_INDEX", |config| config.rdma_gid_index(None)),
    ("SYMHEAP_RDMA_TRAFFIC_CLASS", |config| config.rdma_traffic_class(0)),
    ("SYMHEAP_RDMA_SERVICE_LEVEL", |config| config.rdma_service_level(0)),
    ("SYMHEAP_RDMA_PARTITION_KEY", |config| config.rdma_partition_key(None)),
    ("SYMHEAP_DOORBELL", |config| config.doorbell(Doorbell::Auto)),
    ("SYMHEAP_IBGDA_CHANNELS", |config| config.ibgda_channels(1)),
    ("SYMHEAP_IBGDA_DEPTH", |config| config.ibgda_depth(64)),
];

/// Those that cannot be wrong, and those of the launcher and of the peer benchmarks.
const OTHER_VARIABLES: [&str; 4] =
    ["SYMHEAP_CACHE", "SYMHEAP_JOB", "SYMHEAP_PEERS", "SYMHEAP_TRACE"];

/// A world of one that heeds no variable but `heeded`, so that a failure has one cause.
fn isolated(heeded: Option<&str>) -> Config {
    let overrides = VARIABLES.iter().filter(|(name, _)| Some(*name) != heeded);
    // A trial would replace the trace that the user is about to look at.
    overrides
        .fold(without_warnings(Config::new().alone().trace("")), |config, (_, set)| set(config))
}

fn join(config: Config) -> Result<World, String> {
    World::join(config).map_err(|error| match error {
        Error::Unavailable { reason, .. } => reason,
        other => other.to_string(),
    })
}

pub fn drivers() -> Vec<Finding> {
    let trial = |choice| join(isolated(None).driver(choice)).map(|world| world.driver());
    let trials: Vec<_> = DriverChoice::ALL.iter().map(|&choice| (choice, trial(choice))).collect();
    let is_gpu = |choice| !matches!(choice, DriverChoice::Auto | DriverChoice::Host);
    let gpus = trials.iter().filter(|(choice, trial)| is_gpu(*choice) && trial.is_ok()).count();
    let why = match gpus {
        0 => "since no GPU driver is usable",
        1 => "the only usable GPU driver",
        _ => "the first usable GPU driver below",
    };
    let finding = |(choice, trial): (_, Result<_, _>)| {
        let detail = trial.map(|driver| match choice {
            DriverChoice::Auto => format!("picks {driver}, {why}{}", caveat(driver)),
            _ => "a world of one joined with it".to_owned(),
        });
        Finding::new(Kind::Driver, choice, detail)
    };
    trials.into_iter().map(finding).collect()
}

/// The trials name the first GPU, which a program may not.
fn caveat(picked: &str) -> String {
    let as_a_program = |driver| join(isolated(Some("SYMHEAP_DEVICE")).driver(driver)).err();
    let obstacle =
        picked.parse().ok().filter(|&it| it != DriverChoice::Host).and_then(as_a_program);
    obstacle.map_or_else(String::new, |why| format!("; but host with no launcher, since {why}"))
}

pub fn on_gpu(device: &Device) -> Result<World, String> {
    let driver = device.vendor.name().parse().map_err(|error: Error| error.to_string())?;
    join(isolated(None).driver(driver).device(device.ordinal))
}

pub fn links() -> impl Iterator<Item = Finding> {
    let between_hosts = match has_verbs() {
        true if IBGDA.is_ok() => "ibgda for GPUs and verbs for the rest, or the best that all have",
        true => "verbs, or tcp if some rank lacks it",
        false => "tcp",
    };
    LinkChoice::ALL.iter().map(move |&choice| {
        if choice == LinkChoice::Ibgda {
            return Finding::new(Kind::Link, choice, IBGDA.clone());
        }
        let detail = join(isolated(None).link(choice)).map(|world| match choice {
            LinkChoice::Auto => format!(
                "picks {}, since ranks that share memory need no link; between hosts, \
                 {between_hosts}",
                world.link()
            ),
            LinkChoice::Verbs => {
                let ports = symheap_verbs::survey(&Default::default()).unwrap_or_default();
                let ports: Vec<_> = ports.iter().map(symheap_verbs::Port::describe).collect();
                format!("a world of one joined with it, and found {}", ports.join(", "))
            }
            _ => "a world of one joined with it".to_owned(),
        });
        Finding::new(Kind::Link, choice, detail)
    })
}

fn has_verbs() -> bool {
    static HAS_VERBS: LazyLock<bool> =
        LazyLock::new(|| join(isolated(None).link(LinkChoice::Verbs)).is_ok());
    *HAS_VERBS
}

/// What `auto` makes of the doorbell on the first GPU, or why IBGDA is unusable.
static IBGDA: LazyLock<Result<String, String>> = LazyLock::new(|| {
    let world = join(isolated(None).driver(DriverChoice::Auto).link(LinkChoice::Ibgda))?;
    Ok(format!("a kernel wrote through it{}", doorbell_of(&world)))
});

fn doorbell_of(world: &World) -> String {
    let doorbell = world.topology().doorbell(world.rank());
    doorbell.map_or_else(String::new, |(mode, reason)| format!("; doorbell {mode}, since {reason}"))
}

fn concerns_ibgda(setting: &str) -> bool {
    setting.starts_with("SYMHEAP_IBGDA_") || ["SYMHEAP_DOORBELL", "--doorbell"].contains(&setting)
}

fn concerns_verbs(setting: &str) -> bool {
    setting.starts_with("SYMHEAP_RDMA_") || ["SYMHEAP_QP_TYPE", "--qp-type"].contains(&setting)
}

/// The first line that a subcommand prints on two new ranks that heed no setting.
pub fn first_object(program: &Program, arguments: &[&str]) -> Result<serde_json::Value, String> {
    let mut command = program.command();
    command.args(arguments).args(["-n", "2", "--json", "--driver", "host"]);
    command.args(["--timeout", &TIMEOUT_SECONDS.to_string()]).stdin(Stdio::null());
    for (name, _) in VARIABLES {
        command.env_remove(name);
    }
    symheap::Launcher::detach(command.env_remove("SYMHEAP_TRACE"));
    let output = command.output().map_err(|error| format!("cannot start the ranks: {error}"))?;
    let first = serde_json::Deserializer::from_slice(&output.stdout).into_iter().next();
    first.and_then(Result::ok).filter(|_| output.status.success()).ok_or_else(|| {
        String::from_utf8_lossy(&output.stderr).lines().next().map_or_else(
            || format!("their job ended with {}", output.status),
            |first| first.trim_start_matches("symheap: ").to_owned(),
        )
    })
}

/// Whether two processes can map each other's heaps, which a world of one does not show.
pub fn sharing(program: &Program) -> Finding {
    let row = first_object(program, &["bench", "put", "--sizes", "64K", "--iters", "1"]);
    let detail = row.and_then(|row| match row["link"].as_str().unwrap_or_default() {
        "mapped" => Ok("one process wrote into another's heap".to_owned()),
        link => Err(format!("they cannot map each other's heaps, and use {link}")),
    });
    Finding::new(Kind::Sharing, "two ranks", detail)
}

/// By name, since `auto` would answer a bad device by falling back.
fn driver_in_use(flags: Settings) -> DriverChoice {
    let world = World::join(
        flags.driver.into_iter().fold(isolated(Some("SYMHEAP_DRIVER")), Config::driver),
    );
    world.ok().and_then(|world| world.driver().parse().ok()).unwrap_or(DriverChoice::Host)
}

pub fn settings(flags: Settings) -> Vec<Finding> {
    let judge = |name: &str, value: String, set: &dyn Fn(Config) -> Config| {
        let isolated = |heeded| match name {
            // The host driver would ignore these.
            "SYMHEAP_DEVICE" | "--device" => isolated(heeded).driver(driver_in_use(flags)),
            // The portable path would look like other hardware.
            "SYMHEAP_TUNING" => {
                let fastest = Simd::ALL.iter().copied().find(|simd| simd.is_available());
                fastest.into_iter().fold(isolated(heeded), Config::simd)
            }
            _ if concerns_verbs(name) && has_verbs() => isolated(heeded).link(LinkChoice::Verbs),
            _ if concerns_ibgda(name) && IBGDA.is_ok() => {
                isolated(heeded).driver(DriverChoice::Auto).link(LinkChoice::Ibgda)
            }
            "SYMHEAP_LINK" | "--link" if IBGDA.is_ok() => {
                isolated(heeded).driver(driver_in_use(flags))
            }
            _ => isolated(heeded),
        };
        // A failure that happens without the setting is not the setting's.
        let is_new = |error: &Error| World::join(isolated(None)).err().as_ref() != Some(error);
        let problem = World::join(set(isolated(Some(name)))).err().filter(is_new);
        Finding::new(Kind::Setting, name, problem.map_or(Ok(value), |error| Err(error.to_string())))
    };
    let variables: BTreeMap<String, String> = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .collect();
    let is_ours = |name: &str| name.starts_with("SYMHEAP_") && !OTHER_VARIABLES.contains(&name);
    let mut findings = Vec::new();
    for (name, value) in variables.into_iter().filter(|(name, _)| is_ours(name)) {
        findings.push(if VARIABLES.iter().any(|(known, _)| *known == name) {
            judge(&name, format!("{value:?}"), &|config| config)
        } else {
            let detail = "ignored: this version does not read it; check its spelling";
            Finding::new(Kind::Setting, name, Ok(detail.to_owned()))
        });
    }
    let Settings { driver, link, qp_type, doorbell, device, blocks, .. } = flags;
    findings
        .extend(driver.map(|it| judge("--driver", it.to_string(), &|config| config.driver(it))));
    findings.extend(link.map(|it| judge("--link", it.to_string(), &|config| config.link(it))));
    findings
        .extend(qp_type.map(|it| judge("--qp-type", it.to_string(), &|config| config.qp_type(it))));
    findings.extend(
        doorbell.map(|it| judge("--doorbell", it.to_string(), &|config| config.doorbell(it))),
    );
    findings
        .extend(device.map(|it| judge("--device", it.to_string(), &|config| config.device(it))));
    findings
        .extend(blocks.map(|it| judge("--blocks", it.to_string(), &|config| config.blocks(it))));
    let launcher = World::is_launched().err();
    findings.extend(
        launcher.map(|error| Finding::new(Kind::Setting, "launcher", Err(error.to_string()))),
    );
    findings
}
