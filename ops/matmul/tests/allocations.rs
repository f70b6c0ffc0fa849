//! What an engine allocates. The count covers the process, so this file holds one test.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use symheap_core::{DType, Fault};
use symheap_matmul::{Engine, Matrix, Mode, Strip};
use symheap_simd::Isa;

const WORKSPACE: usize = 2 << 20;

static WORKSPACES: AtomicUsize = AtomicUsize::new(0);
static REFUSE_WORKSPACES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ALLOCATIONS: AtomicUsize = const { AtomicUsize::new(0) };
}

struct Counting;

// SAFETY: it fails, or leaves the work to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.with(|count| count.fetch_add(1, Relaxed));
        if layout.size() >= WORKSPACE {
            if REFUSE_WORKSPACES.load(Relaxed) {
                return ptr::null_mut();
            }
            WORKSPACES.fetch_add(1, Relaxed);
        }
        // SAFETY: the terms are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        // SAFETY: `System` allocated it.
        unsafe { System.dealloc(data, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often this thread allocates during `work`.
fn allocations(work: impl FnOnce()) -> usize {
    ALLOCATIONS.with(|count| count.store(0, Relaxed));
    work();
    ALLOCATIONS.with(|count| count.load(Relaxed))
}

/// Squares the `side` by `side` matrix at the start of `a`.
fn square(engine: &mut Engine, a: &[f32], c: &mut [f32], side: usize) -> Result<(), Fault> {
    let (data, c) = (a[..side * side].as_ptr().cast(), c[..side * side].as_mut_ptr());
    let a = Matrix::strided(data, DType::F32, [side, side], [side, 1]);
    // SAFETY: both slices hold the matrix.
    unsafe { engine.multiply(&[Strip { a, c, c_stride: side }], a, Mode::Overwrite) }
}

#[test]
fn an_engine_allocates_one_workspace_a_thread_and_survives_a_refusal() {
    let (isa, a, mut c) = (Isa::best(), vec![1.0; 256 * 256], vec![0.0; 256 * 256]);
    assert_eq!(allocations(|| drop(Engine::new(isa, 3))), 0);

    let mut engine = Engine::new(isa, 1);
    REFUSE_WORKSPACES.store(true, Relaxed);
    assert_eq!(square(&mut engine, &a, &mut c, 5).unwrap_err().cause, "out of memory");
    assert_eq!(c[0], 0.0);
    REFUSE_WORKSPACES.store(false, Relaxed);
    square(&mut engine, &a, &mut c, 5).unwrap();
    assert_eq!(c[0], 5.0);
    for side in [5, 100, 256] {
        assert_eq!(allocations(|| square(&mut engine, &a, &mut c, side).unwrap()), 0);
    }
    assert_eq!(WORKSPACES.swap(0, Relaxed), 1);

    let mut engine = Engine::new(isa, 2);
    square(&mut engine, &a, &mut c, 256).unwrap();
    let repeats = || (0..20).for_each(|_| square(&mut engine, &a, &mut c, 256).unwrap());
    assert!(allocations(repeats) <= 1, "only rayon's job queue may allocate");
    assert_eq!(WORKSPACES.load(Relaxed), 2);
}
