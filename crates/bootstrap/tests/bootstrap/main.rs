//! The crate's behaviour, with threads and real processes on loopback.

mod launcher;
mod liveness;
mod rendezvous;
mod settings;
mod store;
mod support;
mod tcp;
mod tcp_processes;
