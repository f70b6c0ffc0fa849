//! Compiling, caching and launching kernels.

use std::fs;
use std::path::Path;

use symheap_core::Driver;
use symheap_gpu::{Choice, Gpu, Grid, Vendor};

use crate::rig::*;
use crate::support::{Ranks, assert_mentions, board, own_rank};

for_each_vendor!(
    a_launch_gets_its_grid_and_all_the_shared_memory,
    ranks_that_start_together_compile_once_and_repair_the_cache,
    an_unwritable_cache_is_harmless_and_a_module_is_loaded_once,
    errors_quote_the_compiler_and_name_the_kernel,
);

fn with_cache(vendor: Vendor, cache: &Path) -> std::sync::Arc<Gpu> {
    let choice = Choice { cache: Some(cache.to_owned()), ..choice(own_rank()) };
    Gpu::open(load(vendor).unwrap(), &choice).unwrap()
}

fn a_launch_gets_its_grid_and_all_the_shared_memory(vendor: Vendor) {
    let ranks = Ranks::new(1).env("DOUBLES_MULTIPROCESSORS", 5).env("DOUBLES_RESIDENT", 3);
    ranks.run_unjoined(|| {
        let gpu = open(vendor, 1);
        let (memory, stream) = (gpu.allocate_exportable(16).unwrap(), gpu.stream().unwrap());
        let (address, stream) = (memory.span().address, stream.handle());
        let (add, through_shared) = (kernel(&gpu, "add"), kernel(&gpu, "through_shared"));
        // SAFETY: the memory is ours.
        unsafe { gpu.clear(memory.span()) }.unwrap();
        let grid = Grid { blocks: 2, threads: 3, shared_bytes: 0 };
        launch(&gpu, &add, grid, (address, 7), stream).unwrap();
        let shared_bytes = gpu.device().shared_bytes;
        let (grid, last) = (Grid { shared_bytes, ..ONE_THREAD }, shared_bytes as u32 - 1);
        launch(&gpu, &through_shared, grid, (address, last), stream).unwrap();
        gpu.synchronize(stream).unwrap();
        assert_eq!(read(&gpu, address, 7), [42, 7, 7, 7, 7, 7, 0]);
        assert_eq!(gpu.resident_blocks(&add, 64, 0), Ok(15));
        assert_eq!(gpu.resident_blocks(&through_shared, 64, shared_bytes), Ok(5));
    });
}

fn ranks_that_start_together_compile_once_and_repair_the_cache(vendor: Vendor) {
    let other = match vendor {
        Vendor::Nvidia => "sm_80",
        Vendor::Amd => "gfx90a",
        Vendor::Musa => "mp_22",
    };
    Ranks::new(4).env("DOUBLES_ARCH", format!("{other}@3")).run_unjoined(|| {
        let (log, cache) = (Log::start(), board::directory().join("cache"));
        let round = |name: &str, compiled_so_far| {
            board::meet(&format!("start-{name}"), 0..4);
            kernel(&with_cache(vendor, &cache), "add");
            board::meet(&format!("end-{name}"), 0..4);
            assert_eq!(log.count("CompileProgram"), compiled_so_far, "{name}");
        };
        round("cold", 2);
        round("warm", 2);
        for entry in fs::read_dir(&cache).unwrap().filter(|_| own_rank() == 0) {
            let file = fs::File::options().write(true).open(entry.unwrap().path()).unwrap();
            file.set_len(file.metadata().unwrap().len() / 2).unwrap();
        }
        round("damaged", 4);
    });
}

fn an_unwritable_cache_is_harmless_and_a_module_is_loaded_once(vendor: Vendor) {
    in_a_process(|| {
        let log = Log::start();
        let gpus = [(); 3].map(|()| with_cache(vendor, Path::new("/dev/null/cache")));
        std::thread::scope(|scope| {
            for gpu in &gpus {
                scope.spawn(|| kernel(gpu, "add"));
            }
        });
        assert_eq!([log.count("CompileProgram"), log.count("ModuleLoad")], [1, 1]);
    });
}

fn errors_quote_the_compiler_and_name_the_kernel(vendor: Vendor) {
    on_a_gpu(vendor, |gpu| {
        let broken = gpu.module("broken", "int x = undeclared_name;").err().unwrap();
        assert_mentions(&broken, &["compile broken", "undeclared_name"]);
        assert_mentions(&gpu.module("zero", "\0").err().unwrap(), &["compile zero"]);
        let absent = gpu.module("test", SOURCE).unwrap().kernel("absent").err().unwrap();
        assert_mentions(&absent, &["the kernel absent"]);
    });
}
