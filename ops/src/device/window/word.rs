//! Atomics and waits, each on one element.

use std::ffi::c_void;

use symheap_core::{AtomicOp, Fault, Result};
use symheap_device::{ANYONE, TeamView, far};
use symheap_gpu::{Grid, Kernel, Stream};

use super::{DeviceWindow, Errand};
use crate::device::argument;
use crate::device::nic::Keyed;

/// An element of a window.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// Where it is in the window.
    pub offset: usize,
    /// 4 or 8.
    pub bytes: usize,
}

/// What a kernel waits for an element to be.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    /// What it is compared with.
    pub value: u64,
    /// Whether both have a sign.
    pub is_signed: bool,
    /// Whether it may be less, equal, and greater.
    pub accepts: [bool; 3],
    /// The member that will write it, if that is known.
    pub writer: Option<usize>,
}

/// `Target` of `kernels/target.h`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Target {
    team: TeamView,
    word: usize,
    key: usize,
    result: usize,
    bytes: u32,
    member: u32,
}

/// A `result` is the address of an element: in host memory if the errand has no stream, and else
/// anywhere, or 0 for none.
impl DeviceWindow {
    /// An element of this rank, as it is now.
    ///
    /// # Safety
    /// It lies within the window.
    pub unsafe fn load(&self, errand: Errand, element: Cell) -> Result<u64> {
        let from = self.address(self.team.group.me()) + element.offset;
        // SAFETY: the slot takes a word; the rest is the caller's promise.
        self.carry_out(errand, |stream, slot| unsafe {
            self.team.gpu().copy_async(from, slot.host(), element.bytes, stream)
        })
    }

    /// Changes a member's element. What it held goes to `result`.
    ///
    /// # Safety
    /// It lies within the window. That lives, and `result` is writable, until the call has run.
    pub unsafe fn update(
        &self,
        errand: Errand,
        (member, element): (usize, Cell),
        op: AtomicOp,
        result: usize,
    ) -> Result<()> {
        self.expect_atomics(errand.operation, member)?;
        let (how, value, expected) = operands(op);
        let more = [argument(&how), argument(&value), argument(&expected)];
        let (kernel, target) = match self.team.nic() {
            Some(nic) => {
                if errand.stream.is_none() && self.team.is_far(member) {
                    self.await_porter(
                        errand,
                        member,
                        self.team.lanes().last_ticket(self.team.group.rank_of(member)),
                    )?;
                }
                let Keyed { address, key } = self.nic_keys[member].at(element.offset);
                let target = self.target(errand, member, element);
                (&nic.driven.atomic, Target { word: address, key: key as usize, ..target })
            }
            None => (&self.carrier.atomic, self.target(errand, member, element)),
        };
        if self.team.nic().is_some() || self.team.is_far(member) {
            self.team.expect_accesses();
        }
        // SAFETY: those are the kernel's parameters; the rest is the caller's promise.
        unsafe { self.launch(errand, (kernel, &more), target, result) }
    }

    /// Has a kernel wait for an element of this rank, which then goes to `result`. If the kernel
    /// gives up, the team fails.
    ///
    /// # Safety
    /// As for [`Self::update`].
    pub unsafe fn wait_until(
        &self,
        errand: Errand,
        element: Cell,
        condition: Condition,
        result: usize,
    ) -> Result<()> {
        let bits = 8 * element.bytes;
        let value = condition.value & u64::MAX >> (64 - bits);
        let sign = u64::from(condition.is_signed) << (bits - 1);
        let accepted = condition.accepts.iter().rfold(0, |set, &is| set << 1 | u32::from(is));
        let writer = condition.writer.map_or(ANYONE, |member| member as u32);
        let more = [argument(&value), argument(&sign), argument(&accepted), argument(&writer)];
        let target = self.target(errand, self.team.group.me(), element);
        // SAFETY: those are the kernel's parameters; the rest is the caller's promise.
        unsafe { self.launch(errand, (&self.carrier.wait_until, &more), target, result) }
    }

    fn target(&self, errand: Errand, member: usize, element: Cell) -> Target {
        Target {
            team: self.team.view(errand.timeout),
            word: self.mapped(member).map_or(0, |address| address + element.offset),
            key: self.place(member) + element.offset,
            result: 0,
            bytes: element.bytes as u32,
            member: member as u32,
        }
    }

    /// # Safety
    /// As for [`Self::update`]. The kernel takes a [`Target`], and then `more`.
    unsafe fn launch(
        &self,
        errand: Errand,
        (kernel, more): (&Kernel, &[*const c_void]),
        target: Target,
        result: usize,
    ) -> Result<()> {
        let queue = |stream: Stream, result: usize| -> Result<(), Fault> {
            let target = Target { result, ..target };
            let mut arguments = [argument(&target); 5];
            arguments[1..=more.len()].copy_from_slice(more);
            let grid = Grid { blocks: 1, threads: 1, shared_bytes: 0 };
            // SAFETY: passed on to the caller.
            unsafe { self.team.gpu().launch(kernel, grid, &arguments[..=more.len()], stream) }
        };
        if let Some(stream) = errand.stream {
            let reached = if result == 0 { Some(0) } else { self.reach(errand, result)? };
            if let Some(result) = reached {
                return queue(stream, result).map_err(|fault| self.fail(fault));
            }
        }
        let word = self.carry_out(errand, |stream, slot| queue(stream, slot.device()))?;
        self.team.check()?;
        // SAFETY: the result is in host memory, and has the element's size.
        unsafe {
            (result as *mut u8).copy_from(word.to_le_bytes().as_ptr(), target.bytes as usize)
        };
        Ok(())
    }
}

/// The `how`, `value` and `expected` of the kernels that make atomics.
pub(super) fn operands(op: AtomicOp) -> (u32, u64, u64) {
    match op {
        AtomicOp::Add(value) => (far::FETCH_ADD.into(), value, 0),
        AtomicOp::Swap(value) => (far::SWAP.into(), value, 0),
        AtomicOp::CompareSwap { expected, new } => (far::COMPARE_SWAP.into(), new, expected),
    }
}
