//! Findings about each GPU, and the libraries that its vendor's driver does not bring.

use std::sync::Arc;

use indicatif::HumanBytes;
use symheap::World;
use symheap_gpu::{Device, Gpu, Vendor};
use symheap_topology::Place;

use super::{Finding, Kind, trials};
use crate::gpus::{compile, visible};

const KERNEL: &str = "extern \"C\" __global__ void trial(int* word) { *word = 1; }";

/// A vendor that shows no GPU has none: its driver's finding says why.
pub fn findings() -> Vec<Finding> {
    let mut findings = Vec::new();
    for devices in Vendor::ALL.iter().filter_map(|&vendor| visible(vendor).ok()) {
        findings.extend(devices.first().map(compiler));
        let mut has_tried_blas = false;
        for device in &devices {
            let world = trials::on_gpu(device);
            findings.push(gpu(device, &world));
            let Some(opened) = world.as_ref().ok().and_then(World::gpu) else { continue };
            findings.push(fabric(device, opened.driver().device()));
            if !std::mem::replace(&mut has_tried_blas, true) {
                findings.push(blas(opened.driver()));
            }
        }
    }
    findings.sort_by_key(|finding| finding.kind);
    findings
}

fn name(device: &Device) -> String {
    format!("{} {}", device.vendor, device.ordinal)
}

fn gpu(device: &Device, world: &Result<World, String>) -> Finding {
    let memory = HumanBytes(device.memory_bytes as u64);
    let detail = world.as_ref().map(|_| format!("{device}, {}, {memory}", device.architecture));
    Finding::new(Kind::Gpu, name(device), detail.map_err(String::clone))
}

fn compiler(device: &Device) -> Finding {
    let detail = compile(device, "trial", KERNEL)
        .map(|_| format!("compiles for {}", device.architecture))
        .map_err(|fault| fault.to_string());
    Finding::new(Kind::Library, format!("{} compiler", device.vendor), detail)
}

fn blas(gpu: &Arc<Gpu>) -> Finding {
    let detail = match gpu.blas() {
        Ok(_) => Ok("for the copy-engine matmuls and the baselines of `bench`".to_owned()),
        Err(fault) => Err(fault.to_string()),
    };
    Finding::new(Kind::Library, format!("{} BLAS", gpu.device().vendor), detail)
}

/// `listed` has what the driver claims, and `opened` what a trial has shown.
fn fabric(listed: &Device, opened: &Device) -> Finding {
    let alone = "Only ranks on its host can map its memory";
    let detail = match Place::here(Some(opened)).fabric() {
        Ok(domain) => Ok(domain.to_string()),
        Err(reason) if opened.has_fabric_handles => {
            Err(format!("{reason}. Trial imports will find its domain"))
        }
        Err(_) if listed.has_fabric_handles && listed.vendor == Vendor::Nvidia => Err(format!(
            "the driver refuses fabric handles; for NVLink between hosts, run nvidia-imex and \
             allow a channel in /dev/nvidia-caps-imex-channels. {alone}"
        )),
        Err(reason) => Err(format!("{reason}. {alone}")),
    };
    Finding::new(Kind::Fabric, name(listed), detail)
}
