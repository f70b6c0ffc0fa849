//! Reductions, conversions and copies on the CPU, with the instruction set chosen at run time.
//!
//! Every instruction set gives the same bits, whatever the calling thread's floating-point mode.
//! Buffers may be shared with other processes, so they are only ever reached through raw pointers.
//!
//! A [`Reducer`] cuts a call into jobs for kernels. Each kernel is written once, against the
//! `Vector` trait, which has one implementation per instruction set.
//!
//! Internal: use the `symheap` crate.

mod convert;
mod float_mode;
mod isa;
mod kernel;
mod norm;
mod prefetch;
mod reducer;
mod table;
mod vector;
mod vectorized;

pub use convert::{copy, narrow, widen};
pub use isa::{Isa, Simd};
pub use norm::{Rows, add_and_normalize};
pub use prefetch::{prefetch_l1, prefetch_l2, prefetch_to_write};
pub use reducer::{Form, Reducer, Store};
pub use vectorized::vectorized;
