//! The one version of all that ranks share.
//!
//! Releases must recognise each other far enough to compare it. So these never change: the hello
//! with its frame and its proof, the cards left with PMI and torchrun with their keys, and in a
//! store the keys of the first round, the count of joins, and the sender that starts each value.

use serde::{Deserialize, Serialize};
use symheap_core::{Fault, Rank, Result};

/// Raise it with any change that a rank of the last release would misread: to a rendezvous message
/// or a start-up value, to the variants or fields of `Error`, to a header, a key, the layout of
/// scratch or a link's frames, or to a plan or the choice of one.
pub const WIRE_VERSION: u32 = 5;

/// What is read of a peer before anything else that it says.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sender {
    pub(crate) wire_version: u32,
    pub(crate) rank: usize,
}

impl Sender {
    /// Both sides find the same error.
    pub(crate) fn agree_with(self, other: Self) -> Result<()> {
        if self.wire_version == other.wire_version {
            return Ok(());
        }
        let (low, high) = if self.rank < other.rank { (self, other) } else { (other, self) };
        let cause = format!(
            "it has symheap's wire version {}, and rank {} has version {}; install the same \
             release on all ranks",
            high.wire_version, low.rank, low.wire_version
        );
        Err(Fault::new("join the job", cause).on(Rank::new(high.rank)))
    }
}
