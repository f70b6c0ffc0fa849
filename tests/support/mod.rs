//! What the suites with real processes share.

#![allow(dead_code, reason = "each suite uses some of it")]

mod job;
mod socket_link;

use std::sync::Arc;

use symheap::{Config, Hooks, World};

pub use job::{Ranks, own_rank};

/// Joins a world in which the ranks in `unmapped` share no memory, and are reached by a test link.
pub fn join_with_link(unmapped: &[usize]) -> World {
    let link = Arc::new(socket_link::SocketLink::new());
    let hooks =
        Hooks { link: Some(link), link_only: unmapped.contains(&own_rank()), ..Hooks::default() };
    World::join(Config::new().hooks(hooks)).unwrap()
}
