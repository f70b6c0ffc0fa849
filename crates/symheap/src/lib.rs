//! Moves tensors between the processes of a job: a symmetric heap, one-sided operations,
//! collectives, and matmuls fused with their communication.
//!
//! Each process (a *rank*) joins a [`World`], which is the [`Team`] of all ranks. Start a program
//! with `symheap run -n 4 PROGRAM` and join with [`World::from_env`]. The examples here use
//! [`World::threads`] instead, which makes the ranks threads of one process.
//!
//! ```
//! use symheap::{Config, Op, World};
//!
//! World::threads(3, Config::new(), |world| {
//!     let mut gradients = vec![world.rank().index() as f32; 1024];
//!     world.all_reduce_in_place(&mut gradients, Op::Sum)?;
//!     assert_eq!(gradients[0], 0.0 + 1.0 + 2.0);
//!     Ok(())
//! })?;
//! # Ok::<(), symheap::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | reduce, gather, scatter or exchange | [`Team::all_reduce`] and its kin, or any [`Collective`] |
//! | spare collectives a copy | a [`Buffer`] from [`Team::allocate`] |
//! | put, get, signal or count on another rank | a [`Window`] from [`Team::window`] |
//! | do that in your own kernel | [`Gpu::compile`] or [`device_header`], and [`Window::kernel_argument`] |
//! | share a framework's tensor with no copy | [`Team::register`] |
//! | send and receive | [`Team::send`], [`Team::receive`] |
//! | multiply sharded matrices | [`Team::all_gather_matmul`], [`Team::matmul_reduce_scatter`], [`Team::matmul_all_reduce`], [`Team::matmul_all_gather`] |
//! | send tokens to their experts and back | [`Team::experts`] |
//! | work with some of the ranks | [`Team::split`], [`Team::subset`] |
//! | go on after ranks have died | [`Team::shrink`] |
//!
//! # Three forms
//! An operation blocks; or, as `start_…`, returns a [`Pending`] that owns its buffers while a
//! thread of the team runs it; or, as `unsafe` `…_raw`, takes [`RawSlice`]s and a [`Stream`].
//!
//! # What you can rely on
//! - **The same bits.** A reduction combines ranks as a fixed tree, `((0+1)+(2+3))+(4+5)` for six,
//!   whatever the size or the algorithm. `f16` and `bf16` accumulate in `f32` and round once.
//! - **No silent garbage.** Ranks that disagree on a call get [`Error::Mismatch`], not wrong data.
//!   Only the root of a small broadcast between two ranks, which does not wait, is told in a later call.
//! - **No endless wait.** Each wait has a deadline, and a rank that dies is named within a second.
//!
//! A collective that is refused or fails leaves its team failed: every later call on it, on every
//! member, returns the first error. A failed allocation, a refused one-sided operation, and a
//! receive or wait that timed out fail nothing.
//!
//! # What stays
//! Later releases keep all that these pages show, and may add to it. They may change or remove:
//! - items that are hidden from these pages, and the `test-hooks` feature, which serve symheap's
//!   own bindings, command and tests;
//! - the other `symheap-…` crates, and the methods of the traits that seal [`Input`] and its kin;
//! - the wording of errors and of `Debug`, and the numbers that `as` makes of an enum.

mod background;
mod buffer;
mod collective;
mod config;
mod element;
mod experts;
mod foreign;
mod gpu;
mod matmul;
mod named;
mod norm;
mod operand;
mod pending;
mod raw;
mod team;
#[doc(hidden)]
pub mod tuning;
mod window;
mod world;

pub use symheap_bootstrap::{Job, Launcher, MemoryStore, Signaller, Store};
pub use symheap_core::{Activation, interruptible};
pub use symheap_core::{
    Bf16, DType, Doorbell, Error, F8E4M3, F8E5M2, F16, MemoryKind, Op, QpType, Rank, Result,
};
pub use symheap_lanes::{Attach, GpuDirect};
pub use symheap_ops::plan::Algorithm;
pub use symheap_ops::{Axis, Scaling};
pub use symheap_simd::Simd;
pub use symheap_topology::{DeviceInfo, Domain, Lane, Location, Topology};

pub use buffer::{Buffer, Part, PartMut};
pub use collective::Collective;
pub use config::{Config, DriverChoice, LinkChoice};
pub use element::{Atomic, Element};
pub use experts::{Batches, DispatchOperands, ExpertLayout, Experts, Tokens};
pub use gpu::{
    Argument, DeviceMemory, Gpu, Graph, Grid, Kernel, Module, OwnedStream, TeamArgument,
    WindowArgument, device_header,
};
pub use matmul::{
    Factor, GatherOperands, Matmul, PackedWeights, Precision, Product, RawFactor, Scaled,
    WeightLayout,
};
pub use norm::RmsNorm;
pub use operand::{Input, Output};
pub use pending::{Failed, Pending};
pub use raw::{RawSlice, Stream};
pub use team::{Allocation, Envelope, Grouped, Received, Team};
pub use window::{Runs, Signal, Until, Window};
pub use world::World;

#[doc(hidden)]
pub use foreign::Foreign;

#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub use config::Hooks;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
