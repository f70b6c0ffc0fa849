//! The library passes.

use symheap::{Config, Simd, World};
use symheap_cli::check;

use crate::run_suite;
use crate::support::{Ranks, is_long_run, join_with_link};

fn assert_passes(world: World) {
    let outcomes = run_suite(&world);
    let failed: Vec<_> = outcomes.iter().filter(|outcome| outcome.failures > 0).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

/// A short run takes only the checks with one of `words` in their names.
fn assert_sample_passes(world: World, words: &[&str]) {
    let is_sampled = |name: &&str| is_long_run() || words.iter().any(|word| name.contains(word));
    let wanted = Vec::from_iter(check::names().filter(is_sampled));
    let outcomes = check::run_some(&world, &wanted, &mut |_| {}).unwrap();
    assert!(
        outcomes.len() >= words.len() && outcomes.iter().all(|it| it.failures == 0),
        "{outcomes:#?}"
    );
}

#[test]
fn a_world_of_one_passes() {
    Ranks::new(1).run(assert_passes);
}

#[test]
fn three_ranks_pass_when_one_cannot_be_mapped() {
    Ranks::new(3).run_unjoined(|| {
        let world = join_with_link(&[1]);
        assert_eq!(world.link(), "test");
        assert_passes(world);
    });
}

#[test]
fn two_ranks_pass_with_only_a_link_between_them() {
    Ranks::new(2).run_unjoined(|| {
        let world = join_with_link(&[0, 1]);
        assert_eq!(world.link(), "test");
        assert_passes(world);
    });
}

#[test]
fn every_simd_path_of_this_machine_passes() {
    for &simd in Simd::ALL.iter().filter(|simd| simd.is_available()) {
        Ranks::new(3).env("SYMHEAP_SIMD", simd).run(|world| {
            assert_eq!(world.simd(), simd);
            assert_sample_passes(world, &["all-reduce", "dtypes", "special", "matmul", "fused"]);
        });
    }
}

#[test]
fn a_team_too_large_for_all_pairs_passes() {
    let sample = ["barrier", "broadcast", "all-reduce", "all-gather", "splits", "dispatch"];
    Ranks::new(9).run(|world| assert_sample_passes(world, &sample));
}

#[test]
fn ranks_that_are_threads_pass() {
    Ranks::new(1).run_unjoined(|| {
        let main = |world| {
            assert_passes(world);
            Ok(())
        };
        World::threads(4, Config::new(), main).unwrap();
    });
}

#[test]
fn matmuls_on_several_threads_pass() {
    Ranks::new(2).env("SYMHEAP_THREADS", 3).run(|world| {
        assert_eq!(world.matmul_threads(), 3);
        assert_sample_passes(world, &["matmul", "fused"]);
    });
}
