//! Cross-memory attach: a rank lends ordinary memory, and its peers have the kernel copy from it.
//!
//! The kernel may refuse at any time, as it does once the owner has changed its user, or for pages
//! that belong to a device. The owner's exporter then hands out what is lent, and it lends no more.

mod badge;
mod lender;
mod source;

use serde::{Deserialize, Serialize};
use symheap_core::named_enum;

pub use lender::{Lender, Loan};
pub use source::Source;

named_enum! {
    /// When ranks on one host read each other's ordinary buffers with `process_vm_readv`. Where the
    /// kernel forbids that, the buffers are staged in any case.
    #[non_exhaustive]
    pub enum Attach as "cross-memory attach" {
        /// For the calls that it makes faster.
        Auto = "auto",
        /// For every call that would stage its input.
        Always = "always",
        /// Never, and that system call is not even tried.
        Off = "off",
    }
}

/// What a peer needs to read a [`Lender`]'s loans.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Permit {
    badge_at: usize,
    nonce: u64,
    offer: u64,
}
