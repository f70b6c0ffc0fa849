//! A team's calls on GPUs.
//!
//! The host only queues kernels. They count their calls, check headers and keep deadlines
//! themselves, so a graph can replay them, and they report through pinned memory.

mod areas;
mod collective;
mod exit;
mod experts;
mod far;
mod fused;
mod loaded;
mod lower;
mod messages;
mod nic;
mod order;
mod programs;
mod regions;
mod report;
mod session;
mod staging;
mod team;
mod watchdog;
mod window;

pub use areas::DeviceAreas;
pub use experts::{DeviceExperts, ExpertAreas, Mailrooms};
pub use far::{Far, FarAreas, FarMemory};
pub use fused::{Packed, Problem};
pub use messages::{MOST_MESSAGES, Parcel};
pub use nic::{Keys, NicCounts, Trial, Wiring};
pub use programs::{Program, programs};
pub use regions::{Registration, RowSet};
pub use session::{DeviceSession, Launching};
pub use staging::{Access, Area, Staging};
pub use team::{Accelerator, DeviceTeam};
pub use watchdog::{Watchdog, Watched};
pub use window::{Cell, Condition, DeviceWindow, Errand, Signal, Transfer};

/// A kernel's argument, as a launch takes it.
fn argument<T>(value: &T) -> *const std::ffi::c_void {
    std::ptr::from_ref(value).cast()
}
