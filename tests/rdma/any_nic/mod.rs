//! What must hold on every NIC.

mod failures;
mod link;
mod worlds;
