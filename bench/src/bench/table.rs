//! The results as nccl-tests prints them: a table for each operation, with `#` before all else.

use serde_json::Value;
use symheap::{Op, World};

use super::Work;
use super::args::Args;
use super::operation::{Operation, ROOT};
use super::row::Row;
use super::timing::BATCHES;
use crate::output::print;
use crate::stop::Stop;

/// A name, a unit and a width.
type Column = (&'static str, &'static str, usize);

const TRANSFER_COLUMNS: [Column; 10] = [
    ("size", "(B)", 11),
    ("count", "(elements)", 11),
    ("type", "", 5),
    ("redop", "", 7),
    ("root", "", 5),
    ("algorithm", "", 10),
    ("time", "(us)", 11),
    ("algbw", "(GB/s)", 8),
    ("busbw", "(GB/s)", 8),
    ("#wrong", "", 7),
];

const BURST_COLUMNS: [Column; 2] =
    [("doorbells", "(per put)", 10), ("completions", "(per put)", 12)];

const MATMUL_COLUMNS: [Column; 11] = [
    ("m", "", 6),
    ("n", "", 6),
    ("k", "", 6),
    ("type", "", 5),
    ("algorithm", "", 10),
    ("time", "(us)", 11),
    ("rate", "(GFLOP/s)", 10),
    ("unfused", "(us)", 11),
    ("matmul", "(us)", 11),
    ("speedup", "", 8),
    ("#wrong", "", 7),
];

const NORM_COLUMNS: [Column; 8] = [
    ("tokens", "", 7),
    ("hidden", "", 7),
    ("type", "", 6),
    ("algorithm", "", 10),
    ("time", "(us)", 11),
    ("unfused", "(us)", 11),
    ("speedup", "", 8),
    ("#wrong", "", 7),
];

const EXPERT_COLUMNS: [Column; 10] = [
    ("tokens", "", 7),
    ("hidden", "", 7),
    ("top-k", "", 6),
    ("experts", "", 8),
    ("type", "", 6),
    ("time", "(us)", 11),
    ("dispatch", "(us)", 11),
    ("combine", "(us)", 11),
    ("algbw", "(GB/s)", 8),
    ("#wrong", "", 7),
];

pub struct Table {
    op: Op,
    /// The operation whose rows are being printed.
    current: Option<Operation>,
    bus_bandwidths: Vec<f64>,
    wrong: u64,
}

impl Table {
    pub fn start(world: &World, args: &Args) -> Result<Self, Stop> {
        let (ranks, driver, link) = (world.size(), world.driver(), world.link());
        let (topology, buffers) = (world.topology(), args.buffers);
        let processor = match topology.devices().next() {
            Some(first) => format!("GPUs {} x {}", topology.devices().count(), first.name()),
            None => format!("SIMD {}  threads {}", world.simd(), world.matmul_threads()),
        };
        let batch = args.iters.map_or("at least 10 ms".into(), |calls| format!("{calls} call(s)"));
        print(format_args!(
            "# symheap {}  ranks {ranks}  driver {driver}  link {link}  {processor}  \
             buffers {buffers}\n\
             # time: the slowest rank's mean per call, in the median of {BATCHES} batches of {batch}",
            env!("CARGO_PKG_VERSION"),
        ))?;
        Ok(Self { op: args.op, current: None, bus_bandwidths: Vec::new(), wrong: 0 })
    }

