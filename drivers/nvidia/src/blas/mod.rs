//! Matrix products by cuBLASLt.

pub(crate) mod sys;

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use symheap_core::Fault;
use symheap_gpu::{
    BlasApi, BlasStatuses, ColumnMajor, Columns, Failure, Library, Stream, WORKSPACE_BYTES,
    driver_version, output,
};

use self::sys::{BlasCalls, Proposal};

const TOOLKIT: &str = "/usr/local/cuda/lib64";

/// No kernel needs more. Promising no more keeps the bits the same wherever buffers lie.
const ENOUGH_ALIGNMENT: usize = 16;

/// Beyond this the plans are forgotten. The same problem gets the same algorithm again.
const MOST_PLANS: usize = 1024;

const STATUSES: BlasStatuses = BlasStatuses {
    out_of_memory: sys::CUBLAS_STATUS_ALLOC_FAILED,
    unsupported: &[sys::CUBLAS_STATUS_NOT_SUPPORTED, sys::CUBLAS_STATUS_ARCH_MISMATCH],
};

/// Called with the GPU's context bound.
pub(crate) fn load() -> Result<Box<dyn BlasApi>, Fault> {
    let action = "load cuBLASLt";
    let version = crate::load().and_then(|api| driver_version(&*api));
    let version = version.map_err(|error| Fault::new(action, error))?;
    // A driver runs no library from a later major release than its own.
    let names = ["libcublasLt.so.13", "libcublasLt.so.12", "libcublasLt.so"];
    let (names, package) =
        if version >= 13_000 { (&names[..], "") } else { (&names[1..], "-cu12") };
    let library = Library::open(names, &[Path::new(TOOLKIT)]);
    let calls = library.and_then(|library| BlasCalls::load(&library, &sys::CUBLASLT));
    let calls = Arc::new(calls.map_err(|cause| {
        let remedy = format!(
            "install the CUDA toolkit or `pip install nvidia-cublas{package}`, and put its lib \
             folder on LD_LIBRARY_PATH; the pull and staged algorithms need no BLAS"
        );
        Fault::new(action, format!("{cause}; {remedy}"))
    })?);
    // SAFETY: the output is valid, and `destroy` is the counterpart.
    let handle = unsafe { Object::create(&calls, |new| calls.create(new), BlasCalls::destroy) };
    let handle = handle.map_err(|failure| STATUSES.fault("start cuBLASLt", failure))?;
    Ok(Box::new(CublasLt { plans: Mutex::default(), handle }))
}

type Destroy = unsafe fn(&BlasCalls, usize) -> Result<(), Failure>;

/// A handle or a descriptor.
struct Object {
    calls: Arc<BlasCalls>,
    raw: usize,
    destroy: Destroy,
}

impl Object {
    /// # Safety
    /// `destroy` is for what `create` writes.
    unsafe fn create(
        calls: &Arc<BlasCalls>,
        create: impl FnOnce(*mut usize) -> Result<(), Failure>,
        destroy: Destroy,
    ) -> Result<Self, Failure> {
        Ok(Self { raw: output(create)?, calls: calls.clone(), destroy })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: it is ours, and products that are still to run have copied what they need.
        let _ = unsafe { (self.destroy)(&self.calls, self.raw) };
    }
}

/// All that decides the algorithm: a product with each address replaced by its alignment.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Problem {
    matrices: [Columns; 3],
    a_transposed: bool,
}

impl Problem {
    fn of(product: &ColumnMajor) -> Self {
        let matrices = [product.a, product.b, product.c].map(|matrix| Columns {
            address: 1 << (matrix.address | ENOUGH_ALIGNMENT).trailing_zeros(),
            ..matrix
        });
        Self { matrices, a_transposed: product.a_transposed }
    }
}

struct Plan {
    operation: Object,
    layouts: [Object; 3],
    proposal: Proposal,
}

struct CublasLt {
    plans: Mutex<HashMap<Problem, Arc<Plan>>>,
    handle: Object,
}

