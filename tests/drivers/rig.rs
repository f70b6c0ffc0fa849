//! What these tests share. The stand-ins read their settings once, so each test is a process.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use symheap_core::{Chunk, Driver, Fault, Handle, Span};
use symheap_gpu::{Api, Choice, Gpu, Grid, Kernel, Stream, Vendor};
use symheap_host::HostDriver;

use crate::support::{Ranks, board};

pub const SOURCE: &str = r#"
extern "C" __global__ void add(unsigned char* bytes, unsigned amount) {
    bytes[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}

extern "C" __global__ void through_shared(unsigned char* bytes, unsigned last) {
    extern __shared__ unsigned char shared[];
    shared[last] = 42;
    bytes[0] = shared[last];
}

extern "C" __global__ void wait_for(unsigned char* flag, unsigned value) {
    while (*static_cast<volatile unsigned char*>(flag) != value) clock64();
}
"#;

pub const ONE_THREAD: Grid = Grid { blocks: 1, threads: 1, shared_bytes: 0 };

pub fn load(vendor: Vendor) -> symheap_core::Result<Arc<dyn Api>> {
    match vendor {
        Vendor::Nvidia => symheap_nvidia::load(),
        Vendor::Amd => symheap_amd::load(),
        Vendor::Musa => symheap_musa::load(),
    }
}

/// A GPU, with the kernel cache that the stand-ins keep between runs.
pub fn choice(ordinal: usize) -> Choice {
    let cache = std::env::var_os("SYMHEAP_CACHE").expect("run this under tests/with-doubles");
    Choice { configured: Some(ordinal), local_rank: None, cache: Some(cache.into()) }
}

pub fn open(vendor: Vendor, ordinal: usize) -> Arc<Gpu> {
    Gpu::open(load(vendor).unwrap(), &choice(ordinal)).unwrap()
}

pub fn in_a_process(test: impl FnOnce()) {
    Ranks::new(1).run_unjoined(test);
}

/// Runs a test on a GPU other than the first, which drivers would pick by themselves.
pub fn on_a_gpu(vendor: Vendor, test: impl FnOnce(Arc<Gpu>)) {
    in_a_process(|| test(open(vendor, 1)));
}

/// The vendor calls of all ranks of this job.
pub struct Log(PathBuf);

impl Log {
    /// Must precede the first call.
    pub fn start() -> Self {
        let path = board::directory().join("calls");
        // SAFETY: the only other thread is the harness's, which waits for this one.
        unsafe { std::env::set_var("DOUBLES_LOG", &path) };
        Self(path)
    }

    /// How many lines contain `text`.
    pub fn count(&self, text: &str) -> usize {
        let log = std::fs::read_to_string(&self.0).unwrap_or_default();
        log.lines().filter(|line| line.contains(text)).count()
    }
}

/// Addresses that are released when dropped.
pub struct Reserved {
    gpu: Arc<Gpu>,
    pub span: Span,
}

impl Reserved {
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self, Fault> {
        Ok(Self { gpu: gpu.clone(), span: gpu.reserve(bytes)? })
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Span {
        assert!(offset + bytes <= self.span.bytes);
        Span { address: self.span.address + offset, bytes }
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        // SAFETY: tests wait for their work before they drop its memory. A failure shows as a leak.
        let _ = unsafe { self.gpu.release(self.span) };
    }
}

/// Host memory in chunks of [`HostHeap::CHUNK`] bytes, which lie in their file in reverse order.
pub struct HostHeap {
    driver: HostDriver,
    span: Span,
    pub chunks: Vec<Box<dyn Chunk>>,
}

impl HostHeap {
    pub const CHUNK: usize = 2 << 20;

    pub fn new(count: usize) -> Self {
        let mut heap = Self::reserve(count);
        for index in (0..count).rev() {
            // SAFETY: each part is mapped once.
            let chunk = unsafe { heap.driver.create(heap.part(index * Self::CHUNK, Self::CHUNK)) };
            heap.chunks.push(chunk.unwrap());
        }
        heap
    }

    /// One chunk of another process's.
    pub fn import(handle: Handle) -> Self {
        let heap = Self::reserve(1);
        // SAFETY: the reservation is new.
        unsafe { heap.driver.import(handle, heap.span) }.unwrap();
        heap
    }

    fn reserve(count: usize) -> Self {
        let driver = HostDriver::new().unwrap();
        Self { span: driver.reserve(count * Self::CHUNK).unwrap(), driver, chunks: Vec::new() }
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Span {
        Span { address: self.span.address + offset, bytes }
    }

    pub fn byte(&self, offset: usize) -> &AtomicU8 {
        assert!(offset < self.span.bytes);
        // SAFETY: it stays mapped for as long as the test's process runs.
        unsafe { AtomicU8::from_ptr((self.span.address + offset) as *mut u8) }
    }
}

pub fn write(gpu: &Gpu, address: usize, bytes: &[u8]) {
    // SAFETY: the stand-ins refuse a range that is not mapped.
    unsafe { gpu.copy(bytes.as_ptr() as usize, address, bytes.len()) }.unwrap();
}

pub fn read(gpu: &Gpu, address: usize, count: usize) -> Vec<u8> {
    let mut bytes = vec![0xee; count];
    // SAFETY: the stand-ins refuse a range that is not mapped.
    unsafe { gpu.copy(address, bytes.as_mut_ptr() as usize, count) }.unwrap();
    bytes
}

pub fn kernel(gpu: &Arc<Gpu>, name: &str) -> Kernel {
    gpu.module("test", SOURCE).unwrap().kernel(name).unwrap()
}

/// Launches one of the kernels of [`SOURCE`].
pub fn launch(
    gpu: &Gpu,
    kernel: &Kernel,
    grid: Grid,
    (address, number): (usize, u32),
    stream: Stream,
) -> Result<(), Fault> {
    let arguments: [*const c_void; 2] = [(&raw const address).cast(), (&raw const number).cast()];
    // SAFETY: they all take these parameters, and the stand-ins check every access.
    unsafe { gpu.launch(kernel, grid, &arguments, stream) }
}
