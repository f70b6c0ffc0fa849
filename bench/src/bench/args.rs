//! The command line of `symheap bench`.

mod validate;

use std::iter::successors;

use serde_json::Value;
use symheap::{Activation, Algorithm, DType, Op};
use symheap_core::{named_enum, parse_bytes};

use super::operation::Operation;
use super::routing::Routing;
use super::shape::Shape;
use crate::ranks::Ranks;

// The defaults are those of peers/run.
const SIZES: [usize; 8] = [8, 64, 1 << 10, 16 << 10, 256 << 10, 1 << 20, 4 << 20, 64 << 20];
const SHAPES: [Shape; 3] = [
    Shape { m: 1024, n: 1536, k: 768 },
    Shape { m: 128, n: 1536, k: 768 },
    Shape { m: 2048, n: 1024, k: 2048 },
];
const ROUTING: Routing = Routing { tokens: 128, hidden: 7168, top_k: 8, experts: 64 };
const NORM_TOKENS: [usize; 3] = [1, 128, 1024];

const AFTER_HELP: &str = "\
Operations:
  all-reduce, all-gather, reduce-scatter, all-to-all, reduce    out of place, unless --in-place
  broadcast, barrier                                            the root, rank 0, copies nothing
  put, get, fetch-add, put-signal (half a ping-pong)            between ranks 0 and 1
  put-burst                                                     a kernel's 1,024 puts of up to 1K each
  copy                                                          a put by memcpy or the GPU's copy
  all-gather-matmul, matmul-reduce-scatter                      beside the unfused pair
  matmul-all-reduce, matmul-all-gather, all-reduce-rms-norm     likewise
  dispatch-combine                                              tokens to their experts and back

A size is the bytes of the full, larger buffer, rounded down to whole elements for each rank; K, M
and G are powers of 1024. A time is the median of 7 batches, each the slowest rank's mean per call.
On a GPU the calls are queued on a stream, and the unfused pair uses the vendor's BLAS.
Every result is checked, and any wrong element makes the exit status 1.

Examples:
  symheap bench all-reduce -n 4
  symheap bench all-gather reduce-scatter -b 1K -e 16M -f 4 --dtype bf16 --csv
  symheap bench all-gather-matmul --shape 512x1536x768 --algorithm staged
  symheap bench matmul-all-reduce --shape 8x4096x2048 --dtype bf16 --packed
  symheap bench dispatch-combine --dtype bf16 --tokens 16,128 --top-k 2 --experts 8
  symheap run -n 8 --bind symheap bench all-reduce --sizes 8,4M --json";

named_enum! {
    pub enum Buffers as "the kind of buffers" {
        Heap = "heap",
        User = "user",
    }
}

named_enum! {
    pub enum Gathered as "the axis" {
        Rows = "rows",
        Columns = "columns",
    }
}

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// What to time; see below
    #[arg(required = true, value_name = "OP", value_delimiter = ',')]
    pub operations: Vec<Operation>,

    #[command(flatten)]
    pub ranks: Ranks,

    /// The sizes [default: 8,64,1K,16K,256K,1M,4M,64M]
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', value_parser = parse_size)]
    #[arg(conflicts_with_all = ["min_bytes", "max_bytes", "factor"])]
    sizes: Vec<usize>,

    /// The first size of a sweep [default: 8]
    #[arg(short = 'b', long, value_name = "BYTES", value_parser = parse_size)]
    min_bytes: Option<usize>,

    /// The size that a sweep does not exceed [default: 64M]
    #[arg(short = 'e', long, value_name = "BYTES", value_parser = parse_size)]
    max_bytes: Option<usize>,

    /// The factor between the sizes of a sweep [default: 2]
    #[arg(short = 'f', long, value_name = "F", value_parser = |text: &str| at_least(2, text))]
    factor: Option<usize>,

    /// One rank's matmul; repeatable [default: 1024x1536x768,128x1536x768,2048x1024x2048]
    #[arg(long = "shape", value_name = "MxNxK", value_delimiter = ',')]
    shapes: Vec<Shape>,

    /// Let an all-reduce's output replace its input
    #[arg(long)]
    pub in_place: bool,

    /// Write a collective's input before each call, and read its output after it (on the host)
    #[arg(long)]
    pub rewrite: bool,

    /// Pack a matmul's weights once, before it is timed
    #[arg(long)]
    pub packed: bool,

    /// f8e4m3 or f8e5m2, for a matmul's A and B or for dispatched tokens; --dtype is the output's
    #[arg(long, value_name = "TYPE", value_parser = parse_fp8)]
    pub fp8: Option<DType>,

    /// What a fused matmul applies to its output: gelu, gelu-tanh or silu
    #[arg(long, value_name = "NAME")]
    pub activation: Option<Activation>,

    /// What each rank has of a matmul-all-gather's output: rows or columns [default: rows]
    #[arg(long, value_name = "NAME")]
    pub axis: Option<Gathered>,

    /// The tokens on each rank [default: 128; for all-reduce-rms-norm 1,128,1024]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = parse_side)]
    tokens: Vec<usize>,

    /// The elements of a token [default: 7168]
    #[arg(long, value_name = "N", value_parser = parse_side)]
    hidden: Option<usize>,

    /// The experts that each token goes to [default: 8]
    #[arg(long, value_name = "K", value_parser = parse_side)]
    top_k: Option<usize>,

    /// The experts of all ranks together [default: 64]
    #[arg(long, value_name = "N", value_parser = parse_side)]
    experts: Option<usize>,

    /// f64, f32, f16, bf16, i8, u8, i16, u16, i32, u32, i64 or u64
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    pub dtype: DType,

    /// The reduction: sum, avg, product, min, max, and, or, xor
    #[arg(long, value_name = "NAME", default_value = "sum")]
    pub op: Op,

    /// heap, or user for ordinary allocations of host or device memory
    #[arg(long, value_name = "KIND", default_value = "heap")]
    pub buffers: Buffers,

    /// eager, doubling, tree, halving, direct, two-shot or hierarchical; for a matmul pull, staged,
    /// unfused or (on a GPU) copy-engine [default: by size]
    #[arg(long, value_name = "NAME")]
    pub algorithm: Option<Algorithm>,

    /// The calls in a batch [default: as many as take 10 ms]
    #[arg(long, value_name = "I", value_parser = |text: &str| at_least(1, text))]
    pub iters: Option<usize>,

    /// Print one JSON object a line
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,

    /// Print CSV, with the keys of the JSON as columns
    #[arg(long)]
    pub csv: bool,
}

