//! What travels: frames of [`MAGIC`], a little-endian `u64` length and a postcard body.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use symheap_core::{Carried, Error, Fault, Rank, Result};

use crate::rendezvous::{MAX_VALUE_BYTES, encode};
use crate::version::Sender;
use crate::{Identity, name};

/// The newline makes a server that reads lines answer, and so give itself away.
pub(super) const MAGIC: &[u8] = b"symheap\n";
pub(super) const HEADER_BYTES: usize = MAGIC.len() + size_of::<u64>();

/// Covers the tags, lengths and numbers around a message's bytes.
const OVERHEAD_BYTES: usize = 64;

/// The longest body of a [`Hello`].
pub(super) const HELLO_LIMIT: usize = 1024;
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

/// The first message each way. Later versions may add to its end, and change nothing else.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    wire_version: u32,
    /// That the sender knows the job's name. Empty for a job that has none.
    proof: String,
    rank: usize,
    pub(super) size: usize,
}

impl Hello {
    /// A spoke's. Its proof is fresh, so that no earlier answer fits it.
    pub(super) fn call(identity: &Identity, job: &str) -> Result<Self, Fault> {
        let nonce = name::random()?;
        Ok(Self::new(identity, prove(job, &nonce, &claim(identity.rank, identity.size))))
    }

    /// The hub's answer to this call, or its refusal if the caller is of another job.
    pub(super) fn answer(&self, hub: &Identity, job: &str) -> Result<Self, Self> {
        let nonce = self.proof.split(',').next().unwrap_or_default();
        if name::is_same(&prove(job, nonce, &claim(self.rank(), self.size)), &self.proof) {
            Ok(Self::new(hub, prove(job, nonce, "hub")))
        } else {
            Err(Self::new(hub, "another job".to_owned()))
        }
    }

    /// Whether `answer` to this call comes from the job's hub.
    pub(super) fn is_answered_by(&self, answer: &Self, job: &str) -> bool {
        let nonce = self.proof.split(',').next().unwrap_or_default();
        name::is_same(&prove(job, nonce, "hub"), &answer.proof)
    }

    fn new(identity: &Identity, proof: String) -> Self {
        let &Identity { rank, size, wire_version } = identity;
        Self { wire_version, proof, rank: rank.index(), size }
    }

    pub(super) fn rank(&self) -> Rank {
        Rank::new(self.rank)
    }

    /// Whether any rank could have sent it.
    pub(super) fn makes_sense(&self) -> bool {
        self.rank < self.size
    }

    /// Checks that two ranks of one job can work together. Both sides find the same error.
    pub(super) fn agree_with(&self, other: &Self) -> Result<()> {
        let sender = |hello: &Self| Sender { wire_version: hello.wire_version, rank: hello.rank };
        sender(self).agree_with(sender(other))?;
        if self.size == other.size {
            return Ok(());
        }
        let sides = [self, other].map(|hello| (hello.rank(), hello.size.to_string()));
        Err(Error::mismatch("start-up", "world size (WORLD_SIZE)", sides))
    }
}

fn claim(rank: Rank, size: usize) -> String {
    format!("rank {rank} of {size}")
}

fn prove(job: &str, nonce: &str, claim: &str) -> String {
    match job {
        "" => String::new(),
        _ => format!("{nonce},{}", name::sign(job, &format!("{nonce},{claim}"))),
    }
}

/// What a spoke tells the hub.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// Its value for this round.
    Value(Vec<u8>),
    /// The error that it brings, or for which it is leaving.
    Failed(Carried),
    /// Its deadline has passed. Only the hub can say who is missing.
    Overdue { timeout: Duration },
}
