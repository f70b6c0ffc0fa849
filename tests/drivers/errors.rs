//! Whatever is missing or fails gives an error with a remedy, and leaves nothing behind.

use std::cell::Cell;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use symheap_core::{Driver, Fault};
use symheap_gpu::{Gpu, Library, Vendor};

use crate::rig::*;
use crate::support::{Ranks, assert_mentions, board, own_rank, skip};

for_each_vendor!(
    a_missing_or_incomplete_library_says_what_to_install,
    a_missing_compiler_says_what_to_install,
    no_gpu_says_where_to_look,
    a_gpu_without_virtual_memory_is_named,
    a_full_gpu_says_how_full_and_stays_usable,
    failing_any_one_call_leaks_nothing,
);

/// The driver library's first name, and a word of the remedy for its absence.
fn driver_library(vendor: Vendor) -> (&'static str, &'static str) {
    match vendor {
        Vendor::Nvidia => ("libcuda.so.1", "install NVIDIA's driver"),
        Vendor::Amd => ("libamdhip64.so.7", "install ROCm"),
        Vendor::Musa => ("libmusa.so.1", "install the driver of MUSA"),
    }
}

fn stand_ins() -> PathBuf {
    env::var_os("DOUBLES_BUILD").expect("run this under tests/with-doubles").into()
}

/// A process whose library path holds one library only: `target`, under the driver's name.
fn with_only(vendor: Vendor, purpose: &str, target: PathBuf) -> Ranks {
    // A stand-in finds its other parts beside its own folder.
    let folder = stand_ins().join(format!("{vendor}-{purpose}"));
    fs::create_dir_all(&folder).unwrap();
    // An earlier run, or the parent of this process, may have made it.
    let _ = std::os::unix::fs::symlink(target, folder.join(driver_library(vendor).0));
    Ranks::new(1).env("LD_LIBRARY_PATH", folder.display())
}

/// Whether the machine has a vendor's real toolkit, which no library path hides.
fn is_installed(vendor: Vendor) -> bool {
    Path::new(match vendor {
        Vendor::Nvidia => "/usr/local/cuda",
        Vendor::Amd => "/opt/rocm",
        Vendor::Musa => "/usr/local/musa",
    })
    .exists()
}

fn a_missing_or_incomplete_library_says_what_to_install(vendor: Vendor) {
    let (name, remedy) = driver_library(vendor);
    let unrelated = Library::open(&["libm.so.6"], &[]).unwrap().file_of("cos").unwrap();
    with_only(vendor, "incomplete", unrelated).run_unjoined(|| {
        assert_mentions(&load(vendor).err().unwrap(), &[name, "too old: it lacks", remedy]);
    });
    if is_installed(vendor) || Path::new("/dev/nvidiactl").exists() {
        return skip("the real driver is installed");
    }
    with_only(vendor, "corrupt", env!("CARGO_MANIFEST_PATH").into()).run_unjoined(|| {
        assert_mentions(&load(vendor).err().unwrap(), &[name, "does not load", "ELF", remedy]);
    });
    Ranks::new(1).env("LD_LIBRARY_PATH", "").run_unjoined(|| {
        assert_mentions(&load(vendor).err().unwrap(), &[name, "was not found", remedy]);
    });
}

fn a_missing_compiler_says_what_to_install(vendor: Vendor) {
    if is_installed(vendor) {
        return skip("the real compiler is installed");
    }
    let stand_in = stand_ins().join(vendor.name()).join(driver_library(vendor).0);
    with_only(vendor, "no-compiler", stand_in).run_unjoined(|| {
        let fault = open(vendor, 0).module("test", SOURCE).err().unwrap();
        assert_mentions(&fault, &["rtc.so", "was not found", "install", "LD_LIBRARY_PATH"]);
    });
}

#[test]
fn an_old_driver_says_what_to_install() {
    for (vendor, version) in [(Vendor::Nvidia, 11_080), (Vendor::Amd, 50_731_921)] {
        Ranks::new(1).env("DOUBLES_VERSION", version).run_unjoined(|| {
            assert_mentions(&load(vendor).err().unwrap(), &["too old", driver_library(vendor).1]);
        });
    }
}

