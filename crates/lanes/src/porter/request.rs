//! What the porter is asked for, and what it asks of the GPU.

use symheap_core::{AtomicOp, Fault, MemoryKind, Remote, Word};

/// Rows of bytes that go between local memory and a peer's GPU.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Whether they come from the peer.
    pub is_get: bool,
    /// Where the first is here.
    pub local: usize,
    /// Whether the CPU can touch that.
    pub local_kind: MemoryKind,
    /// The bytes from one's start to the next's, here.
    pub local_pitch: usize,
    /// Where the first is there.
    pub remote: Remote,
    /// The bytes from one's start to the next's, there.
    pub remote_pitch: usize,
    /// The length of each.
    pub row_bytes: usize,
    /// Their number.
    pub rows: usize,
}

impl Load {
    /// The bytes here from the first to the last.
    pub(super) fn local_reach(&self) -> usize {
        (self.rows - 1) * self.local_pitch + self.row_bytes
    }

    /// The same bytes as one row, if they have no gaps.
    pub(super) fn joined(self) -> Self {
        let row_bytes = self.rows * self.row_bytes;
        match self.rows == 1 || [self.local_pitch, self.remote_pitch] == [self.row_bytes; 2] {
            true => {
                Self { rows: 1, row_bytes, local_pitch: row_bytes, remote_pitch: row_bytes, ..self }
            }
            false => self,
        }
    }

    /// The part that starts `done` bytes into the rows: up to `most` bytes of one row, or whole ones.
    pub(super) fn part(&self, done: usize, most: usize) -> Self {
        let (row, column) = (done / self.row_bytes, done % self.row_bytes);
        Self {
            local: self.local + row * self.local_pitch + column,
            remote: self.remote.plus(row * self.remote_pitch + column),
            row_bytes: most.min(self.row_bytes - column),
            rows: (most / self.row_bytes).clamp(1, self.rows - row),
            ..*self
        }
    }
}

/// One operation on the memory of a GPU that is not mapped.
#[derive(Clone, Copy, Debug)]
pub enum DeviceRequest {
    /// A put or a get.
    Move(Load),
    /// Stores an aligned 64-bit word, all at once.
    Signal {
        /// The word.
        to: Remote,
        /// Its next value.
        value: u64,
    },
    /// Has the owner's GPU change an aligned word.
    Atomic {
        /// The word.
        to: Remote,
        /// Its width.
        word: Word,
        /// The change.
        op: AtomicOp,
        /// The host address of a `u64` that receives the previous value.
        previous: Option<usize>,
    },
}

/// Work for this rank's GPU.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    /// Copies rows between the GPU and ordinary host memory.
    Copy {
        /// The address of the first, and the pitch.
        from: (usize, usize),
        /// The same, of where they go.
        to: (usize, usize),
        /// The length of each.
        row_bytes: usize,
        /// Their number.
        rows: usize,
    },
    /// Changes a word atomically, once running kernels can see all that was written before.
    Change {
        /// The word.
        address: usize,
        /// Its width.
        word: Word,
        /// The change.
        op: AtomicOp,
        /// The host address of a `u64` that receives the previous value.
        previous: usize,
    },
}

impl Chore {
    /// The most that [`Hands`] are given at once.
    pub const MOST: usize = 256;
}

/// The porter's way to its GPU.
///
/// # Safety
/// `carry_out` touches only what the chores name, and none of it after it has returned.
pub unsafe trait Hands: Send {
    /// Does `chores` in order, and waits for them.
    ///
    /// # Safety
    /// Their memory is valid, and their words are aligned.
    unsafe fn carry_out(&self, chores: &[Chore]) -> Result<(), Fault>;

    /// Runs `round`, unless the process is exiting. An exit that begins meanwhile waits for it.
    fn unless_exiting(&self, round: &mut dyn FnMut());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_load_cover_each_byte_once_and_in_order() {
        let bytes_of = |load: Load| {
            let cells =
                (0..load.rows).flat_map(move |row| (0..load.row_bytes).map(move |at| (row, at)));
            cells.map(move |(row, at)| {
                (
                    load.local + row * load.local_pitch + at,
                    load.remote.offset + row * load.remote_pitch + at,
                )
            })
        };
        for (rows, row_bytes, gaps) in [(1, 25, 0), (7, 3, 0), (7, 3, 2), (3, 10, 1), (3, 21, 4)] {
            let load = Load {
                is_get: false,
                local: 1000,
                local_kind: MemoryKind::Host,
                local_pitch: row_bytes + gaps,
                remote: Remote::in_heap(MemoryKind::Device, 64),
                remote_pitch: row_bytes + 2 * gaps,
                row_bytes,
                rows,
            };
            let mut covered = Vec::new();
            while covered.len() < rows * row_bytes {
                let part = load.joined().part(covered.len(), 10);
                assert!((1..=10).contains(&(part.rows * part.row_bytes)), "{part:?}");
                covered.extend(bytes_of(part));
            }
            assert_eq!(covered, Vec::from_iter(bytes_of(load)));
        }
    }
}
