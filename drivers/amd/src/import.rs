//! Passes a descriptor to `hipMemImportFromShareableHandle`, which crashes on the wrong form.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{null_mut, without_provenance_mut};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

/// How a release reads the argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Argument {
    /// As the address of the descriptor.
    Pointer,
    /// As the descriptor, in its low 32 bits.
    Value,
    /// In either way. It gets an address that holds the descriptor and ends in it.
    Both,
}

impl Argument {
    pub fn pass<T>(
        self,
        descriptor: BorrowedFd<'_>,
        import: impl FnOnce(*mut c_void) -> T,
    ) -> io::Result<T> {
        // HIP takes descriptor 0 for a null pointer.
        let copy = (descriptor.as_raw_fd() == 0).then(|| descriptor.try_clone_to_owned());
        let copy = copy.transpose()?;
        let mut number = copy.as_ref().map_or(descriptor.as_raw_fd(), AsRawFd::as_raw_fd);
        match self {
            Self::Pointer => Ok(import((&raw mut number).cast())),
            Self::Value => Ok(import(without_provenance_mut(number as usize))),
            Self::Both => at_own_address(number, import),
        }
    }
}

fn at_own_address<T>(number: c_int, import: impl FnOnce(*mut c_void) -> T) -> io::Result<T> {
    const LOW_BITS: usize = 1 << 32;
    let used = number as usize + size_of::<c_int>();
    let (bytes, flags) = (LOW_BITS + used, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the mapping is new and ours. Some multiple of 2^32 lies in its first 2^32 bytes, so
    // `used` bytes from there are inside it.
    unsafe {
        let mapping = mmap_anonymous(null_mut(), bytes, ProtFlags::empty(), flags)?;
        let base = mapping.map_addr(|address| address.next_multiple_of(LOW_BITS));
        let result = mprotect(base, used, MprotectFlags::READ | MprotectFlags::WRITE).map(|()| {
            let address = base.byte_add(number as usize);
            address.cast::<c_int>().write_unaligned(number);
            import(address)
        });
        // Unmapping a whole mapping cannot fail.
        let _ = munmap(mapping, bytes);
        Ok(result?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ambiguous_argument_reads_the_same_as_a_pointer_and_as_a_value() {
        for number in [3, 4095, 1_000_001] {
            let read = |argument: *mut c_void| {
                // SAFETY: this is what old releases do, and what is being tested.
                (unsafe { argument.cast::<c_int>().read_unaligned() }, argument.addr() as c_int)
            };
            assert_eq!(at_own_address(number, read).unwrap(), (number, number));
        }
    }
}
