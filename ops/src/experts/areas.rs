//! How the host's workspace is laid out. It is the same on every member.
//!
//! It has two *sides*, which exchanges use in turn. In a dispatch a side holds *parcels*, each with
//! one member's routes and tokens. In a combine it holds the rows that come back.

use super::Shape;
use crate::group::{HEAD, LINE, Layout};

/// The bytes of an entry of a list of routes or of a table of rows.
pub const ENTRY: usize = size_of::<u32>();

/// Offsets within the workspace, within a side, and within a parcel.
#[derive(Clone, Copy, Debug)]
pub struct Areas {
    size: usize,
    has_links: bool,
    /// The bytes of a row that is combined.
    pub row: usize,
    /// The bytes of a token in a parcel: its scales, and then its elements.
    pub record: usize,
    /// In a parcel, after its routes.
    pub records: usize,
    parcel: usize,
    /// The most rows that one member's tokens make.
    pub most_rows: usize,
    /// In a side, after the first row of each member's run for each of the owner's experts.
    pub landing: usize,
    /// In a side: as many rows again, where a link reads them after a send half has returned.
    pub outbox: usize,
    side: usize,
}

impl Areas {
    pub fn new(shape: &Shape, layout: &Layout) -> Self {
        let (size, has_links) = (shape.size, !layout.all_mapped);
        let lines = |bytes: usize| bytes.next_multiple_of(LINE);
        let row = shape.hidden * shape.dtype.size();
        let record = shape.fp8.map_or(row, |_| lines(shape.scales() * ENTRY + shape.hidden));
        let most_rows = shape.max_tokens * shape.top_k.min(shape.experts);
        let records = lines((shape.experts + 1 + most_rows) * ENTRY);
        let parcel = records + lines(shape.max_tokens * record);
        let landing = lines(size * shape.experts_of(0).len() * ENTRY);
        let outbox = landing + lines(most_rows * row);
        let side = match has_links {
            true => (size * parcel).max(outbox + lines(most_rows * row)),
            false => parcel.max(outbox),
        };
        Self { size, has_links, row, record, records, parcel, most_rows, landing, outbox, side }
    }

    /// Where `member` announces an exchange on `side`.
    pub fn head(&self, side: usize, member: usize) -> usize {
        (side * self.size + member) * HEAD
    }

    /// Where a link reads our announcement to `member` from.
    pub fn outgoing_head(&self, side: usize, member: usize) -> usize {
        self.head(2 + side, member)
    }

    /// Where `member` says that it has read what we lent.
    pub fn receipt(&self, member: usize) -> usize {
        self.head(4, member)
    }

    pub fn side(&self, side: usize) -> usize {
        self.head(5, 0) + side * self.side
    }

    /// Members that map each other read a parcel where it is, and so have only their own.
    pub fn parcel(&self, side: usize, member: usize) -> usize {
        self.side(side) + if self.has_links { member * self.parcel } else { 0 }
    }

    pub fn total(&self) -> usize {
        self.side(2)
    }
}
