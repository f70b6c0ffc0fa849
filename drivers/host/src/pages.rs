//! The system calls that reserve, map and commit pages.

use std::ffi::c_void;
use std::os::fd::AsFd;
use std::ptr::null_mut;

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use symheap_core::{Context, Fault, Span};

use crate::headroom;

pub const HUGE_PAGE: usize = 2 << 20;

/// Memory is committed this much at a time, because other ranks are taking theirs meanwhile.
const COMMIT_STEP: usize = 32 << 20;

/// Left for the rest of the system.
const SPARE: usize = 128 << 20;

/// Smaller blocks would leave most of a huge page unused.
const WORTH_A_HUGE_PAGE: usize = 256 << 10;

const MADV_COLLAPSE: i32 = 25;

/// Reserves addresses that start on a huge page.
pub fn reserve(bytes: usize) -> Result<Span, Fault> {
    let padded = bytes.saturating_add(HUGE_PAGE);
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel picks addresses that are not in use.
    let start = unsafe { mmap_anonymous(null_mut(), padded, ProtFlags::empty(), flags) };
    let start = start.map_err(|error| {
        let remedy = "lower SYMHEAP_HEAP_LIMIT, or raise `ulimit -v` or vm.max_map_count";
        Fault::new(format!("reserve {bytes} bytes of address space"), format!("{error}; {remedy}"))
    })? as usize;
    let address = start.next_multiple_of(HUGE_PAGE);
    let before = Span { address: start, bytes: address - start };
    let after = Span { address: address + bytes, bytes: HUGE_PAGE - before.bytes };
    for padding in [before, after].into_iter().filter(|padding| padding.bytes > 0) {
        // SAFETY: it was mapped above, and nobody has seen it.
        unsafe { unmap(padding) }?;
    }
    Ok(Span { address, bytes })
}

/// # Safety
/// Nothing uses `span` any more.
pub unsafe fn unmap(span: Span) -> Result<(), Fault> {
    // SAFETY: passed on to the caller.
    unsafe { munmap(span.address as *mut c_void, span.bytes) }.action("unmap a heap")
}

/// # Safety
/// `span` is reserved and unmapped, and `file` holds that many bytes from `offset`.
pub unsafe fn map(file: impl AsFd, offset: u64, span: Span) -> Result<(), Fault> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::SHARED | MapFlags::FIXED;
    // SAFETY: it replaces only the caller's reservation.
    let mapped =
        unsafe { mmap(span.address as *mut c_void, span.bytes, access, flags, file, offset) };
    let action = format_args!("map {} bytes of heap", span.bytes);
    match mapped {
        // The addresses are ours already, and no page is committed yet.
        Err(Errno::NOMEM) => {
            Err(Fault::new(action, "it has too many mappings; raise vm.max_map_count"))
        }
        mapped => mapped.map(drop).action(action),
    }
}

/// Zeroes `span`, which commits its pages, or fails where that would wake the OOM killer. It then
/// gives back those from the address `kept_until` on.
///
/// # Safety
/// `span` is mapped by [`map`], and nothing else uses it.
pub unsafe fn clear(span: Span, kept_until: usize) -> Result<(), Fault> {
    // SAFETY: passed on to the caller.
    let attempt = || unsafe { commit(span).inspect_err(|_| discard(span, kept_until)) };
    // Pages that the span already held were counted as used, until the first attempt gave them up.
    attempt().or_else(|_| attempt())
}

/// # Safety
/// As for [`clear`].
unsafe fn commit(span: Span) -> Result<(), Fault> {
    for done in (0..span.bytes).step_by(COMMIT_STEP) {
        let left = span.bytes - done;
        if left >= HUGE_PAGE
            && let Some(free) = headroom::available().filter(|&free| free < left + SPARE)
        {
            let cause = format!("the host has {free} bytes left; free some or allocate less");
            return Err(Fault::new(format!("allocate {} bytes", span.bytes), cause));
        }
        let step = Span { address: span.address + done, bytes: left.min(COMMIT_STEP) };
        // SAFETY: `step` is part of the caller's span.
        unsafe {
            if span.bytes >= WORTH_A_HUGE_PAGE {
                prefer_huge_pages(step);
            }
            (step.address as *mut u8).write_bytes(0, step.bytes);
        }
    }
    Ok(())
}

/// Most systems give shared memory huge pages only when asked this way. A refusal costs only speed.
///
/// # Safety
/// As for [`clear`].
unsafe fn prefer_huge_pages(span: Span) {
    let first = span.address / HUGE_PAGE * HUGE_PAGE;
    for page in (first..span.address + span.bytes).step_by(HUGE_PAGE) {
        // SAFETY: the store is within `span`; the kernel collapses no range that is all hole. Chunks
        // are whole huge pages, and collapsing changes no byte of a neighbouring block.
        unsafe {
            (page.max(span.address) as *mut u8).write_volatile(0);
            libc::madvise(page as *mut c_void, HUGE_PAGE, MADV_COLLAPSE);
        }
    }
}

/// Gives the huge pages that lie wholly within `span`, and not below `kept_until`, back to the system.
///
/// # Safety
/// As for [`clear`].
pub unsafe fn discard(span: Span, kept_until: usize) {
    let first = span.address.max(kept_until).next_multiple_of(HUGE_PAGE);
    let bytes = ((span.address + span.bytes) / HUGE_PAGE * HUGE_PAGE).saturating_sub(first);
    // SAFETY: the range is part of the caller's span. If this fails, the pages merely stay.
    let _ = unsafe { madvise(first as *mut c_void, bytes, Advice::LinuxRemove) };
}

#[cfg(test)]
mod tests {
    use symheap_core::Driver;

    use super::*;
    use crate::HostDriver;

    #[test]
    fn pages_that_a_device_holds_are_not_discarded() {
        let driver = HostDriver::new().unwrap();
        let span = driver.reserve(2 * HUGE_PAGE).unwrap();
        let marks = [0, HUGE_PAGE].map(|offset| (span.address + offset) as *mut u8);
        // SAFETY: the span is ours, and is mapped before the marks are used.
        unsafe {
            let _chunk = driver.create(span).unwrap();
            marks.iter().for_each(|mark| mark.write_volatile(1));
            discard(span, span.address + 1);
            assert_eq!(marks.map(|mark| mark.read_volatile()), [1, 0]);
            driver.release(span).unwrap();
        }
    }

    #[test]
    fn a_chunk_is_not_mapped_past_the_end_of_its_file() {
        let driver = HostDriver::new().unwrap();
        let all = driver.reserve(3 * HUGE_PAGE).unwrap();
        let first = Span { bytes: HUGE_PAGE, ..all };
        let rest = Span { address: all.address + HUGE_PAGE, bytes: 2 * HUGE_PAGE };
        // SAFETY: the spans are ours, and nothing is mapped in either before it succeeds.
        unsafe {
            let chunk = driver.create(first).unwrap();
            assert!(driver.import(chunk.export().unwrap(), rest).is_err());
            driver.import(chunk.export().unwrap(), Span { bytes: HUGE_PAGE, ..rest }).unwrap();
            driver.release(all).unwrap();
        }
    }
}
