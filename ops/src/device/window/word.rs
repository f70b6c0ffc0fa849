//! Atomics and waits, each on one element.

use std::ffi::c_void;

use symheap_core::{AtomicOp, Fault, Result};
use symheap_device::{ANYONE, TeamView, far};
use symheap_gpu::{Grid, Kernel, Stream};

use super::{DeviceWindow, Errand};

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

/// `Target` of `kernels/one_sided.cu`.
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
        // SAFETY: those are the kernel's parameters; the rest is the caller's promise.
        unsafe { self.launch(errand, (&self.carrier.atomic, &more), (member, element), result) }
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
        let place = (self.team.group.me(), element);
        // SAFETY: those are the kernel's parameters; the rest is the caller's promise.
        unsafe { self.launch(errand, (&self.carrier.wait_until, &more), place, result) }
    }

    /// # Safety
    /// As for [`Self::update`]. The kernel takes a [`Target`], and then `more`.
    unsafe fn launch(
        &self,
        errand: Errand,
        (kernel, more): (&Kernel, &[*const c_void]),
        (member, element): (usize, Cell),
        result: usize,
    ) -> Result<()> {
        let queue = |stream: Stream, result: usize| -> Result<(), Fault> {
            let target = Target {
                team: self.team.view(errand.timeout),
                word: self.mapped(member).map_or(0, |address| address + element.offset),
                key: self.place(member) + element.offset,
                result,
                bytes: element.bytes as u32,
                member: member as u32,
            };
            self.key(member).inspect(|_| self.team.expect_accesses());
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
        unsafe { (result as *mut u8).copy_from(word.to_le_bytes().as_ptr(), element.bytes) };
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

pub(super) fn argument<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}
