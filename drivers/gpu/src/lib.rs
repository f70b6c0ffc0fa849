//! What symheap's GPU drivers share: a [`Gpu`] over any vendor's [`Api`].
//!
//! Internal: use the `symheap` crate. Every type here is `Send` and `Sync`. One that owns something
//! keeps its GPU open and frees it when dropped, except in a forked child.

mod allocation;
mod api;
mod blas;
mod cache;
mod compiler;
mod context;
mod device;
mod explain;
mod external;
mod gpu;
mod graph;
mod host_mapping;
mod io_mapping;
mod library;
mod memory;
mod module;
mod pinned;
mod rdma;
mod stream;
#[doc(hidden)]
pub mod sys;
mod table;
pub mod twin;

use symheap_core::lock;

pub use api::{Api, Vendor};
pub use blas::{Blas, Gemm, Strided};
pub use device::{Choice, Device, devices};
pub use external::{Exportable, External};
pub use gpu::{Gpu, Memory, PeerAccess};
pub use graph::Graph;
pub use host_mapping::HostMapping;
pub use io_mapping::IoMapping;
pub use module::{Grid, Kernel, Module};
pub use pinned::Pinned;
pub use stream::{Event, OwnedStream, Rows, Stream};

// For the vendors' crates.
pub use api::{Abilities, Foreign, Quirks};
pub use blas::{BlasApi, BlasStatuses, ColumnMajor, Columns, WORKSPACE_BYTES};
pub use compiler::Compiler;
pub use device::until_nul;
pub use explain::{driver_version, start};
pub use library::Library;
pub use rdma::Rdma;
pub use table::{Failure, Function, Naming, Signature, Symbol, output};