fn untyped<T>(value: &T) -> (*const c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

impl CublasLt {
    fn plan(&self, problem: Problem) -> Result<Arc<Plan>, Fault> {
        let plans = || self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = plans().get(&problem) {
            return Ok(plan.clone());
        }
        let action = "choose an algorithm of cuBLASLt";
        let plan = self.search(&problem).map_err(|failure| STATUSES.fault(action, failure))?;
        let cause = "it has none for these shapes and strides; use the pull or staged algorithm";
        let plan = Arc::new(plan.ok_or_else(|| Fault::new(action, cause))?);
        let mut plans = plans();
        if plans.len() == MOST_PLANS {
            plans.clear();
        }
        plans.insert(problem, plan.clone());
        Ok(plan)
    }

    fn search(&self, problem: &Problem) -> Result<Option<Plan>, Failure> {
        let (operation, preference) = (self.operation(problem)?, self.preference(problem)?);
        let [a, b, c] = problem.matrices.map(|matrix| self.layout(&matrix));
        let layouts = [a?, b?, c?];
        let [a, b, c] = layouts.each_ref().map(|layout| layout.raw);
        let (Object { calls, raw: handle, .. }, mut proposal) = (&self.handle, Proposal::default());
        // SAFETY: the descriptors are alive, and there is room for the one proposal.
        let found = output(|found| unsafe {
            calls.propose(
                *handle,
                operation.raw,
                a,
                b,
                c,
                c,
                preference.raw,
                1,
                &mut proposal,
                found,
            )
        })?;
        let is_usable = found > 0 && proposal.state == sys::CUBLAS_STATUS_SUCCESS;
        Ok(is_usable.then_some(Plan { operation, layouts, proposal }))
    }

    fn operation(&self, problem: &Problem) -> Result<Object, Failure> {
        let calls = &self.handle.calls;
        let transpose = if problem.a_transposed { sys::CUBLAS_OP_T } else { sys::CUBLAS_OP_N };
        let (value, bytes) = untyped(&transpose);
        // SAFETY: the pointers are valid, and the value has the attribute's type.
        unsafe {
            let create =
                |new| calls.operation_create(new, sys::CUBLAS_COMPUTE_32F, sys::CUDA_R_32F);
            let operation = Object::create(calls, create, BlasCalls::operation_destroy)?;
            calls.operation_set(operation.raw, sys::CUBLASLT_MATMUL_DESC_TRANSA, value, bytes)?;
            Ok(operation)
        }
    }

    fn layout(&self, matrix: &Columns) -> Result<Object, Failure> {
        let calls = &self.handle.calls;
        let code = matrix.type_code([sys::CUDA_R_32F, sys::CUDA_R_16F, sys::CUDA_R_16BF]);
        let (rows, columns) = (matrix.rows as u64, matrix.columns as u64);
        // SAFETY: the output is valid.
        unsafe {
            let create = |new| calls.layout_create(new, code, rows, columns, matrix.leading.into());
            Object::create(calls, create, BlasCalls::layout_destroy)
        }
    }

    fn preference(&self, problem: &Problem) -> Result<Object, Failure> {
        let calls = &self.handle.calls;
        let [a, b, c] = problem.matrices.map(|matrix| matrix.address as u32);
        let workspace = WORKSPACE_BYTES as u64;
        // The other ways to split along k round partial sums to the type of C.
        let reductions = sys::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        let attributes: [(c_int, _); 6] = [
            (sys::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, untyped(&workspace)),
            (sys::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, untyped(&reductions)),
            (sys::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, untyped(&a)),
            (sys::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, untyped(&b)),
            (sys::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, untyped(&c)),
            (sys::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, untyped(&c)),
        ];
        // SAFETY: the pointers are valid, and each value has its attribute's type.
        unsafe {
            let create = |new| calls.preference_create(new);
            let preference = Object::create(calls, create, BlasCalls::preference_destroy)?;
            for (attribute, (value, bytes)) in attributes {
                calls.preference_set(preference.raw, attribute, value, bytes)?;
            }
            Ok(preference)
        }
    }
}

impl BlasApi for CublasLt {
    unsafe fn multiply(
        &self,
        product: &ColumnMajor,
        stream: Stream,
        workspace: &mut dyn FnMut() -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        let Plan { operation, layouts, proposal } = &*self.plan(Problem::of(product))?;
        let (workspace, workspace_bytes) = match proposal.workspace_bytes {
            0 => (0, 0),
            _ => (workspace()?, WORKSPACE_BYTES),
        };
        let ColumnMajor { a, b, c, beta, .. } = product;
        let [a_layout, b_layout, c_layout] = layouts.each_ref().map(|layout| layout.raw);
        // SAFETY: the caller's promise, and the plan is for these layouts and alignments.
        let enqueued = unsafe {
            self.handle.calls.multiply(
                self.handle.raw,
                operation.raw,
                &1.0,
                a.address,
                a_layout,
                b.address,
                b_layout,
                beta,
                c.address,
                c_layout,
                c.address,
                c_layout,
                &proposal.algorithm,
                workspace,
                workspace_bytes,
                stream.0,
            )
        };
        enqueued.map_err(|failure| STATUSES.fault("multiply with cuBLASLt", failure))
    }
}
