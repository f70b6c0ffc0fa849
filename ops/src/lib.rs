//! What ranks do together: collectives, messages and fused matmuls, and the plans behind them.
//!
//! Internal: use the `symheap` crate. Arguments arrive here validated, and ranks are numbered
//! within their team unless they have the type `Rank`.

pub mod algorithms;
pub mod device;
pub mod experts;
pub mod plan;
pub mod trace;
pub mod tuning;
pub mod verify;

mod executor;
mod fused;
mod group;
mod header;
mod mailbox;
mod messages;
mod norm;
mod partition;
mod select;
mod session;
mod signal;
mod sync;
mod warning;

pub use executor::prepared::{Likeness, Operands};
pub use executor::{Call, Counts, store_for};
pub use fused::{
    Axis, GatherMatmul, LocalMatmul, Product, Recipe, Scales, Scaling, Sharding, Target,
};
pub use group::{Areas, Awaited, Group, Layout, Loss, NOTICE, Poster, Vigil, Wait};
pub use header::Kind;
pub use messages::{Letter, Messages, Receipt};
pub use norm::Norm;
pub use partition::{Partition, digest, even_shard};
pub use select::select;
pub use session::{Options, Session};
pub use warning::warn;
