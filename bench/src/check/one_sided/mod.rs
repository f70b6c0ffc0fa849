//! Operations on windows.

pub mod atomics;
pub mod ordering;
pub mod transfers;
pub mod waits;
