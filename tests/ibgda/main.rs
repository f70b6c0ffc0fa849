//! Kernels that drive the NIC. Run it under `tests/with-doubles nvidia,amd,musa,mlx5`.

#[expect(dead_code, reason = "the verbs link's tests use the rest")]
#[path = "../rdma/ends.rs"]
mod ends;
#[expect(dead_code, reason = "the drivers' tests use the rest")]
#[path = "../drivers/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod commands;
mod pairs;
mod set_up;
