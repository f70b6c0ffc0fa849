//! Lends heap memory to a framework.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use super::DataType;
use super::abi::{Description, Legacy, VERSION, Versioned};
use super::capsule::Managed;
use super::tensor::row_major;
use crate::buffer::Memory;

/// Its drop needs no interpreter, so a framework may delete it on any thread and at any time.
#[repr(C)]
struct Loan<T> {
    /// First, so that its address is the loan's.
    managed: T,
    kept: ([Vec<i64>; 2], Arc<Memory>),
}

unsafe extern "C" fn end_loan<T>(managed: *mut T) {
    // SAFETY: `export` boxed it, and a deleter is called once.
    let loan = unsafe { Box::from_raw(managed.cast::<Loan<T>>()) };
    // A panic has been printed, and must not reach the framework.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(loan)));
}

/// A capsule that keeps `memory` alive for as long as it, or a tensor made from it, lives.
pub fn export(
    py: Python<'_>,
    memory: Arc<Memory>,
    is_versioned: bool,
) -> PyResult<Bound<'_, PyAny>> {
    let shape = Vec::from_iter(memory.shape.iter().map(|&size| size as i64));
    let strides = Vec::from_iter(row_major(&memory.shape).into_iter().map(|step| step as i64));
    let tensor = Description {
        data: memory.address as *mut c_void,
        device: memory.device,
        dimensions: shape.len() as i32,
        element: DataType::of(memory.dtype),
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let (kept, context) = (([shape, strides], memory), std::ptr::null_mut());
    if is_versioned {
        let deleter = Some(end_loan::<Versioned> as _);
        let managed = Versioned { version: VERSION, context, deleter, flags: 0, tensor };
        Loan { managed, kept }.into_capsule(py)
    } else {
        let managed = Legacy { tensor, context, deleter: Some(end_loan::<Legacy>) };
        Loan { managed, kept }.into_capsule(py)
    }
}

impl<T: Managed> Loan<T> {
    fn into_capsule(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        // SAFETY: the box is ours to give, and the tensor's deleter frees it.
        unsafe { T::into_capsule(py, Box::into_raw(Box::new(self)).cast()) }
    }
}

/// A producer's `__array__`, without which `numpy.asarray` would wrap it as one object.
pub fn as_array<'py>(
    producer: &Bound<'py, PyAny>,
    dtype: Option<&Bound<'py, PyAny>>,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, numpy) = (producer.py(), producer.py().import("numpy")?);
    let view = numpy.call_method1("from_dlpack", (producer,))?;
    let options = copy.map(|copy| ("copy", copy)).into_py_dict(py)?;
    numpy.call_method("asarray", (view, dtype), Some(&options))
}
