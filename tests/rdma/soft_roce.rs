//! The command on the kernel's Soft-RoCE. Run these under `tests/rigs/softroce-run`.

use symheap::World;

use crate::support::{assert_mentions, is_long_run};
use crate::{over_verbs, succeed, symheap};

#[test]
fn check_passes_with_auto() {
    succeed("check -n 2 --link verbs");
}

/// On this device `auto` comes to the same, and emulation is slow.
#[test]
fn check_passes_with_standard() {
    let sample = if is_long_run() { "-n 3" } else { "-n 2 --only barrier,put,ordering" };
    succeed(&format!("check {sample} --link verbs --qp-type standard"));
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
    assert_mentions(&succeed("doctor"), &["rxe0:1 (RoCE, GID index 1, standard queue pairs)"]);
}
