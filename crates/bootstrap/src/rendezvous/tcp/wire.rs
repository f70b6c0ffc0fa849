//! What travels: frames of [`MAGIC`], a little-endian `u64` length and a postcard body.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use symheap_core::{Error, MAX_RANKS, Rank, Result};

use crate::Identity;
use crate::environment::JOB;
use crate::rendezvous::{MAX_VALUE_BYTES, encode};

/// The newline makes a server that reads lines answer, and so give itself away.
pub(super) const MAGIC: &[u8] = b"symheap\n";
pub(super) const HEADER_BYTES: usize = MAGIC.len() + size_of::<u64>();

/// Changes whenever a [`Report`] or an outcome does, and so whenever [`Error`] does.
const VERSION: u32 = 1;

const MAX_JOB_BYTES: usize = 1024;
/// Covers the tags, lengths and numbers around a message's bytes.
const OVERHEAD_BYTES: usize = 64;

/// The longest body of a [`Hello`].
pub(super) const HELLO_LIMIT: usize = MAX_JOB_BYTES + OVERHEAD_BYTES;
/// The longest body of a [`Report`].
pub(super) const REPORT_LIMIT: usize = MAX_VALUE_BYTES + OVERHEAD_BYTES;

/// The longest body of an outcome in a world of `size`.
pub(super) fn outcome_limit(size: usize) -> usize {
    size.saturating_mul(REPORT_LIMIT)
}

/// An encoded message, which many connections can share.
pub(super) type Frame = Arc<[u8]>;

pub(super) fn frame(message: &impl Serialize) -> Frame {
    let body = encode(message);
    [MAGIC, &(body.len() as u64).to_le_bytes(), &body].concat().into()
}

/// The first message each way. Every version must keep this layout, to be recognised by others.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    version: u32,
    pub(super) job: String,
    pub(super) rank: Rank,
    pub(super) size: usize,
}

impl Hello {
    pub(super) fn new(identity: &Identity, job: String) -> Result<Self> {
        if job.len() > MAX_JOB_BYTES {
            return Err(Error::setting(JOB, job, format!("at most {MAX_JOB_BYTES} bytes")));
        }
        Ok(Self { version: VERSION, job, rank: identity.rank, size: identity.size })
    }

    /// Shows `stranger` that it has come to the wrong job, without giving this job's name away.
    pub(super) fn refusal(&self, stranger: &Self) -> Self {
        let job = if stranger.job.is_empty() { "another" } else { "" };
        Self { job: job.to_owned(), ..*self }
    }

    /// Whether any rank could have sent it.
    pub(super) fn makes_sense(&self) -> bool {
        self.rank.index() < self.size && self.size <= MAX_RANKS
    }

    /// Checks that two ranks of one job can work together. Both sides find the same error.
    pub(super) fn agree_with(&self, other: &Self) -> Result<()> {
        let mismatch = |field, value: fn(&Self) -> String| {
            let sides = [self, other].map(|hello| (hello.rank, value(hello)));
            Err(Error::mismatch("joining the job", field, sides))
        };
        if self.version != other.version {
            mismatch("symheap wire version", |hello| hello.version.to_string())
        } else if self.size != other.size {
            mismatch("world size (WORLD_SIZE)", |hello| hello.size.to_string())
        } else {
            Ok(())
        }
    }
}

/// What a spoke tells the hub.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// Its value for this round.
    Value(Vec<u8>),
    /// The error that it brings, or for which it is leaving.
    Failed(Error),
    /// Its deadline has passed. Only the hub can say who is missing.
    Overdue { timeout: Duration },
}
