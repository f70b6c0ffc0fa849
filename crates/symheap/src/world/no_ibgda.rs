//! Takes the place of IBGDA in a build without the `ibgda` feature.

use std::sync::Arc;

use symheap_core::Result;
use symheap_device::nic::Nic;
use symheap_gpu::Gpu;
use symheap_lanes::DeviceLanes;
use symheap_topology::Ibgda;

use super::meeting::Meeting;
use super::network::Network;
use crate::config::Settings;

pub fn start(
    _: (&mut Meeting, &DeviceLanes),
    _: &Network,
    _: (&Arc<Gpu>, &Settings),
    _: usize,
) -> Result<(Option<Arc<dyn Nic>>, Ibgda)> {
    Ok((None, Ibgda::PassedOver("symheap was built without its `ibgda` feature".to_owned())))
}
