//! The module of one routine, type and tile: its text, and its kernels once loaded.

use std::ops::Index;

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
    "activation",
    "assemble",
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
    "spread",
    "sum",
    "tile",
    "widen",
];

/// The kernels that pass over memory hide its latency with this many blocks a multiprocessor.
const STREAMING_BLOCKS: usize = 4;

/// What a module does. Each is compiled apart, so that a call waits only for what it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    Gather,
    Scatter,
    Reduce,
    Assemble,
    /// The helpers of the copy-engine algorithm, which multiply nothing.
    Steps,
}

/// The kernels of `kernels/matmul/steps.cu`.
#[derive(Clone, Copy)]
pub enum Helper {
    Meet,
    Copy,
    Sum,
    Carry,
    Send,
    Share,
    Deliver,
}

impl Routine {
    const ALL: [Self; 5] = [Self::Gather, Self::Scatter, Self::Reduce, Self::Assemble, Self::Steps];

    fn kernels(self) -> &'static [&'static str] {
        match self {
            Self::Gather => &["symheap_all_gather_matmul"],
            Self::Scatter => &["symheap_matmul_reduce_scatter"],
            Self::Reduce => &["symheap_matmul_all_reduce"],
            Self::Assemble => &["symheap_matmul_all_gather"],
            // In the order of `Helper`.
            Self::Steps => &[
                "symheap_meet",
                "symheap_copy_matrix",
                "symheap_sum_partials",
                "symheap_carry_shards",
                "symheap_send_partials",
                "symheap_share_outputs",
                "symheap_deliver_outputs",
            ],
        }
    }

    fn source(self) -> String {
        let (header, class) = match self {
            Self::Gather => ("gather", "Gather"),
            Self::Scatter => ("scatter", "Scatter<false>"),
            Self::Reduce => ("scatter", "Scatter<true>"),
            Self::Assemble => ("assemble", "Assemble"),
            Self::Steps => {
                return concat!("#line 1\n", include_str!("../../../kernels/matmul/steps.cu"))
                    .into();
            }
        };
        let (kernel, text) = (self.kernels()[0], include_str!("../../../kernels/matmul/op.cu"));
        let names = format!("#define SYMHEAP_KERNEL {kernel}\n#define SYMHEAP_OP {class}");
        format!("#include \"matmul/{header}.h\"\n{names}\n#line 1\n{text}")
    }

    /// Those that a call may choose, of a GPU's `tiles`.
    pub fn tiles(self, tiles: Tiles) -> impl Iterator<Item = Tile> {
        [tiles.small].into_iter().chain((self != Self::Steps).then_some(tiles.large))
    }
}

/// The programs of the fused ops on a GPU of `architecture`.
pub fn programs(vendor: Vendor, architecture: &str) -> Vec<Program> {
    let mut programs = vec![super::packed::program()];
    for dtype in [DType::F32, DType::F16, DType::Bf16, DType::F8E4M3] {
        let tiles = Tiles::expected(vendor, architecture, dtype);
        for routine in
            Routine::ALL.into_iter().filter(|&it| it != Routine::Steps || !dtype.is_fp8())
        {
            programs.extend(routine.tiles(tiles).map(|tile| program(routine, dtype, tile)));
        }
    }
    programs
}

/// One serves both formats of FP8, with any type of output.
fn program(routine: Routine, dtype: DType, tile: Tile) -> Program {
    let (name, held) = match tile.instruction {
        _ if !dtype.is_fp8() => (dtype.name(), dtype),
        Instruction::Mma => ("fp8", DType::F16),
        Instruction::Mfma | Instruction::Portable => ("fp8", DType::Bf16),
    };
    let numbers = [
        ("IS_BF16", usize::from(held == DType::Bf16)),
        ("IS_FP8", usize::from(dtype.is_fp8())),
        ("MMA", usize::from(tile.instruction == Instruction::Mma)),
        ("MFMA", usize::from(tile.instruction == Instruction::Mfma)),
        ("ROWS", tile.rows),
        ("COLS", tile.cols),
        ("DEPTH", tile.step_bytes / held.size()),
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
    let source = format!("#define SYMHEAP_ELEMENT {held:?}\n{defines}{}", routine.source());
    let routine = format!("{routine:?}").to_lowercase();
    Program::new(format!("matmul-{routine}-{name}-{}x{}", tile.rows, tile.cols), &source, HEADERS)
}

/// A loaded module.
pub struct Kernels {
    pub routine: Routine,
    pub dtype: DType,
    pub tile: Tile,
    loaded: Vec<Kernel>,
    /// The most blocks for a kernel whose blocks stay while they wait for peers.
    pub persistent_blocks: usize,
}

impl Kernels {
    pub fn load(team: &DeviceTeam, routine: Routine, dtype: DType, tile: Tile) -> Result<Self> {
        let (gpu, module) = (team.gpu(), team.module(&program(routine, dtype, tile))?);
        let find = |name: &&str| module.kernel(name).map_err(team.blame());
        let loaded = routine.kernels().iter().map(find).collect::<Result<Vec<_>>>()?;
        let shared_bytes = if routine == Routine::Steps { 0 } else { tile.shared_bytes() };
        let resident = gpu.resident_blocks(&loaded[0], tile.threads, shared_bytes);
        // One block for each multiprocessor of this rank's share, but for one that is left to
        // whatever a peer may run first: another team's kernel must be able to start.
        let share = resident.map_err(team.blame())?.min(gpu.device().multiprocessors);
        let spare = usize::from(team.group.size() > 1);
        let persistent_blocks = (share / team.ranks_on_gpu()).saturating_sub(spare).max(1);
        Ok(Self { routine, dtype, tile, loaded, persistent_blocks })
    }

    /// The kernel of a routine that has just one.
    pub fn op(&self) -> &Kernel {
        &self.loaded[0]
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

impl Index<Helper> for Kernels {
    type Output = Kernel;

    fn index(&self, helper: Helper) -> &Kernel {
        &self.loaded[helper as usize]
    }
}
