//! One measurement, and its keys in JSON and CSV.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use symheap::{DType, World};

use super::args::Buffers;
use super::operation::Operation;
use super::{Measured, Work};

pub const COMMON_KEYS: [&str; 9] =
    ["op", "dtype", "ranks", "driver", "link", "buffers", "algorithm", "time_us", "wrong"];
pub const TRANSFER_KEYS: [&str; 3] = ["bytes", "algbw_gbs", "busbw_gbs"];
pub const BURST_KEYS: [&str; 2] = ["doorbells_per_put", "completions_per_put"];
pub const MATMUL_KEYS: [&str; 6] = ["m", "n", "k", "gflops", "unfused_us", "matmul_us"];

pub struct Row<'a> {
    pub world: &'a World,
    pub operation: Operation,
    pub dtype: Option<DType>,
    pub buffers: Buffers,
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
        let common = [
            json!(self.operation.name()),
            json!(self.dtype()),
            json!(self.world.size()),
            json!(self.world.driver()),
            json!(self.world.link()),
            json!(self.buffers.name()),
            json!(self.algorithm()),
            figure(time_us),
            json!(wrong),
        ];
        let common = COMMON_KEYS.into_iter().zip(common);
        match self.work {
            Work::Elements(count) => {
                let (algorithm, bus) = self.bandwidths(count);
                let values = [json!(self.bytes(count)), figure(algorithm), figure(bus)];
                let counts = BURST_KEYS.into_iter().zip(per_put.into_iter().flatten().map(figure));
                common.chain(TRANSFER_KEYS.into_iter().zip(values)).chain(counts).collect()
            }
            Work::Matmul(shape) => {
                let sides = [shape.m, shape.n, shape.k].map(Value::from);
                let figures = [self.billions_per_second(shape.flops()), unfused_us, matmul_us];
                let values = sides.into_iter().chain(figures.map(figure));
                common.chain(MATMUL_KEYS.into_iter().zip(values)).collect()
            }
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
