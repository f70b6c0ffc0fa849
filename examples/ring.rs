//! A ring.

fn main() {}
