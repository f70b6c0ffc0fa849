//! Doorbell registers, and who rings them.

use std::io;
use std::sync::Arc;

use symheap_core::{Doorbell, Fault, Span};
use symheap_gpu::{Gpu, IoMapping};
use symheap_verbs::Object;

use crate::devx::Devx;
use crate::sys;

/// `MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED`, which older releases of rdma-core refuse.
const UNCACHED_AND_OWN: u32 = 1 << 31;

/// The mode to try and why, given what the user `wanted` and the `hazard` of mapping a register.
pub fn choose(wanted: Doorbell, hazard: Option<&str>) -> (Doorbell, String) {
    match (wanted, hazard) {
        (Doorbell::Auto, Some(hazard)) => (Doorbell::Record, hazard.to_owned()),
        (Doorbell::Auto, None) => {
            (Doorbell::BlueFlame, "the GPU maps the NIC's register".to_owned())
        }
        (named, _) => (named, "it was named".to_owned()),
    }
}

/// A register in one of the NIC's user access regions.
pub struct Register {
    mapping: Option<IoMapping>,
    /// Stores to the others are combined, and so one queue's could replace another's.
    pub is_uncached: bool,
    handle: Object<sys::mlx5dv_devx_uar>,
    devx: Arc<Devx>,
}

impl Register {
    /// One that nobody else has.
    pub fn for_sending(devx: &Arc<Devx>) -> Result<Self, Fault> {
        Self::first_of(devx, [UNCACHED_AND_OWN, sys::MLX5DV_UAR_ALLOC_TYPE_BF])
    }

    /// One that is never rung, and so may be the context's common one.
    pub fn for_completions(devx: &Arc<Devx>) -> Result<Self, Fault> {
        Self::first_of(devx, [sys::MLX5DV_UAR_ALLOC_TYPE_NC, sys::MLX5DV_UAR_ALLOC_TYPE_BF])
    }

    fn first_of(devx: &Arc<Devx>, [best, other]: [u32; 2]) -> Result<Self, Fault> {
        let allocate = |kind| {
            // SAFETY: the context is open.
            let handle = unsafe { (devx.calls.mlx5dv_devx_alloc_uar)(devx.context(), kind) };
            let (handle, is_uncached) =
                (Object::new(handle)?, kind != sys::MLX5DV_UAR_ALLOC_TYPE_BF);
            Ok(Self { mapping: None, is_uncached, handle, devx: devx.clone() })
        };
        allocate(best).or_else(|_| allocate(other)).map_err(|error: io::Error| {
            let remedy = "drop some teams, lower SYMHEAP_IBGDA_CHANNELS, or set SYMHEAP_LINK=verbs";
            let action = format!("get a doorbell register of {}", devx.name);
            Fault::new(action, format!("{error}; {remedy}"))
        })
    }

    /// Lets kernels ring it. Only its own bytes are mapped, since its page has other registers.
    pub fn map(&mut self, gpu: &Arc<Gpu>) -> Result<(), Fault> {
        let span = Span { address: self.address() as usize, bytes: size_of::<u64>() };
        // SAFETY: the register is ours, and is freed after the mapping.
        self.mapping = Some(unsafe { gpu.map_io(span) }?);
        Ok(())
    }

    /// Where kernels find it, or 0.
    pub fn on_gpu(&self) -> usize {
        self.mapping.as_ref().map_or(0, IoMapping::device)
    }

    /// The firmware's number for its region.
    pub fn page(&self) -> u32 {
        // SAFETY: the handle lives as long as we do.
        unsafe { (*self.handle.get()).page_id }
    }

    fn address(&self) -> *mut u64 {
        // SAFETY: as above.
        unsafe { (*self.handle.get()).reg_addr.cast() }
    }

    /// Tells the NIC that the queue pair of that `number` has requests before the index `next`.
    pub fn ring(&self, number: u32, next: u16) {
        let word = u64::from(next) << 40 | u64::from(number) << 8;
        device_fence();
        // SAFETY: the register is mapped and aligned, and takes one store of 64 bits.
        unsafe { self.address().write_volatile(word.to_be()) };
        device_fence();
    }
}

impl Drop for Register {
    fn drop(&mut self) {
        self.mapping = None;
        // SAFETY: queues keep their registers alive, so none is left.
        unsafe { (self.devx.calls.mlx5dv_devx_free_uar)(self.handle.get()) };
    }
}

/// Orders accesses as a device sees them, and sends the stores that wait to be combined.
fn device_fence() {
    std::cfg_select! {
        // SAFETY: every x86-64 has it.
        target_arch = "x86_64" => unsafe { std::arch::x86_64::_mm_mfence() },
        // SAFETY: a barrier changes no state.
        target_arch = "aarch64" => unsafe { std::arch::asm!("dsb sy", options(nostack)) },
        _ => std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_user_can_risk_a_hazard() {
        assert_eq!(
            choose(Doorbell::Auto, Some("it breaks")),
            (Doorbell::Record, "it breaks".into())
        );
        assert_eq!(choose(Doorbell::Auto, None).0, Doorbell::BlueFlame);
        assert_eq!(choose(Doorbell::BlueFlame, Some("it breaks")).0, Doorbell::BlueFlame);
        assert_eq!(choose(Doorbell::Record, None).0, Doorbell::Record);
    }
}
