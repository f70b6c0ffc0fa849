//! Loading and launching kernels.

use std::collections::HashMap;
use std::ffi::{CString, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use symheap_core::Fault;
use twox_hash::XxHash3_128;

use crate::cache::Entry;
use crate::context::Owned;
use crate::sys::Calls;
use crate::{Gpu, Stream, lock, output};

/// A device's modules, by the hash of their source. They stay until the device is closed, since
/// unloading one waits for every kernel. Each has its own lock: loading one holds up no other.
#[derive(Default)]
pub(crate) struct Modules(Mutex<HashMap<u128, Arc<Slot>>>);

type Slot = Mutex<Option<Arc<Loaded>>>;

struct Loaded {
    owned: Owned,
    functions: Mutex<HashMap<String, usize>>,
    /// HIP reads the image after the call that loads it has returned.
    _image: Vec<u8>,
}

/// Compiled and loaded kernels.
pub struct Module {
    loaded: Arc<Loaded>,
    gpu: Arc<Gpu>,
}

/// A kernel that is ready to be launched.
#[derive(Clone)]
pub struct Kernel {
    function: usize,
    name: Arc<str>,
    _module: Arc<Module>,
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The blocks.
    pub blocks: usize,
    /// The threads of each block.
    pub threads: usize,
    /// The dynamic shared memory of each block.
    pub shared_bytes: usize,
}

impl Module {
    /// Finds an `extern "C"` kernel, and lets it use all the shared memory that a block can have.
    pub fn kernel(self: &Arc<Self>, name: &str) -> Result<Kernel, Fault> {
        let known = lock(&self.loaded.functions).get(name).copied();
        let function = known.map_or_else(|| self.find(name), Ok)?;
        Ok(Kernel { function, name: name.into(), _module: self.clone() })
    }

    fn find(&self, name: &str) -> Result<usize, Fault> {
        let (gpu, action) = (&self.gpu, format!("find the kernel {name}"));
        let symbol = CString::new(name).map_err(|error| Fault::new(&action, error))?;
        let module = self.loaded.owned.handle;
        // SAFETY: the module is loaded, and the pointers are valid.
        let function = gpu.context().call(action, |calls| unsafe {
            let function = output(|found| calls.module_function(found, module, symbol.as_ptr()))?;
            gpu.api().allow_shared(function, gpu.device().shared_bytes)?;
            Ok(function)
        })?;
        lock(&self.loaded.functions).insert(name.to_owned(), function);
        Ok(function)
    }
}

impl Gpu {
    /// Compiles a text that includes nothing, or takes it from the disk cache, and loads it, once
    /// for each process and device. `name` appears in messages.
    pub fn module(self: &Arc<Self>, name: &str, source: &str) -> Result<Arc<Module>, Fault> {
        let hash = XxHash3_128::oneshot(source.as_bytes());
        let slot = lock(&self.shared.modules.0).entry(hash).or_default().clone();
        let mut slot = lock(&slot);
        let loaded = match &*slot {
            Some(loaded) => loaded.clone(),
            None => slot.insert(Arc::new(self.load(name, source)?)).clone(),
        };
        Ok(Arc::new(Module { loaded, gpu: self.clone() }))
    }

    fn load(&self, name: &str, source: &str) -> Result<Loaded, Fault> {
        let compiler = self.api().compiler(&self.device().architecture)?;
        let compile = || compiler.compile(name, source);
        let image = match &self.cache {
            Some(folder) => Entry::new(folder, name, &compiler.recipe(source)).get(compile)?,
            None => compile()?,
        };
        let context = self.context();
        // SAFETY: the image is the compiler's whole output, and outlives the module.
        let owned = context.call(format_args!("load the kernels of {name}"), |calls| unsafe {
            let load = |module| calls.module_load(module, image.as_ptr().cast());
            let owned = Owned::create(context, load, Calls::module_unload)?;
            // Loading on first use would wait for running kernels, which may wait for that use.
            self.api().load_kernels(owned.handle)?;
            Ok(owned)
        })?;
        Ok(Loaded { owned, functions: Mutex::default(), _image: image })
    }

    /// How many blocks of `kernel` the whole device can run at once.
    pub fn resident_blocks(
        &self,
        kernel: &Kernel,
        threads: usize,
        shared_bytes: usize,
    ) -> Result<usize, Fault> {
        let threads = c_int::try_from(threads).unwrap_or(c_int::MAX);
        // SAFETY: the kernel is loaded, and the output is valid.
        let each = self.context().call(format_args!("size {}", kernel.name), |calls| unsafe {
            output(|blocks| calls.occupancy(blocks, kernel.function, threads, shared_bytes))
        })?;
        Ok(usize::try_from(each).unwrap_or(0) * self.device().multiprocessors)
    }

    /// Puts a kernel on `stream`. The arguments are copied before this returns.
    ///
    /// # Safety
    /// `arguments` points to one value of the right type for each parameter, the kernel is of this
    /// GPU, and the memory that it uses stays valid until it has run.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: &[*const c_void],
        stream: Stream,
    ) -> Result<(), Fault> {
        let Grid { blocks, threads, shared_bytes } = grid;
        let action = format_args!(
            "launch {} with {blocks} blocks of {threads} threads and {shared_bytes} shared bytes",
            kernel.name
        );
        // Drivers refuse the largest value, so nothing is cut short.
        let [blocks, threads, shared] =
            [blocks, threads, shared_bytes].map(|n| c_uint::try_from(n).unwrap_or(c_uint::MAX));
        let (function, list) = (kernel.function, arguments.as_ptr().cast_mut().cast());
        // SAFETY: the caller's promise. The driver only reads the list.
        self.context().enqueue(action, |calls| unsafe {
            calls.launch(function, blocks, 1, 1, threads, 1, 1, shared, stream.0, list, null_mut())
        })
    }
}
