//! The vocabulary that symheap's crates share, and the [`Driver`] and [`Link`] traits.
//!
//! Internal: use the `symheap` crate. Nothing here does any I/O.

mod activation;
mod copy;
mod cpu;
mod deadline;
mod driver;
mod dtype;
mod error;
mod fault;
mod float16;
mod float8;
mod fork;
mod interrupt;
mod link;
mod names;
mod rank;
mod remote;
mod shared;
mod small_float;
mod token;

pub use activation::Activation;
pub use copy::copy_shared;
pub use cpu::Cpu;
pub use deadline::Deadline;
pub use driver::{Chunk, Driver, Handle, MemoryKind, Span};
pub use dtype::{DType, Op};
pub use error::{Carried, Error, Result, decode_error, encode_error};
pub use fault::{Context, Fault};
pub use float8::{F8E4M3, F8E5M2};
pub use float16::{Bf16, F16};
pub use fork::ForkGuard;
pub use interrupt::{also_interruptible, interruptible, is_interrupted, is_interruptible};
pub use link::{AtomicOp, Doorbell, Ending, Link, QpType, Request, Ticket, Word};
pub use names::{parse_bytes, parse_name, parse_seconds};
pub use rank::{MAX_RANKS, Rank};
pub use remote::{Remote, Space};
pub use shared::lock;
pub use token::random_token;
