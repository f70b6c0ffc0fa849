//! What only a stand-in can pose. Run these under `tests/with-doubles nvidia,mlx5`.

mod choice;
mod device_memory;
mod experts;
mod limits;

use crate::succeed;
use crate::support::nic_calls::calls;
use crate::support::{assert_mentions, is_long_run};

#[test]
fn check_passes_with_mlx5dv() {
    let ranks = if is_long_run() { 4 } else { 2 };
    succeed(&format!("check -n {ranks} --driver host --link verbs --qp-type mlx5dv"));
}

#[test]
fn bench_names_the_link_that_it_used() {
    let row = succeed("bench put -n 2 --driver host --link verbs --sizes 4K --iters 1 --json");
    assert_mentions(&row, &[r#""link":"verbs""#]);
}
