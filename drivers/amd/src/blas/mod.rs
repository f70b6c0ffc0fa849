//! Matrix products by rocBLAS, whose `gemm_ex` is the same in ROCm 6 and 7. hipBLAS's is not.

pub(crate) mod sys;

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use symheap_core::Fault;
use symheap_gpu::{
    BlasApi, BlasStatuses, ColumnMajor, Failure, Library, Stream, WORKSPACE_BYTES, driver_version,
    output,
};

use self::sys::BlasCalls;

const STATUSES: BlasStatuses = BlasStatuses {
    out_of_memory: sys::MEMORY_ERROR,
    unsupported: &[sys::NOT_IMPLEMENTED, sys::WRONG_ARCHITECTURE],
};

struct Rocblas {
    calls: BlasCalls,
    /// One for all streams, because giving up a new handle's memory waits for the whole device.
    handle: Mutex<usize>,
}

/// Called with the GPU's context bound.
pub(crate) fn load() -> Result<Box<dyn BlasApi>, Fault> {
    let library = Library::open(names(), &[Path::new(crate::ROCM)]);
    let calls = library.and_then(|library| BlasCalls::load(&library, &sys::ROCBLAS));
    let calls = calls.map_err(|cause| {
        let remedy = "install ROCm's rocBLAS, and put its lib folder on LD_LIBRARY_PATH; the pull \
                      and staged algorithms need no BLAS";
        Fault::new("load rocBLAS", format!("{cause}; {remedy}"))
    })?;
    let rocblas = Rocblas::start(calls).map_err(|failure| STATUSES.fault("start rocBLAS", failure));
    Ok(Box::new(rocblas?))
}

/// The rocBLAS of another major release would bring a second runtime, which knows none of our
/// streams.
fn names() -> &'static [&'static str] {
    let version = crate::load().and_then(|api| driver_version(&*api));
    match version.ok().map(|version| version / 10_000_000) {
        Some(6) => &["librocblas.so.4", "librocblas.so"],
        _ => &["librocblas.so.5", "librocblas.so"],
    }
}

impl Rocblas {
    fn start(calls: BlasCalls) -> Result<Self, Failure> {
        // SAFETY: the output is valid, and the handle is destroyed once, on drop.
        unsafe {
            let handle = output(|handle| calls.create(handle))?;
            let rocblas = Self { calls, handle: Mutex::new(handle) };
            rocblas.calls.set_atomics(handle, sys::NO_ATOMICS)?;
            // Frees the handle's own memory now, and not in the first product.
            rocblas.calls.set_workspace(handle, 0, 0)?;
            Ok(rocblas)
        }
    }

    /// # Safety
    /// As for `multiply`, and `workspace` is this stream's.
    unsafe fn enqueue(
        &self,
        product: &ColumnMajor,
        stream: Stream,
        workspace: usize,
    ) -> Result<(), Failure> {
        let ColumnMajor { a, a_transposed, b, c, beta } = product;
        let [a_type, b_type, c_type] =
            [a, b, c].map(|x| x.type_code([sys::F32, sys::F16, sys::BF16]));
        let (calls, handle) = (&self.calls, self.handle.lock());
        let handle = handle.unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise, and no other thread has the handle.
        unsafe {
            calls.set_workspace(*handle, workspace, WORKSPACE_BYTES)?;
            calls.set_stream(*handle, stream.0)?;
            let enqueued = calls.multiply(
                *handle,
                if *a_transposed { sys::TRANSPOSED } else { sys::AS_STORED },
                sys::AS_STORED,
                c.rows,
                c.columns,
                b.rows,
                &1.0,
                a.address,
                a_type,
                a.leading,
                b.address,
                b_type,
                b.leading,
                beta,
                c.address,
                c_type,
                c.leading,
                c.address,
                c_type,
                c.leading,
                sys::F32,
                sys::STANDARD_ALGORITHM,
                0,
                sys::NO_FLAGS,
            );
            // On leaving a stream rocBLAS asks about it, and by the next product it may be gone.
            calls.set_stream(*handle, 0).and(enqueued)
        }
    }
}

impl BlasApi for Rocblas {
    unsafe fn multiply(
        &self,
        product: &ColumnMajor,
        stream: Stream,
        workspace: &mut dyn FnMut() -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        match unsafe { self.enqueue(product, stream, workspace()?) } {
            Err(failure) if !failure.is(sys::DONE_SLOWLY) => {
                Err(STATUSES.fault("multiply with rocBLAS", failure))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Rocblas {
    fn drop(&mut self) {
        let handle = *self.handle.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the handle is ours.
        let _ = unsafe { self.calls.destroy(handle) };
    }
}
