//! Times the kernels on one core: `cargo bench -p symheap-simd [-- short|sums|ops|copies]`.
//!
//! Throughput counts every byte read or written. Each figure is the best of many short runs.

use std::hint::black_box;
use std::time::{Duration, Instant};

use symheap_core::{DType, Op};
use symheap_simd::Form::Element;
use symheap_simd::{Isa, Reducer, Store, copy};

/// Nanoseconds for one call.
fn best_time(bytes: usize, mut call: impl FnMut()) -> f64 {
    let calls = ((1 << 20) / bytes).clamp(1, 1000);
    let (began, mut best, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 5 || began.elapsed() < Duration::from_millis(10) {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        best = best.min(start.elapsed());
        runs += 1;
    }
    best.as_nanos() as f64 / calls as f64
}

/// `count` buffers of `bytes`, each on a cache line, and the memory that holds them.
fn buffers(count: usize, bytes: usize) -> (Vec<*mut u8>, Vec<u8>) {
    // These bytes make a normal number in every float type.
    let mut memory = vec![0x3c; count * (bytes + 512)];
    let first = memory.as_mut_ptr().map_addr(|address| address.next_multiple_of(64));
    let stride = bytes.next_multiple_of(64) + 320;
    ((0..count).map(|index| first.wrapping_add(index * stride)).collect(), memory)
}

fn reduce_time(isa: Isa, dtype: DType, op: Op, ranks: usize, bytes: usize, store: Store) -> f64 {
    let (starts, _memory) = buffers(ranks + 1, bytes);
    let operands: Vec<_> = starts[1..].iter().map(|start| start.cast_const()).collect();
    let reducer = Reducer::new(isa, dtype, op, ranks).expect("the op supports the dtype");
    let (out, count) = (starts[0], bytes / dtype.size());
    // SAFETY: each buffer holds `bytes`.
    best_time(bytes, || unsafe {
        black_box(&reducer).reduce(&operands, Element, out, Element, black_box(count), store);
    })
}

fn throughput(isa: Isa, dtype: DType, op: Op, ranks: usize, bytes: usize, store: Store) -> f64 {
    ((ranks + 1) * bytes) as f64 / reduce_time(isa, dtype, op, ranks, bytes, store)
}

fn short(isa: Isa) {
    for dtype in [DType::F32, DType::Bf16, DType::I32] {
        let times = [8, 64, 256, 1024]
            .map(|bytes| reduce_time(isa, dtype, Op::Sum, 2, bytes, Store::Cached));
        println!("  {dtype:4} sum of 2, ns at 8, 64, 256 and 1K bytes {times:6.1?}");
    }
}

fn sums(isa: Isa) {
    println!("  GB/s by the bytes of all buffers together: 24K, 512K, 8M, 192M, 192M streaming");
    let cached = [24 << 10, 512 << 10, 8 << 20, 192 << 20].map(|total| (total, Store::Cached));
    for ranks in [2, 3, 4, 8, 16] {
        for dtype in [DType::F32, DType::Bf16, DType::F16] {
            print!("  {dtype:4} sum of {ranks:2}");
            for (total, store) in cached.into_iter().chain([(192 << 20, Store::Streaming)]) {
                let bytes = total / (ranks + 1) / 128 * 128;
                print!(" {:5.0}", throughput(isa, dtype, Op::Sum, ranks, bytes, store));
            }
            println!();
        }
    }
}

fn ops(isa: Isa) {
    for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_fp8()) {
        print!("  {dtype:4} GB/s, 4 x 64K:");
        for &op in Op::ALL.iter().filter(|op| op.supports(dtype)) {
            print!("  {op} {:3.0}", throughput(isa, dtype, op, 4, 64 << 10, Store::Cached));
        }
        println!();
    }
}

fn copies(isa: Isa) {
    let bytes = 96 << 20;
    let (starts, _memory) = buffers(2, bytes);
    for store in [Store::Cached, Store::Streaming] {
        // SAFETY: each buffer holds `bytes`.
        let time = best_time(bytes, || unsafe { copy(isa, starts[0], starts[1], bytes, store) });
        println!("  {store:?} copy of 96M: {:.0} GB/s", 2.0 * bytes as f64 / time);
    }
    for skew in [0, 16] {
        let (bytes, from) = (128 << 10, starts[0]);
        let to = from.wrapping_add(bytes + skew);
        // SAFETY: both lie in the first buffer, one after the other.
        let times = unsafe {
            let ours = best_time(bytes, || copy(isa, from, to, bytes, Store::Cached));
            [ours, best_time(bytes, || black_box(to).copy_from_nonoverlapping(from, bytes))]
        };
        let [ours, memcpy] = times.map(|time| 2.0 * bytes as f64 / time);
        println!(
            "  copy of 128K, {skew} bytes further into a page: {ours:.0} GB/s; memcpy {memcpy:.0}"
        );
    }
}

fn main() {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let parts = [("short", short as fn(Isa)), ("sums", sums), ("ops", ops), ("copies", copies)];
    for (name, part) in parts {
        if wanted.as_deref().is_none_or(|wanted| wanted == name) {
            for isa in Isa::available() {
                println!("{name}, {}", isa.simd());
                part(isa);
            }
        }
    }
}
