//! Runs the `symheap` binary as a user would.

mod bench;
mod check;
mod doctor;
mod failures;
mod run;
mod support;
mod topology;
