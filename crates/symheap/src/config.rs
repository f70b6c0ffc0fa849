//! How a rank joins a world, and how it runs there.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use symheap_bootstrap::{Endpoint, Identity, Rendezvous, Store};
use symheap_core::{Error, Link, Result, named_enum, parse_bytes, parse_name, parse_seconds};
use symheap_ops::plan::Plan;
use symheap_simd::{Isa, Simd};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

named_enum! {
    /// Whose memory the heap is in. Only `Auto` falls back to another.
    #[non_exhaustive]
    pub enum DriverChoice as "driver" {
        /// The best that is available.
        Auto = "auto",
        /// Shared host memory.
        Host = "host",
        /// NVIDIA GPUs.
        Nvidia = "nvidia",
        /// AMD GPUs.
        Amd = "amd",
        /// Moore Threads GPUs.
        Musa = "musa",
    }
}

named_enum! {
    /// What carries traffic. A named link carries all of it, even within a host.
    #[non_exhaustive]
    pub enum LinkChoice as "link" {
        /// Mapped memory where possible, and otherwise the best link that is available.
        Auto = "auto",
        /// TCP.
        Tcp = "tcp",
        /// RDMA verbs.
        Verbs = "verbs",
        /// RDMA driven by GPU kernels.
        Ibgda = "ibgda",
    }
}

/// Settings for [`World::join`](crate::World::join).
///
/// What is not set here is taken from the environment variable named below, which is read once,
/// when the world is joined.
///
/// ```
/// # use std::time::Duration;
/// use symheap::{Config, World};
///
/// let config = Config::new().alone().timeout(Duration::from_secs(30)).heap_limit(1 << 30);
/// assert_eq!(World::join(config)?.size(), 1);
/// # Ok::<(), symheap::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    meeting: Meeting,
    driver: Option<DriverChoice>,
    link: Option<LinkChoice>,
    timeout: Option<Duration>,
    heap_limit: Option<usize>,
    threads: Option<usize>,
    simd: Option<Simd>,
    pub(crate) hooks: Hooks,
    /// How many ranks share this process's address space, if more than one.
    pub(crate) ranks_in_process: Option<usize>,
}

#[derive(Clone, Default)]
enum Meeting {
    #[default]
    Launcher,
    Alone,
    Address {
        rank: usize,
        size: usize,
        address: String,
    },
    Store {
        rank: usize,
        size: usize,
        store: Arc<dyn Store>,
        name: String,
    },
}

/// What the project's tests can change.
#[derive(Clone, Default)]
pub struct Hooks {
    /// Reaches the peers that cannot be mapped.
    pub link: Option<Arc<dyn Link>>,
    /// Whether this rank shares memory with no other.
    pub link_only: bool,
    /// Where counters start.
    pub first_count: u64,
    /// Changes each plan before it is used.
    pub rewrite_plan: Option<fn(&mut Plan)>,
}

/// A [`Config`] with the environment and the defaults filled in.
pub(crate) struct Settings {
    pub timeout: Duration,
    pub heap_limit: Option<usize>,
    pub threads: Option<usize>,
    pub isa: Isa,
}

impl Config {
    /// Nothing set. The rank then comes from the launcher: `symheap run`, torchrun, srun or mpirun.
    /// Without one, the world has one rank.
    pub fn new() -> Self {
        Self::default()
    }

    /// Joins as `rank` of `size`. Rank 0 listens at `address` (`host:port`) until all have come.
    pub fn address(self, rank: usize, size: usize, address: impl Into<String>) -> Self {
        Self { meeting: Meeting::Address { rank, size, address: address.into() }, ..self }
    }

    /// Joins as `rank` of `size` through a framework's store, under keys that start with `name`.
    pub fn store(
        self,
        rank: usize,
        size: usize,
        store: Arc<dyn Store>,
        name: impl Into<String>,
    ) -> Self {
        Self { meeting: Meeting::Store { rank, size, store, name: name.into() }, ..self }
    }

    /// Makes a world of one, even under a launcher.
    pub fn alone(self) -> Self {
        Self { meeting: Meeting::Alone, ..self }
    }

    /// The driver (`SYMHEAP_DRIVER`; default `auto`).
    pub fn driver(self, driver: DriverChoice) -> Self {
        Self { driver: Some(driver), ..self }
    }

    /// The link (`SYMHEAP_LINK`; default `auto`).
    pub fn link(self, link: LinkChoice) -> Self {
        Self { link: Some(link), ..self }
    }

    /// The limit of each wait, those of joining too (`SYMHEAP_TIMEOUT`, in seconds; default 600).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The bytes to which the heap may grow, with the few MiB of scratch that each team takes
    /// (`SYMHEAP_HEAP_LIMIT`; default 128 GiB, or less where address space is short).
    pub fn heap_limit(self, bytes: usize) -> Self {
        Self { heap_limit: Some(bytes), ..self }
    }

