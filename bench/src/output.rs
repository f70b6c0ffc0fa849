//! Printing that, unlike `println!`, does not panic when the reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::stop::Stop;

/// Prints a line of results.
pub fn print(line: impl Display) -> Result<(), Stop> {
    writeln!(io::stdout(), "{line}").map_err(Stop::output)
}

/// Prints a line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<(), Stop> {
    print(serde_json::to_string(value).map_err(|error| Stop::output(error.into()))?)
}

/// Prints a remark or an error, in one write so that those of several ranks do not mix.
pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("symheap: {message}\n").as_bytes());
}
