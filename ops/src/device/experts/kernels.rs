//! The module of dispatch and combine: its text, and its kernels once loaded.

use symheap_core::Result;
use symheap_gpu::{Grid, Kernel};

use super::parameters::{BOARD_BYTES, Job};
use crate::device::{DeviceTeam, Program};
use crate::experts::{MOST_TOP_K, SCALE_BLOCK};

macro_rules! headers {
    ($($name:literal),+ $(,)?) => {
        &[$((
            concat!("experts/", $name, ".h"),
            include_str!(concat!("../../../kernels/experts/", $name, ".h")),
        )),+]
    };
}

const HEADERS: &[(&str, &str)] =
    headers!["combine", "dispatch_receive", "dispatch_send", "exchange", "job", "rows"];

/// A block has a count for each in shared memory.
pub const MOST_EXPERTS: usize = 4096;

const THREADS: usize = 256;

/// The send halves wait for nothing, and hide latency with this many blocks a multiprocessor.
const SENDING_BLOCKS: usize = 4;

impl Program {
    /// The kernels of dispatch and combine, for every type.
    pub fn experts() -> Self {
        let numbers = [
            ("THREADS", THREADS),
            ("MOST_EXPERTS", MOST_EXPERTS),
            ("MOST_TOP_K", MOST_TOP_K),
            ("SCALE_BLOCK", SCALE_BLOCK),
            ("BOARD_BYTES", BOARD_BYTES),
            ("JOB_BYTES", size_of::<Job>()),
        ];
        let defines = numbers.map(|(name, value)| format!("#define SYMHEAP_{name} {value}\n"));
        let kernels = include_str!("../../../kernels/experts/kernels.cu");
        Self::new("experts", &format!("{}#line 1\n{kernels}", defines.concat()), HEADERS)
    }
}

/// One half of a dispatch or of a combine.
pub struct HalfKernel {
    pub kernel: Kernel,
    most_blocks: usize,
}

impl HalfKernel {
    /// For so many `rows`, in a call that may be limited to fewer `blocks`.
    pub fn grid(&self, rows: usize, blocks: Option<usize>) -> Grid {
        let most = blocks.map_or(self.most_blocks, |blocks| blocks.min(self.most_blocks));
        Grid { blocks: rows.clamp(1, most), threads: THREADS, shared_bytes: 0 }
    }
}

/// The send half, and the receive half.
pub struct Kernels {
    pub dispatch: [HalfKernel; 2],
    pub combine: [HalfKernel; 2],
}

impl Kernels {
    pub fn load(team: &DeviceTeam) -> Result<Self> {
        let module = team.module(&Program::experts())?;
        let share = (team.gpu().device().multiprocessors / team.ranks_on_gpu()).max(1);
        // Blocks that wait leave a multiprocessor to whatever a peer may run first.
        let waiting = (share - usize::from(team.group.size() > 1)).max(1);
        let half = |name: String, most_blocks| {
            let kernel = module.kernel(&name).map_err(team.blame());
            kernel.map(|kernel| HalfKernel { kernel, most_blocks })
        };
        let halves = |op| -> Result<_> {
            let send = half(format!("symheap_{op}_send"), SENDING_BLOCKS * share)?;
            Ok([send, half(format!("symheap_{op}_receive"), waiting)?])
        };
        Ok(Self { dispatch: halves("dispatch")?, combine: halves("combine")? })
    }
}
