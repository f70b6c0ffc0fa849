//! The TCP link, on loopback and between network namespaces that the tests make.

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod failures;
mod footprint;
mod hosts;
mod strangers;
mod traffic;

use support::Ranks;

/// Elements that need several rounds of staging.
const LARGE: usize = 300_000;

/// Ranks of this host that talk by TCP alone.
fn over_tcp(size: usize) -> Ranks {
    Ranks::new(size).env("SYMHEAP_LINK", "tcp")
}
