//! Prints rows in the format that was asked for.

use std::io;

use serde_json::Value;
use symheap::World;

use super::args::Args;
use super::row::{self, Row};
use super::table::Table;
use crate::output::print_json;
use crate::stop::Stop;

pub enum Report {
    Table(Table),
    Json,
    /// With the keys of all the operations asked for. A row leaves those of other kinds empty.
    Csv(Vec<&'static str>),
    /// Only rank 0 prints.
    Silent,
}

impl Report {
    pub fn start(world: &World, args: &Args) -> Result<Self, Stop> {
        if world.rank() != 0 {
            return Ok(Self::Silent);
        } else if args.json {
            return Ok(Self::Json);
        } else if !args.csv {
            return Table::start(world, args).map(Self::Table);
        }
        let keys = row::keys(args);
        print_csv(&keys).map(|()| Self::Csv(keys))
    }

    pub fn add(&mut self, row: &Row) -> Result<(), Stop> {
        match self {
            Self::Table(table) => table.add(row),
            Self::Json => print_json(row),
            Self::Csv(keys) => {
                let fields = row.fields();
                let cell = |key| match fields.iter().find(|(name, _)| name == key) {
                    Some((_, Value::String(text))) => text.clone(),
                    Some((_, number)) => number.to_string(),
                    None => String::new(),
                };
                print_csv(keys.iter().map(cell))
            }
            Self::Silent => Ok(()),
        }
    }

    pub fn finish(self) -> Result<(), Stop> {
        if let Self::Table(mut table) = self { table.finish() } else { Ok(()) }
    }
}

fn print_csv(record: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<(), Stop> {
    let mut writer = csv::Writer::from_writer(io::stdout());
    writer
        .write_record(record)
        .map_err(io::Error::from)
        .and_then(|()| writer.flush())
        .map_err(Stop::output)
}
