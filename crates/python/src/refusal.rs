//! What is wrong with a call's arguments, and what that does to its team.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::errors::{self, to_python};
use crate::waiting::wait;

pub type Checked<T> = Result<T, Refusal>;

pub struct Refusal {
    reason: String,
    cause: Option<PyErr>,
}

impl Refusal {
    pub fn because(reason: String, cause: PyErr) -> Self {
        // PyTorch adds a backtrace of its C++, which the chained cause still has.
        let text = cause.to_string();
        let reason = format!("{reason} ({})", text.lines().next().unwrap_or_default());
        Self { reason, cause: Some(cause) }
    }

    /// For a call that involves no peer, and so fails nothing.
    pub fn alone(self, py: Python<'_>, team: &symheap::Team, operation: &str) -> PyErr {
        let error = to_python(symheap_untyped::refusal(team, operation, &self.reason));
        self.raised_as(py, error)
    }

    /// Fails the team, so that peers neither wait for the call nor pair theirs with a later one.
    pub fn together(self, py: Python<'_>, team: &symheap::Team, operation: &str) -> PyErr {
        let error = wait(py, || Ok(team.refuse(operation, &self.reason)));
        self.raised_as(py, error.map_or_else(|interruption| interruption, to_python))
    }

    pub fn raised_as(self, py: Python<'_>, error: PyErr) -> PyErr {
        match self.cause {
            // Such as `KeyboardInterrupt`, which `except Exception` must not catch.
            Some(cause) if !cause.is_instance_of::<PyException>(py) => cause,
            Some(cause) if errors::is_ours(py, &cause) => cause,
            cause => {
                error.set_cause(py, cause);
                error
            }
        }
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self { reason, cause: None }
    }
}

impl From<&str> for Refusal {
    fn from(reason: &str) -> Self {
        reason.to_owned().into()
    }
}

impl From<PyErr> for Refusal {
    fn from(cause: PyErr) -> Self {
        Self { reason: cause.to_string(), cause: Some(cause) }
    }
}

impl From<symheap::Error> for Refusal {
    fn from(error: symheap::Error) -> Self {
        Self { reason: error.to_string(), cause: Some(to_python(error)) }
    }
}

/// For arguments that belong to no call.
impl From<Refusal> for PyErr {
    fn from(refusal: Refusal) -> Self {
        Python::attach(|py| {
            let error = errors::exception(py, "ArgumentError", &refusal.reason, &[]);
            refusal.raised_as(py, error)
        })
    }
}
