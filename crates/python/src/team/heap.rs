//! Allocating on the heap, and bringing a framework's tensors into it.

use std::sync::Arc;

use pyo3::prelude::*;
use symheap::DType;
use symheap_untyped as untyped;

use super::Team;
use crate::arguments::{self, Given, Optional, wrong};
use crate::buffer::Buffer;
use crate::call::{Access, Call};
use crate::waiting::wait;
use crate::window::{Registered, Window};

const ALLOCATION: &str = "an allocation";

impl Team {
    fn request(&self, shape: Given, dtype: Given) -> PyResult<((Vec<usize>, usize), DType)> {
        let read = |_: &mut Call| Ok((arguments::shape(shape)?, arguments::dtype(dtype)?));
        self.0.together((shape.py(), ALLOCATION, None), read).map(|(_, request)| request)
    }
}

#[pymethods]
impl Team {
    /// Allocates zeroed elements that collectives and fused ops use with no staging copy.
    ///
    /// All members call it, with the same type and number of elements. If they differ, or one is
    /// out of memory, all get the error and the team stays usable.
    fn allocate(&self, py: Python<'_>, shape: Given, dtype: Given) -> PyResult<Buffer> {
        let ((shape, len), dtype) = self.request(shape, dtype)?;
        let buffer = wait(py, || untyped::Buffer::allocate(self.inner(), len, dtype))?;
        Ok(Buffer::allocated(&self.0, buffer, shape))
    }

    /// Allocates a buffer of `tensor`'s shape and type, and copies the tensor into it.
    #[pyo3(signature = (tensor, *, stream=None))]
    fn allocate_copy(&self, py: Python<'_>, tensor: Given, stream: Optional) -> PyResult<Buffer> {
        let (call, source) = self.0.together((py, ALLOCATION, stream), |call| {
            let source = call.operand("tensor", tensor, Access::Read)?;
            source.contiguous("tensor").and(call.expect_no_capture()).map(|()| source)
        })?;
        let (len, dtype, from) = (source.tensor.len(), source.dtype, source.tensor.address);
        let buffer = wait(py, || untyped::Buffer::allocate(self.inner(), len, dtype))?;
        let (to, bytes) = (buffer.as_ptr() as usize, len * dtype.size());
        // SAFETY: the call keeps the tensor, and the buffer is new and as long.
        call.when_ready(|_, _| unsafe {
            match self.0.on_gpu() {
                _ if bytes == 0 => {}
                Some(backlog) => backlog.copy(from, to, bytes)?,
                None => symheap_core::copy_shared(from, to, bytes),
            }
            Ok(())
        })?;
        Ok(Buffer::allocated(&self.0, buffer, source.tensor.shape().to_vec()))
    }

    /// Allocates zeroed elements for one-sided access, as `allocate` does.
    fn window(&self, py: Python<'_>, shape: Given, dtype: Given) -> PyResult<Window> {
        let ((shape, len), dtype) = self.request(shape, dtype)?;
        let window = wait(py, || untyped::Window::allocate(self.inner(), len, dtype))?;
        Ok(Window::new(&self.0, window, shape, None))
    }

    /// Makes a window of a tensor on the GPU, with no copy. Collectives then use it in place too.
    ///
    /// All members call it, with the same type and length. The tensor's memory stays allocated
    /// until `unregister`. Peers cannot map ordinary host memory: there, use `window` or
    /// `allocate_copy`.
    #[pyo3(signature = (tensor, *, stream=None))]
    fn register(&self, py: Python<'_>, tensor: Given, stream: Optional) -> PyResult<Window> {
        let (call, data) = self.0.together((py, "a registration", stream), |call| {
            let data = call.operand("tensor", tensor, Access::Write)?;
            data.contiguous("tensor").and(call.expect_no_capture()).map(|()| data)
        })?;
        let (address, len, dtype) = (data.tensor.address, data.tensor.len(), data.dtype);
        // SAFETY: `Registered` keeps the tensor for as long as any member may reach it.
        let window = call.when_ready(|team, _| unsafe {
            untyped::Window::register(team, address as *mut _, len, dtype)
        })?;
        let shape = data.tensor.shape().to_vec();
        let registered = Registered::new(data.tensor.into_owner(), self.size());
        Ok(Window::new(&self.0, window, shape, Some(Arc::new(registered))))
    }

    /// Ends a window from `register` on all members, and lets go of its tensor.
    ///
    /// If a member has another handle to the window, or a view of it, all get an error.
    fn unregister(&self, py: Python<'_>, window: Given) -> PyResult<()> {
        let (_, (window, registered)) = self.0.together((py, "to unregister", None), |_| {
            let expected = |_| wrong("the window", window, "one from this team's `register`");
            let window = window.cast::<Window>().map_err(expected)?;
            window.get().take_registered(py)
        })?;
        wait(py, || window.free()).map(|()| registered.release())
    }
}
