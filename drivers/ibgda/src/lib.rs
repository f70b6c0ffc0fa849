//! The [`Nic`](symheap_device::nic::Nic) whose send queues kernels fill. Internal: use the `symheap`
//! crate.
//!
//! Its queue pairs are made by the firmware's own commands, which DEVX lets a process give, on the
//! port and in the protection domain of the verbs link. So the link's keys serve them too.

mod abilities;
mod command;
mod devx;
mod doorbell;
mod memory;
mod nic;
mod pair;
mod pool;
#[doc(hidden)]
pub mod prm;
mod queues;
mod sys;

pub use nic::{Mlx5Nic, Settings};
