//! A team's calls on GPUs.
//!
//! The host only queues kernels. They count their calls, check headers and keep deadlines
//! themselves, so a graph can replay them, and they report through pinned memory.

mod areas;
mod collective;
mod lower;
mod order;
mod programs;
mod report;
mod session;
mod staging;
mod team;
mod watchdog;

pub use areas::DeviceAreas;
pub use programs::{Program, programs};
pub use session::{DeviceSession, Launching};
pub use staging::{Access, Area, Staging};
pub use team::{Accelerator, DeviceTeam};
pub use watchdog::{Watchdog, Watched};
