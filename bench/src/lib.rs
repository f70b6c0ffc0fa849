//! The `symheap` command.

pub mod check;