    /// The threads of a matmul (`SYMHEAP_THREADS`; default: this rank's share of its cores).
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The CPU's vector instructions (`SYMHEAP_SIMD`; default: the best that it has).
    pub fn simd(self, simd: Simd) -> Self {
        Self { simd: Some(simd), ..self }
    }

    #[cfg(feature = "test-hooks")]
    #[doc(hidden)]
    pub fn hooks(self, hooks: Hooks) -> Self {
        Self { hooks, ..self }
    }

    /// Who this rank is, and how it meets the others.
    pub(crate) fn rendezvous(&self) -> Result<(Identity, Box<dyn Rendezvous>)> {
        let (identity, endpoint) = match &self.meeting {
            Meeting::Launcher => match symheap_bootstrap::launched(&variable)? {
                Some(launched) => return Ok((launched.identity.clone(), launched.rendezvous())),
                None => (Identity::new(0, 1)?, None),
            },
            Meeting::Alone => (Identity::new(0, 1)?, None),
            Meeting::Address { rank, size, address } => {
                (Identity::new(*rank, *size)?, Some(Endpoint::parse(address)?))
            }
            Meeting::Store { rank, size, store, name } => {
                let identity = Identity::new(*rank, *size)?;
                let rendezvous = symheap_bootstrap::over_store(&identity, store.clone(), name);
                return Ok((identity, rendezvous));
            }
        };
        let rendezvous = match endpoint.filter(|_| identity.size > 1) {
            Some(endpoint) => symheap_bootstrap::over_tcp(&identity, &endpoint),
            None => symheap_bootstrap::alone(),
        };
        Ok((identity, rendezvous))
    }

    /// The timeout even if the other settings are wrong, so that peers can be told.
    pub(crate) fn settings(&self) -> (Duration, Result<Settings>) {
        let timeout = setting(self.timeout, "SYMHEAP_TIMEOUT", parse_seconds);
        let timeout = timeout.map(|timeout| timeout.unwrap_or(DEFAULT_TIMEOUT));
        (
            *timeout.as_ref().unwrap_or(&DEFAULT_TIMEOUT),
            timeout.and_then(|timeout| self.resolve(timeout)),
        )
    }

    fn resolve(&self, timeout: Duration) -> Result<Settings> {
        const MOST_THREADS: usize = 4096;
        let missing = |what: String, instead: &str| {
            let reason = format!("this version of symheap does not have it; use {instead}");
            Err(Error::Unavailable { what, reason })
        };
        match setting(self.driver, "SYMHEAP_DRIVER", |name, text| {
            parse_name(name, text, DriverChoice::ALL)
        })? {
            None | Some(DriverChoice::Auto | DriverChoice::Host) => {}
            Some(driver) => return missing(format!("the {driver} driver"), "the host driver"),
        }
        match setting(self.link, "SYMHEAP_LINK", |name, text| {
            parse_name(name, text, LinkChoice::ALL)
        })? {
            None | Some(LinkChoice::Auto) => {}
            Some(link) => {
                return missing(format!("the {link} link"), "auto, with all ranks on one host");
            }
        }
        let bad_threads = |text: &str| {
            Error::setting("SYMHEAP_THREADS", text, format!("a number from 1 to {MOST_THREADS}"))
        };
        let threads = setting(self.threads, "SYMHEAP_THREADS", |_, text| {
            text.trim().parse().map_err(|_| bad_threads(text))
        })?;
        if let Some(threads) = threads.filter(|threads| !(1..=MOST_THREADS).contains(threads)) {
            return Err(bad_threads(&threads.to_string()));
        }
        let simd =
            setting(self.simd, "SYMHEAP_SIMD", |name, text| parse_name(name, text, Simd::ALL))?;
        Ok(Settings {
            timeout,
            heap_limit: setting(self.heap_limit, "SYMHEAP_HEAP_LIMIT", parse_bytes)?,
            threads,
            isa: simd.map_or_else(|| Ok(Isa::best()), Isa::new)?,
        })
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// What the program set, or else the variable. A blank one counts as unset.
fn setting<T>(
    set: Option<T>,
    name: &str,
    parse: impl Fn(&str, &str) -> Result<T>,
) -> Result<Option<T>> {
    let text = || variable(name).filter(|text| !text.trim().is_empty());
    set.map(Ok).or_else(|| text().map(|text| parse(name, &text))).transpose()
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("driver", &self.driver)
            .field("link", &self.link)
            .field("timeout", &self.timeout)
            .field("heap_limit", &self.heap_limit)
            .field("threads", &self.threads)
            .field("simd", &self.simd)
            .finish_non_exhaustive()
    }
}
