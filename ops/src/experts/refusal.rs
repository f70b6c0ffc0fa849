//! What only the data can show to be wrong, in the same words on the host and on a GPU.

use symheap_core::{Error, Rank};

use crate::header::Kind;

/// The error of `rank`, whose `token` names `id` though there are only so many `experts`.
#[cold]
pub fn bad_id(rank: Rank, token: usize, id: i64, experts: usize) -> Error {
    let last = experts - 1;
    let reason = format!("token {token} has the expert id {id}; use 0 to {last}, or -1 for none");
    Error::argument(rank, Kind::Dispatch, reason)
}

/// The error of `rank`, whose experts' rows end at `needed` in a buffer of `capacity`.
#[cold]
pub fn too_few_rows(rank: Rank, kind: Kind, needed: usize, capacity: usize) -> Error {
    let reason = format!(
        "its experts' tokens take {needed} rows, and its buffer has {capacity}; \
         `Experts::capacity` rows are always enough"
    );
    Error::argument(rank, kind, reason)
}