fn no_gpu_says_where_to_look(vendor: Vendor) {
    Ranks::new(1).env("DOUBLES_GPUS", 0).run_unjoined(|| {
        let error = load(vendor).err().unwrap();
        assert!(matches!(error, symheap_core::Error::Unavailable { .. }));
        assert_mentions(&error, &[vendor.name(), "no GPU", "_VISIBLE_DEVICES", "/dev/"]);
    });
}

fn a_gpu_without_virtual_memory_is_named(vendor: Vendor) {
    Ranks::new(1).env("DOUBLES_VMM", "none").run_unjoined(|| {
        let error = Gpu::open(load(vendor).unwrap(), &choice(1)).err().unwrap();
        assert_mentions(&error, &["GPU 1 (", "no virtual memory", "update the driver"]);
    });
}

fn a_full_gpu_says_how_full_and_stays_usable(vendor: Vendor) {
    Ranks::new(1).env("DOUBLES_MEMORY", "64M").run_unjoined(|| {
        let gpu = open(vendor, 1);
        let first = gpu.allocate_exportable(48 << 20).unwrap();
        let fault = gpu.allocate_exportable(32 << 20).err().unwrap();
        assert_mentions(&fault, &["on GPU 1", "of its 67108864 bytes are free", "free some"]);
        drop(first);
        gpu.allocate_exportable(32 << 20).unwrap();
        assert!(gpu.allocate_exportable(usize::MAX).is_err() && gpu.pinned(usize::MAX).is_err());
    });
}

/// Creates one of everything. Work is only captured, so that an early return leaves none running.
fn create_everything(vendor: Vendor) -> Result<(), Box<dyn Error>> {
    let gpu = Gpu::open(load(vendor)?, &choice(1))?;
    let granule = gpu.granularity();
    let heap = Reserved::new(&gpu, 4 * granule)?;
    // SAFETY: each part is mapped once.
    unsafe {
        let chunk = gpu.create(heap.part(0, granule))?;
        gpu.import(chunk.export()?, heap.part(granule, granule))?;
        gpu.clear(heap.part(0, 8))?;
    }
    let (pinned, stream, _event) = (gpu.pinned(1)?, gpu.stream()?, gpu.event()?);
    let host_heap = HostHeap::new(1);
    // SAFETY: it is part of a host heap.
    let _mapping = unsafe { gpu.map_host(host_heap.part(0, 1)) }?;
    gpu.dma_buf(heap.part(0, granule));
    let (add, stream) = (gpu.module("test", SOURCE)?.kernel("add")?, stream.handle());
    gpu.capture::<Fault>(stream, || launch(&gpu, &add, ONE_THREAD, (pinned.device(), 1), stream))?;
    Ok(())
}

/// The stand-ins report leaks when a process exits. Each rank fails a different call.
fn failing_any_one_call_leaks_nothing(vendor: Vendor) {
    const AT_ONCE: usize = 16;
    let has_passed_the_last_call = Cell::new(false);
    for first in (1..).step_by(AT_ONCE) {
        let calls: Vec<_> = (first..first + AT_ONCE).map(|call| call.to_string()).collect();
        let rank = || {
            let log = Log::start();
            let result = create_everything(vendor);
            let left_current = load(vendor).ok().and_then(|api| api.current_device().ok()?);
            assert_eq!(left_current, None);
            if own_rank() == AT_ONCE - 1 && log.count(&format!("{} failed", own_rank())) == 0 {
                result.unwrap();
                board::post("passed", "");
            }
        };
        Ranks::new(AT_ONCE).env("DOUBLES_FAIL", calls.join("/")).supervise(rank, |job| {
            assert_eq!(job.wait().unwrap(), [], "failing calls from {first} on");
            has_passed_the_last_call.set(board::has("passed"));
        });
        if has_passed_the_last_call.get() {
            return assert!(first > 50, "too few calls were failed");
        }
    }
}
