//! Heap memory as a DLPack producer.

use std::sync::{Arc, Weak};

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use symheap::{DType, MemoryKind};
use symheap_untyped as untyped;

use crate::arguments::name_of;
use crate::backlog::Backlog;
use crate::call::Handle;
use crate::dlpack::{self, Device};
use crate::errors::to_python;
use crate::window::Registered;

/// Contiguous elements, and what keeps them mapped.
pub struct Memory {
    pub address: usize,
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub device: Device,
    /// Weak, since queued calls keep their memory.
    backlog: Weak<Backlog>,
    pub holder: Holder,
}

pub enum Holder {
    Buffer(untyped::Buffer),
    /// With its tensor, if it was registered.
    Window(untyped::Window, Option<Arc<Registered>>),
}

impl Memory {
    pub fn new(handle: &Handle, address: usize, shape: Vec<usize>, holder: Holder) -> Arc<Self> {
        let (dtype, kind) = match &holder {
            Holder::Buffer(buffer) => (buffer.dtype(), buffer.memory_kind()),
            Holder::Window(window, _) => (window.dtype(), window.memory_kind()),
        };
        let backlog = handle.backlog.as_ref().filter(|_| kind != MemoryKind::Host);
        let device = backlog.map_or(Device::HOST, |backlog| backlog.device());
        let backlog = backlog.map(Arc::downgrade).unwrap_or_default();
        Arc::new(Self { address, shape, dtype, device, backlog, holder })
    }
}

/// Elements on the symmetric heap. `torch.from_dlpack` and `numpy.from_dlpack` view them with no
/// copy.
///
/// The memory lives until the buffer and all its views are gone. Freeing it waits for nobody.
#[pyclass(frozen, module = "symheap")]
pub struct Buffer(pub Arc<Memory>);

impl Buffer {
    pub fn allocated(handle: &Handle, buffer: untyped::Buffer, shape: Vec<usize>) -> Self {
        Self(Memory::new(handle, buffer.as_ptr() as usize, shape, Holder::Buffer(buffer)))
    }

    /// The memory, unless it is quarantined.
    pub fn usable(&self) -> PyResult<&Memory> {
        match &self.0.holder {
            Holder::Buffer(buffer) => buffer.status().map_err(to_python)?,
            Holder::Window(..) => {}
        }
        Ok(&self.0)
    }

    pub fn describe(&self, class: &str) -> String {
        let Memory { shape, dtype, device, .. } = &*self.0;
        format!("<symheap.{class}: {shape:?} of {} on {device}>", name_of(*dtype))
    }
}

#[pymethods]
impl Buffer {
    #[getter]
    pub fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.shape)
    }

    /// Such as `"float32"` or `"bfloat16"`.
    #[getter]
    pub fn dtype(&self) -> &'static str {
        name_of(self.0.dtype)
    }

    /// `"host"` or `"device"`.
    #[getter]
    pub fn memory_kind(&self) -> &'static str {
        if self.0.device.is_host() { MemoryKind::Host } else { MemoryKind::Device }.name()
    }

    /// That of the first element, which never changes.
    #[getter]
    pub fn address(&self) -> usize {
        self.0.address
    }

    pub fn __dlpack_device__(&self) -> (i32, i32) {
        (self.0.device.kind, self.0.device.id)
    }

    /// On a GPU, `stream` waits for the calls that the team has queued.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    pub fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let device = self.0.device;
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != self.__dlpack_device__())
        {
            let reason =
                format!("the memory is only lent, on {device}; view it, and copy the view");
            return Err(PyBufferError::new_err(reason));
        }
        // -1 asks for no order.
        let stream = stream.map_or(Some(0), |it| Some(device.stream_handle(it.try_into().ok()?)));
        if let Some((backlog, stream)) = self.0.backlog.upgrade().zip(stream) {
            backlog.precede(stream).map_err(to_python)?;
        }
        dlpack::export(py, self.0.clone(), max_version.is_some_and(|(major, _)| major >= 1))
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dlpack::as_array(this, dtype, copy)
    }

    fn __repr__(&self) -> String {
        self.describe("Buffer")
    }
}
