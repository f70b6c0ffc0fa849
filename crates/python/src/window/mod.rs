//! Memory for one-sided access.

mod transfer;
mod words;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use symheap_core::lock;
use symheap_untyped as untyped;

use crate::arguments::{self, Given};
use crate::buffer::{Buffer, Holder, Memory};
use crate::call::{Call, Handle};
use crate::dlpack;
use crate::errors::to_python;
use crate::refusal::Checked;
use crate::team::bytes_of;
use crate::waiting::wait;

pub use transfer::Signal;
pub use words::Until;

/// Elements that any member of a team can read and write, on any member, without that member's
/// help.
///
/// Indices count elements in row-major order. `from_dlpack` views this rank's with no copy; order
/// such accesses with a signal or a barrier.
#[pyclass(frozen, module = "symheap")]
pub struct Window {
    /// `None` once it is unregistered.
    open: Mutex<Option<Arc<Open>>>,
    handle: Handle,
}

struct Open {
    window: untyped::Window,
    memory: Arc<Memory>,
}

/// A registered tensor. Peers may write it until they are known to have let go, so without that
/// knowledge it is never freed.
pub struct Registered {
    owner: Option<Py<PyAny>>,
    is_shared: AtomicBool,
}

impl Registered {
    pub fn new(owner: Py<PyAny>, members: usize) -> Self {
        Self { owner: Some(owner), is_shared: AtomicBool::new(members > 1) }
    }

    pub fn release(&self) {
        self.is_shared.store(false, Ordering::Relaxed);
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if *self.is_shared.get_mut() {
            std::mem::forget(self.owner.take());
        }
    }
}

impl Open {
    fn registered(&self) -> Option<Arc<Registered>> {
        match &self.memory.holder {
            Holder::Window(_, registered) => registered.clone(),
            Holder::Buffer(_) => None,
        }
    }
}

impl Window {
    pub fn new(
        handle: &Handle,
        window: untyped::Window,
        shape: Vec<usize>,
        registered: Option<Arc<Registered>>,
    ) -> Self {
        let holder = Holder::Window(window.clone(), registered);
        let memory = Memory::new(handle, window.as_ptr() as usize, shape, holder);
        Self::of(handle, Open { window, memory })
    }

    fn of(handle: &Handle, open: Open) -> Self {
        // A team of one may register host memory through a handle for the GPU.
        let handle = handle.with(open.window.team().with_memory(open.window.memory_kind()));
        Self { open: Mutex::new(Some(Arc::new(open))), handle }
    }

    fn open(&self) -> Checked<Arc<Open>> {
        lock(&self.open).clone().ok_or_else(|| "the window has been unregistered".into())
    }

    /// This rank's elements.
    pub fn buffer(&self) -> PyResult<Buffer> {
        Ok(Buffer(self.open()?.memory.clone()))
    }

    /// Closes a registered window, and gives its last handle unless there are others.
    pub fn take_registered(&self, py: Python<'_>) -> Checked<(untyped::Window, Arc<Registered>)> {
        self.handle.after_queued(py, |_| Ok(()))?;
        let open = self.open()?;
        let registered = open.registered().ok_or("the window is in the heap; just drop it")?;
        *lock(&self.open) = None;
        Ok((open.window.clone(), registered))
    }
}

#[pymethods]
impl Window {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.buffer()?.shape(py)
    }

    /// Such as `"float32"` or `"uint64"`.
    #[getter]
    fn dtype(&self) -> PyResult<&'static str> {
        Ok(self.buffer()?.dtype())
    }

    /// `"host"` or `"device"`.
    #[getter]
    fn memory_kind(&self) -> PyResult<&'static str> {
        Ok(self.buffer()?.memory_kind())
    }

    /// That of this rank's first element, which never changes.
    #[getter]
    fn address(&self) -> PyResult<usize> {
        Ok(self.buffer()?.address())
    }

    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        Ok(self.buffer()?.__dlpack_device__())
    }

    /// On a GPU, `stream` waits for the calls that the team has queued.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.buffer()?.__dlpack__(py, stream, max_version, dl_device, copy)
    }

    /// A handle to the same window with another timeout, to keep or to use for one call.
    fn with_timeout(&self, timeout: Given) -> PyResult<Self> {
        let open = self.open()?;
        let window = open.window.with_timeout(arguments::duration(timeout)?);
        Ok(Self::of(&self.handle, Open { window, memory: open.memory.clone() }))
    }

    /// A member's elements, to load from and store to directly, or `None` if only a link reaches
    /// them.
    fn peer(&self, py: Python<'_>, rank: Given) -> PyResult<Option<Buffer>> {
        let read = |_: &mut Call| Ok((self.open()?, arguments::rank("the peer", rank)?));
        let (_, (open, rank)) = self.handle.alone((py, "a peer's pointer", None), read)?;
        let address = wait(py, || Ok(open.window.peer_ptr(rank)?.map(|pointer| pointer as usize)))?;
        Ok(address.map(|address| {
            let holder = Holder::Window(open.window.clone(), open.registered());
            Buffer(Memory::new(&self.handle, address, open.memory.shape.clone(), holder))
        }))
    }

    /// The bytes of a `symheap::Window<T>`, for a kernel that includes the device header.
    fn kernel_argument<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let argument = self.open()?.window.kernel_argument().map_err(to_python)?;
        // SAFETY: it is laid out for kernels, without padding.
        Ok(unsafe { bytes_of(py, &argument) })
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
        self.buffer().map_or("<symheap.Window: unregistered>".into(), |it| it.describe("Window"))
    }
}