    pub fn add(&mut self, row: &Row) -> Result<(), Stop> {
        let (operation, measured) = (row.operation, &row.measured);
        let columns: &[Column] = match measured.per_put {
            _ if operation.is_matmul() => &MATMUL_COLUMNS,
            _ if operation == Operation::AllReduceRmsNorm => &NORM_COLUMNS,
            _ if operation == Operation::DispatchCombine => &EXPERT_COLUMNS,
            Some(_) => &[&TRANSFER_COLUMNS[..], &BURST_COLUMNS].concat(),
            None => &TRANSFER_COLUMNS,
        };
        if self.current != Some(operation) {
            self.finish()?;
            self.current = Some(operation);
            let names = line(columns, columns.iter().map(|column| column.0));
            let units = line(columns, columns.iter().map(|column| column.1));
            let option = |(key, value)| match value {
                Value::String(text) => format!("  {key} {text}"),
                _ => format!("  {key}"),
            };
            let options: String = row.args.options(operation).into_iter().map(option).collect();
            print(format_args!("#\n# {operation}{options}\n#{names}\n#{}", units.trim_end()))?;
        }
        self.wrong += measured.wrong;
        let mut cells = match row.work {
            Work::Elements(count) => {
                let (algorithm, bus) = row.bandwidths(count);
                self.bus_bandwidths.extend(operation.is_sized().then_some(bus));
                // As in nccl-tests, the count of a sharded buffer is that of one rank's block.
                let blocks = if operation.is_sharded() { row.world.size() } else { 1 };
                vec![
                    row.bytes(count).to_string(),
                    (count / blocks).to_string(),
                    row.dtype().to_owned(),
                    if operation.reduces() { self.op.name() } else { "none" }.to_owned(),
                    if operation.has_root() { ROOT.to_string() } else { "-1".to_owned() },
                    row.algorithm().to_owned(),
                    format!("{:.3}", measured.time_us),
                    format!("{algorithm:.2}"),
                    format!("{bus:.2}"),
                    measured.wrong.to_string(),
                ]
            }
            Work::Matmul(shape) => vec![
                shape.m.to_string(),
                shape.n.to_string(),
                shape.k.to_string(),
                row.dtype().to_owned(),
                row.algorithm().to_owned(),
                format!("{:.1}", measured.time_us),
                format!("{:.1}", row.billions_per_second(shape.flops())),
                format!("{:.1}", measured.unfused_us),
                format!("{:.1}", measured.matmul_us),
                format!("{:.2}", measured.unfused_us / measured.time_us),
                measured.wrong.to_string(),
            ],
            Work::Norm { tokens, hidden } => vec![
                tokens.to_string(),
                hidden.to_string(),
                row.dtype().to_owned(),
                row.algorithm().to_owned(),
                format!("{:.2}", measured.time_us),
                format!("{:.2}", measured.unfused_us),
                format!("{:.2}", measured.unfused_us / measured.time_us),
                measured.wrong.to_string(),
            ],
            Work::Experts(routing) => vec![
                routing.tokens.to_string(),
                routing.hidden.to_string(),
                routing.top_k.to_string(),
                routing.experts.to_string(),
                row.dtype().to_owned(),
                format!("{:.1}", measured.time_us),
                format!("{:.1}", measured.dispatch_us),
                format!("{:.1}", measured.combine_us),
                format!("{:.2}", row.bandwidths(row.elements().unwrap_or(0)).0),
                measured.wrong.to_string(),
            ],
        };
        cells.extend(measured.per_put.iter().flatten().map(|count| format!("{count:.3}")));
        print(format_args!(" {}", line(columns, cells.iter().map(String::as_str))))
    }

    /// Closes the current operation's table.
    pub fn finish(&mut self) -> Result<(), Stop> {
        if self.current.take().is_none() {
            return Ok(());
        }
        let (wrong, buses) =
            (std::mem::take(&mut self.wrong), std::mem::take(&mut self.bus_bandwidths));
        let verdict = if wrong == 0 { "OK" } else { "FAILED" };
        print(format_args!("# Wrong elements    : {wrong} {verdict}"))?;
        if !buses.is_empty() {
            let average = buses.iter().sum::<f64>() / buses.len() as f64;
            print(format_args!("# Avg bus bandwidth : {average:.3}"))?;
        }
        Ok(())
    }
}

fn line<'a>(columns: &[Column], cells: impl Iterator<Item = &'a str>) -> String {
    columns.iter().zip(cells).map(|(&(.., width), cell)| format!(" {cell:>width$}")).collect()
}
