//! Reductions, conversions and copies on the CPU, with the instruction set chosen at run time.
//!
//! Internal: use the `symheap` crate.

mod isa;

pub use isa::{Isa, Simd};
