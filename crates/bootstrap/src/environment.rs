//! What a launcher tells a rank through its environment.

use symheap_core::{Error, Result};

use crate::endpoint::{parse_host, parse_port};
use crate::{Endpoint, Identity};

pub(crate) const RANK: &str = "RANK";
pub(crate) const WORLD_SIZE: &str = "WORLD_SIZE";
pub(crate) const MASTER_ADDR: &str = "MASTER_ADDR";
pub(crate) const MASTER_PORT: &str = "MASTER_PORT";
pub(crate) const JOB: &str = "SYMHEAP_JOB";

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The place that a launcher gave this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launched {
    /// Which rank it is.
    pub identity: Identity,
    /// Where it meets the others. Only a world of one may have none.
    pub endpoint: Option<Endpoint>,
}

/// Reads `RANK`, `WORLD_SIZE`, `MASTER_ADDR`, `MASTER_PORT` and `SYMHEAP_JOB` through `variable`.
///
/// Gives `None` if neither of the first two is set. White space around a value is ignored, and an
/// empty value counts as unset.
pub fn launched(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Launched>> {
    let variable = &|name: &str| {
        variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let Some(identity) = identity(variable)? else { return Ok(None) };
    let has_address = variable(MASTER_ADDR).or_else(|| variable(MASTER_PORT)).is_some();
    let endpoint = (identity.size > 1 || has_address).then(|| endpoint(variable)).transpose()?;
    Ok(Some(Launched { identity, endpoint }))
}

fn identity(variable: Variables) -> Result<Option<Identity>> {
    if variable(RANK).is_none() && variable(WORLD_SIZE).is_none() {
        return Ok(None);
    }
    let number = |text: &str| text.parse().ok();
    let rank = required(variable, RANK, number, "this process's rank, counted from 0")?;
    let size = required(variable, WORLD_SIZE, number, "the number of ranks in the job")?;
    Identity::from_settings((RANK, rank), (WORLD_SIZE, size)).map(Some)
}

fn endpoint(variable: Variables) -> Result<Endpoint> {
    let host = "the name or IP address of rank 0's host, without a port";
    Ok(Endpoint {
        host: required(variable, MASTER_ADDR, parse_host, host)?,
        port: required(variable, MASTER_PORT, parse_port, "a free port from 1 to 65535")?,
        job: variable(JOB).unwrap_or_default(),
    })
}

fn required<T>(
    variable: Variables,
    name: &str,
    parse: impl Fn(&str) -> Option<T>,
    expected: &str,
) -> Result<T> {
    let Some(value) = variable(name) else {
        let expected = format!("{expected}; it is unset, though other launcher variables are set");
        return Err(Error::setting(name, "", expected));
    };
    parse(&value).ok_or_else(|| Error::setting(name, value, expected))
}
