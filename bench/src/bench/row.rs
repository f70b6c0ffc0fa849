//! One measurement, and its keys in JSON and CSV.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use symheap::{DType, World};

use super::args::Args;
use super::operation::Operation;
use super::routing::Routing;
use super::{Measured, Work};

const COMMON_KEYS: [&str; 9] =
    ["op", "dtype", "ranks", "driver", "link", "buffers", "algorithm", "time_us", "wrong"];
const TRANSFER_KEYS: [&str; 3] = ["bytes", "algbw_gbs", "busbw_gbs"];
const BURST_KEYS: [&str; 2] = ["doorbells_per_put", "completions_per_put"];
const MATMUL_KEYS: [&str; 6] = ["m", "n", "k", "gflops", "unfused_us", "matmul_us"];
const NORM_KEYS: [&str; 3] = ["tokens", "hidden", "unfused_us"];
const EXPERT_KEYS: [&str; 6] =
    ["tokens", "hidden", "top_k", "experts", "dispatch_us", "combine_us"];

/// The keys of all the operations asked for.
pub fn keys(args: &Args) -> Vec<&'static str> {
    let has = |operation| args.operations.contains(&operation);
    let groups: [(bool, &[&str]); 5] = [
        (args.operations.iter().any(|operation| !operation.is_matmul()), &TRANSFER_KEYS),
        (has(Operation::PutBurst), &BURST_KEYS),
        (args.operations.iter().any(|operation| operation.is_matmul()), &MATMUL_KEYS),
        (has(Operation::AllReduceRmsNorm), &NORM_KEYS),
        (has(Operation::DispatchCombine), &EXPERT_KEYS),
    ];
    let wanted = groups.into_iter().filter(|group| group.0).flat_map(|group| group.1).copied();
    let options = args.operations.iter().flat_map(|&operation| args.options(operation));
    let mut keys = COMMON_KEYS.to_vec();
    for key in wanted.chain(options.map(|option| option.0)) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

pub struct Row<'a> {
    pub world: &'a World,
    pub operation: Operation,
    pub dtype: Option<DType>,
    pub args: &'a Args,
    pub work: Work,
    /// With `wrong` summed over the ranks.
    pub measured: Measured,
}

impl Row<'_> {
    pub fn dtype(&self) -> &'static str {
        self.dtype.map_or("none", DType::name)
    }

    pub fn algorithm(&self) -> &'static str {
        self.measured.algorithm.map_or("none", |algorithm| algorithm.name())
    }

    pub fn bytes(&self, count: usize) -> usize {
        count * self.dtype.map_or(0, DType::size)
    }

    /// The algorithm's and the bus's GB/s.
    pub fn bandwidths(&self, count: usize) -> (f64, f64) {
        let algorithm = self.billions_per_second(self.bytes(count) as f64);
        (algorithm, algorithm * self.operation.bus_factor(self.world.size()))
    }

    pub fn billions_per_second(&self, per_call: f64) -> f64 {
        per_call / self.measured.time_us / 1e3
    }

    pub fn fields(&self) -> Vec<(&'static str, Value)> {
        let Measured { time_us, wrong, unfused_us, matmul_us, per_put, .. } = self.measured;
        let Measured { dispatch_us, combine_us, .. } = self.measured;
        let common = [
            json!(self.operation.name()),
            json!(self.dtype()),
            json!(self.world.size()),
            json!(self.world.driver()),
            json!(self.world.link()),
            json!(self.args.buffers.name()),
            json!(self.algorithm()),
            figure(time_us),
            json!(wrong),
        ];
        let mut fields: Vec<_> = COMMON_KEYS.into_iter().zip(common).collect();
        if let Some(count) = self.elements() {
            let (algorithm, bus) = self.bandwidths(count);
            let values = [json!(self.bytes(count)), figure(algorithm), figure(bus)];
            fields.extend(TRANSFER_KEYS.into_iter().zip(values));
        }
        let mut add = |keys: &[&'static str], sides: &[usize], figures: &[f64]| {
            let values = sides.iter().map(|&side| json!(side));
            fields.extend(
                keys.iter().copied().zip(values.chain(figures.iter().copied().map(figure))),
            );
        };
        match self.work {
            Work::Elements(_) => per_put.iter().for_each(|counts| add(&BURST_KEYS, &[], counts)),
            Work::Matmul(shape) => {
                let figures = [self.billions_per_second(shape.flops()), unfused_us, matmul_us];
                add(&MATMUL_KEYS, &[shape.m, shape.n, shape.k], &figures);
            }
            Work::Norm { tokens, hidden } => add(&NORM_KEYS, &[tokens, hidden], &[unfused_us]),
            Work::Experts(Routing { tokens, hidden, top_k, experts }) => {
                add(&EXPERT_KEYS, &[tokens, hidden, top_k, experts], &[dispatch_us, combine_us]);
            }
        }
        fields.extend(self.args.options(self.operation));
        fields
    }

    /// Those of the full buffer. That of a dispatch has a row for each slot of each token.
    pub fn elements(&self) -> Option<usize> {
        match self.work {
            Work::Elements(count) => Some(count),
            Work::Matmul(_) => None,
            Work::Norm { tokens, hidden } => Some(tokens * hidden),
            Work::Experts(routing) => Some(routing.tokens * routing.top_k * routing.hidden),
        }
    }
}

/// Six significant digits, which is more than any run repeats.
fn figure(value: f64) -> Value {
    json!(format!("{value:.5e}").parse().unwrap_or(value))
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields())
    }
}
