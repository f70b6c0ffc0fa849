//! Kernels that drive the NIC. Run it under `tests/with-doubles nvidia,amd,musa,mlx5`.

#[path = "../support/mod.rs"]
mod support;

mod commands;
