//! Sends tokens to their experts, and brings back the weighted sums.

mod areas;
mod arithmetic;
mod call;
mod combine;
mod dispatch;
mod exchange;
mod host;
mod refusal;
mod routes;
mod shape;

pub use call::{Batches, Combine, Dispatch, Half, Halves, Results, Sums, Tokens};
pub use host::HostExperts;
pub use refusal::{bad_id, too_few_rows};
pub use shape::{MOST_TOP_K, SCALE_BLOCK, Shape};
