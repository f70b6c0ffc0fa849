//! Finds and opens a rank's GPU.

use std::sync::Arc;

use symheap_core::{DType, Error, Rank, Result};
use symheap_gpu::{Api, Choice, Gpu};
use symheap_ops::device::Program;

use crate::DriverChoice;
use crate::config::Settings;

/// In the order in which `auto` tries them.
const VENDORS: [DriverChoice; 3] = [DriverChoice::Nvidia, DriverChoice::Amd, DriverChoice::Musa];

/// The GPU of `rank`, or `None` for the host driver. Only `auto` falls back to that, and it `warns`
/// if there are GPUs.
pub fn open(rank: Rank, settings: &Settings, warns: bool) -> Result<Option<Arc<Gpu>>> {
    match settings.driver {
        DriverChoice::Host => Ok(None),
        DriverChoice::Auto => Ok(VENDORS.into_iter().find_map(|vendor| {
            let api = load(vendor).ok()?;
            let opened = open_named(rank, api.clone(), settings);
            let has_gpus = || symheap_gpu::devices(&api).is_ok_and(|all| !all.is_empty());
            if let Some(error) = opened.as_ref().err().filter(|_| warns && has_gpus()) {
                warn_of_unused_gpus(error);
            }
            opened.ok()
        })),
        vendor => open_named(rank, load(vendor)?, settings).map(Some),
    }
}

pub fn warn_of_unused_gpus(cause: &Error) {
    symheap_ops::warn(format!("GPUs are passed over (name a SYMHEAP_DRIVER to decide): {cause}"));
}

fn load(vendor: DriverChoice) -> Result<Arc<dyn Api>> {
    match vendor {
        #[cfg(feature = "nvidia")]
        DriverChoice::Nvidia => symheap_nvidia::load(),
        #[cfg(feature = "amd")]
        DriverChoice::Amd => symheap_amd::load(),
        #[cfg(feature = "musa")]
        DriverChoice::Musa => symheap_musa::load(),
        _ => Err(Error::unavailable(
            format!("the {vendor} driver"),
            format!("symheap was built without it; turn on its `{vendor}` feature"),
        )),
    }
}

fn open_named(rank: Rank, api: Arc<dyn Api>, settings: &Settings) -> Result<Arc<Gpu>> {
    let local_rank = match settings.is_thread {
        true => {
            let devices = symheap_gpu::devices(&api).map_err(|fault| fault.on(rank))?;
            rank.index().checked_rem(devices.len())
        }
        false => settings.local_rank.clone()?,
    };
    let choice = Choice { configured: settings.device, local_rank, cache: settings.cache.clone() };
    let gpu = Gpu::open(api, &choice)?;
    // A missing compiler shows now, and not in the middle of a job.
    let program = Program::plan(DType::F32);
    gpu.module(&program.name, &program.source).map_err(|fault| fault.on(rank))?;
    Ok(gpu)
}
