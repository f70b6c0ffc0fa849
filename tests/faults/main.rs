//! Ranks on one host, as real processes.

#[path = "../support/mod.rs"]
mod support;

#[test]
fn smoke() {
    for size in [1, 3] {
        support::Ranks::new(size).run_unjoined(|| {
            let world = support::join_with_link(&[1]);
            let mut data = vec![1.0_f32; 1 << 20];
            world.all_reduce_in_place(&mut data, symheap::Op::Sum).unwrap();
            assert!(data.iter().all(|&x| x == size as f32));
        });
    }
}