/// A flag's name, which operations take it, and its value if it was given.
type Setting = (&'static str, fn(Operation) -> bool, Option<Value>);

pub fn parse_size(text: &str) -> Result<usize, String> {
    const LARGEST: usize = 1 << 40;
    match parse_bytes("a size", text).map_err(|error| error.to_string())? {
        bytes @ ..=LARGEST => Ok(bytes),
        _ => Err("use a size of at most 1T".to_owned()),
    }
}

fn parse_fp8(text: &str) -> Result<DType, &'static str> {
    text.parse().ok().filter(|dtype: &DType| dtype.is_fp8()).ok_or("use f8e4m3 or f8e5m2")
}

fn parse_side(text: &str) -> Result<usize, String> {
    const LONGEST: usize = 1 << 20;
    let side = at_least(1, text).ok().filter(|&side| side <= LONGEST);
    side.ok_or_else(|| format!("use a whole number from 1 to {LONGEST}"))
}

fn at_least(least: usize, text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&number| number >= least);
    number.ok_or_else(|| format!("use a whole number of at least {least}"))
}

impl Args {
    pub fn sizes(&self, operation: Operation) -> Vec<usize> {
        match self.sweep() {
            Some((first, last, factor)) => successors(Some(first), |size| size.checked_mul(factor))
                .take_while(|&size| size <= last)
                .collect(),
            None if self.sizes.is_empty() => {
                SIZES.into_iter().filter(|&size| size <= operation.most_bytes()).collect()
            }
            None => self.sizes.clone(),
        }
    }

    pub fn shapes(&self) -> &[Shape] {
        if self.shapes.is_empty() { &SHAPES } else { &self.shapes }
    }

    pub fn tokens(&self, operation: Operation) -> &[usize] {
        match (&self.tokens[..], operation) {
            ([], Operation::DispatchCombine) => &[ROUTING.tokens],
            ([], _) => &NORM_TOKENS,
            (tokens, _) => tokens,
        }
    }

    pub fn hidden(&self) -> usize {
        self.hidden.unwrap_or(ROUTING.hidden)
    }

    pub fn routing(&self, tokens: usize) -> Routing {
        let (top_k, experts) = (self.top_k, self.experts.unwrap_or(ROUTING.experts));
        Routing { tokens, hidden: self.hidden(), top_k: top_k.unwrap_or(ROUTING.top_k), experts }
    }

    /// The type of a matmul's A and B.
    pub fn factor_dtype(&self) -> DType {
        self.fp8.unwrap_or(self.dtype)
    }

    /// The flags that were given and that change `operation`, as keys and values of its rows.
    pub fn options(&self, operation: Operation) -> Vec<(&'static str, Value)> {
        let applies =
            |(key, takers, value): Setting| Some((key, value.filter(|_| takers(operation))?));
        self.settings().into_iter().filter_map(applies).collect()
    }

    fn settings(&self) -> [Setting; 6] {
        let moves_data = |it: Operation| it.is_sized() && it.collective(Op::Sum).is_some();
        let takes_fp8 = |it: Operation| it.is_matmul() || it == Operation::DispatchCombine;
        [
            ("in_place", |it| it == Operation::AllReduce, self.in_place.then_some(true.into())),
            ("rewrite", moves_data, self.rewrite.then_some(true.into())),
            ("packed", Operation::is_matmul, self.packed.then_some(true.into())),
            ("fp8", takes_fp8, self.fp8.map(|it| it.name().into())),
            ("activation", Operation::is_matmul, self.activation.map(|it| it.name().into())),
            ("axis", |it| it == Operation::MatmulAllGather, self.axis.map(|it| it.name().into())),
        ]
    }

    /// The first size, the last and the factor.
    fn sweep(&self) -> Option<(usize, usize, usize)> {
        self.min_bytes.or(self.max_bytes).or(self.factor)?;
        let first = self.min_bytes.unwrap_or(SIZES[0]);
        Some((first, self.max_bytes.unwrap_or(64 << 20), self.factor.unwrap_or(2)))
    }
}
