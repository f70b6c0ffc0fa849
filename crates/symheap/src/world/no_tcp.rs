//! Takes the place of the TCP link in a build without the `tcp` feature.

use std::sync::Arc;

use symheap_bootstrap::Endpoint;
use symheap_core::{Fault, Link, Rank, Result};

use super::network::TcpConfig;

pub enum Tcp {}

impl Tcp {
    pub fn new(_: &TcpConfig, _: Rank, _: Option<Endpoint>) -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn link(&self) -> Arc<dyn Link> {
        match *self {}
    }

    pub fn listen(&self) -> Result<(), Fault> {
        match *self {}
    }

    pub fn try_out(&self, _: Rank) -> Result<(), Fault> {
        match *self {}
    }
}
