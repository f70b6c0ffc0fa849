//! Takes the place of the verbs link in a build without the `verbs` feature.

use std::sync::Arc;

use symheap_core::{Link, Result};
use symheap_gpu::Gpu;
use symheap_host::HostDriver;
use symheap_lanes::Lanes;

use super::RdmaConfig;
use super::meeting::Meeting;
use super::tcp::Tcp;
use crate::LinkChoice;

pub enum Verbs {}

impl Verbs {
    pub fn new(_: &RdmaConfig, _: Option<&Tcp>, _: &Arc<HostDriver>) -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn link(&self) -> Arc<dyn Link> {
        match *self {}
    }

    pub fn start(
        &self,
        _: (&mut Meeting, &Lanes),
        _: LinkChoice,
        _: &Tcp,
        _: Option<&Gpu>,
    ) -> Result<bool> {
        match *self {}
    }
}
