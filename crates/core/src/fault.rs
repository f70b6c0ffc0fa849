use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::{Error, Rank};

/// A failure in a layer that does not know its rank. [`Fault::on`] makes it an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Fault {
    /// What was tried, worded to follow "cannot".
    pub action: String,
    /// Why it failed, and the remedy.
    pub cause: String,
}

impl Fault {
    /// A failure to do `action`.
    pub fn new(action: impl ToString, cause: impl ToString) -> Self {
        Self { action: action.to_string(), cause: cause.to_string() }
    }

    /// A failed system call. Any call can run out of descriptors, so that remedy is added here.
    pub fn io(action: impl ToString, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        if Errno::from_io_error(&error) == Some(Errno::MFILE) {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            let cause =
                format!("it has reached its limit of {limit} open files; raise `ulimit -n`");
            return Self::new(action, cause);
        }
        Self::new(action, error)
    }

    /// The error of the rank on which this happened.
    pub fn on(self, rank: Rank) -> Error {
        Error::System { rank, action: self.action, cause: self.cause }
    }
}

/// Says what a failed system call was for.
pub trait Context<T> {
    /// Turns the error into a [`Fault`] for `action`.
    fn action(self, action: impl ToString) -> Result<T, Fault>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn action(self, action: impl ToString) -> Result<T, Fault> {
        self.map_err(|error| Fault::io(action, error))
    }
}
