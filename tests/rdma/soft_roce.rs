//! The command on the kernel's Soft-RoCE. Run these under `tests/rigs/softroce-run`.

use symheap::World;

use crate::support::{assert_mentions, is_long_run};
use crate::{over_verbs, succeed, symheap};

/// The whole of `check` takes many minutes under emulation, so a short run has a `sample`.
fn check(qp_type: &str, sample: &str) {
    let only = if is_long_run() { String::new() } else { format!("--only {sample}") };
    succeed(&format!("check -n 2 --link verbs --qp-type {qp_type} {only}"));
}

#[test]
fn check_passes_with_auto() {
    check("auto", "barrier,all-reduce,matching,signal,mismatches");
}

#[test]
fn check_passes_with_standard() {
    check("standard", "barrier,grouped,ordering,matmul-all,rms-norm,dispatch");
}

#[test]
fn mlx5dv_is_an_error_on_all_ranks() {
    const PHRASES: [&str; 3] = ["SYMHEAP_QP_TYPE", "auto or standard", "rxe0 is no mlx5 NIC"];
    let (status, output) = symheap("check -n 2 --link verbs --qp-type mlx5dv");
    assert_ne!(status, Some(0));
    assert_mentions(&output, &PHRASES);
    over_verbs(2).run_unjoined(|| {
        let qp_type = [symheap::QpType::Auto, symheap::QpType::Mlx5dv][crate::own_rank()];
        let error = World::join(symheap::Config::new().qp_type(qp_type)).unwrap_err();
        assert_mentions(&error, &PHRASES);
    });
}

#[test]
fn doctor_shows_the_port_and_that_auto_has_fallen_back() {
    assert_mentions(
        &succeed("doctor"),
        &["rxe0:1 (RoCE v2 on IPv4, GID index 1, standard queue pairs)"],
    );
}
