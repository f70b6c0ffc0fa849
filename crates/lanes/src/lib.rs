//! Routes each one-sided operation to the lane that reaches its peer.
//!
//! Internal: use the `symheap` crate.

mod device;
mod external;
mod lanes;
mod lease;
mod linked;
mod mapped;
mod nameplate;

pub use device::{DeviceCard, DeviceLanes};
pub use external::{Entry, Offered};
pub use lanes::{Card, Fate, Lanes};
pub use lease::{Lease, Terms};
pub use mapped::{perform, word_at};
