//! The module of one type and one tile: its text, and its kernels once loaded.

use symheap_core::{DType, Result};
use symheap_gpu::{Grid, Kernel, Vendor};

use super::parameters::{BOARD_BYTES, DEPOT_BYTES, Job, MOST_BANDS, MOST_FLAGS, MOST_PRODUCTS};
use super::tiles::{Instruction, Tile, Tiles};
use crate::device::{DeviceTeam, Program};

macro_rules! headers {
    ($($name:literal),+ $(,)?) => {
        &[$((
            concat!("matmul/", $name, ".h"),
            include_str!(concat!("../../../kernels/matmul/", $name, ".h")),
        )),+]
    };
}

const HEADERS: &[(&str, &str)] = headers![
    "async_feed",
    "board",
    "copy",
    "courier",
    "gather",
    "job",
    "link",
    "mfma",
    "mma",
    "output",
    "panel",
    "portable",
    "register_feed",
    "scatter",
    "shape",
    "shards",
    "sum",
    "tile",
];

/// The kernels that pass over memory hide its latency with this many blocks a multiprocessor.
const STREAMING_BLOCKS: usize = 4;

/// The programs of the fused ops on a GPU of `architecture`.
pub fn programs(vendor: Vendor, architecture: &str) -> Vec<Program> {
    let of = |dtype| {
        let Tiles { large, small } = Tiles::expected(vendor, architecture, dtype);
        [program(dtype, large), program(dtype, small)]
    };
    [DType::F32, DType::F16, DType::Bf16].into_iter().flat_map(of).collect()
}

fn program(dtype: DType, tile: Tile) -> Program {
    let numbers = [
        ("IS_BF16", usize::from(dtype == DType::Bf16)),
        ("MMA", usize::from(tile.instruction == Instruction::Mma)),
        ("MFMA", usize::from(tile.instruction == Instruction::Mfma)),
        ("ROWS", tile.rows),
        ("COLS", tile.cols),
        ("DEPTH", tile.step_bytes / dtype.size()),
        ("STAGES", tile.stages),
        ("THREADS", tile.threads),
        ("BANDS", tile.bands),
        ("SHARED_BYTES", tile.shared_bytes()),
        ("MOST_PRODUCTS", MOST_PRODUCTS),
        ("MOST_BANDS", MOST_BANDS),
        ("BOARD_BYTES", BOARD_BYTES),
        ("MOST_FLAGS", MOST_FLAGS),
        ("DEPOT_BYTES", DEPOT_BYTES),
        ("JOB_BYTES", size_of::<Job>()),
    ];
    let defines = numbers.map(|(name, value)| format!("#define SYMHEAP_{name} {value}\n")).concat();
    let kernels = include_str!("../../../kernels/matmul/kernels.cu");
    let source = format!("#define SYMHEAP_ELEMENT {dtype:?}\n{defines}#line 1\n{kernels}");
    Program::new(format!("matmul-{dtype}-{}x{}", tile.rows, tile.cols), &source, HEADERS)
}

/// The kernels of `kernels/matmul/kernels.cu`.
pub struct Kernels {
    pub dtype: DType,
    pub tile: Tile,
    pub gather: Kernel,
    pub scatter: Kernel,
    pub meet: Kernel,
    pub copy: Kernel,
    pub sum: Kernel,
    pub carry: Kernel,
    pub send: Kernel,
    /// The most blocks for a kernel whose blocks stay while they wait for peers.
    pub persistent_blocks: usize,
}

impl Kernels {
    pub fn load(team: &DeviceTeam, dtype: DType, tile: Tile) -> Result<Self> {
        let (gpu, module) = (team.gpu(), team.module(&program(dtype, tile))?);
        let find = |name| module.kernel(name).map_err(team.blame());
        let gather = find("symheap_all_gather_matmul")?;
        let resident = gpu.resident_blocks(&gather, tile.threads, tile.shared_bytes());
        // One block for each multiprocessor of this rank's share, but for one that is left to
        // whatever a peer may run first: another team's kernel must be able to start.
        let share = resident.map_err(team.blame())?.min(gpu.device().multiprocessors);
        let spare = usize::from(team.group.size() > 1);
        Ok(Self {
            dtype,
            tile,
            gather,
            scatter: find("symheap_matmul_reduce_scatter")?,
            meet: find("symheap_meet")?,
            copy: find("symheap_copy_matrix")?,
            sum: find("symheap_sum_partials")?,
            carry: find("symheap_carry_shards")?,
            send: find("symheap_send_partials")?,
            persistent_blocks: (share / team.ranks_on_gpu()).saturating_sub(spare).max(1),
        })
    }

    /// For a kernel that multiplies, and has `tasks` to share out.
    pub fn persistent_grid(&self, tasks: usize) -> Grid {
        let blocks = tasks.clamp(1, self.persistent_blocks);
        Grid { blocks, threads: self.tile.threads, shared_bytes: self.tile.shared_bytes() }
    }

    /// For a kernel that waits for the link, and multiplies nothing.
    pub fn waiting_grid(&self, tasks: usize) -> Grid {
        Grid { shared_bytes: 0, ..self.persistent_grid(tasks) }
    }

    /// For a kernel that waits for nothing, and passes over `bytes`.
    pub fn streaming_grid(&self, team: &DeviceTeam, bytes: usize) -> Grid {
        let most = STREAMING_BLOCKS * team.gpu().device().multiprocessors;
        let blocks = bytes.div_ceil(self.tile.threads * 128).clamp(1, most);
        Grid { blocks, threads: self.tile.threads, shared_bytes: 0 }
    }
}
