//! The put-and-signal ring.

use crate::programs::{kernel_ring, launch, ring, run};

#[test]
fn a_world_of_one_gets_its_own_message() {
    run(&mut ring()).assert_ended(0, "rank 0 got [1, 2, 3] from rank 0");
}

#[test]
fn each_of_four_ranks_gets_the_message_of_the_one_before() {
    let outcome = launch(4, ring);
    outcome.assert_ended(0, "rank 0 got [31, 32, 33] from rank 3");
    outcome.assert_ended(0, "rank 1 got [1, 2, 3] from rank 0");
    outcome.assert_ended(0, "rank 2 got [11, 12, 13] from rank 1");
    outcome.assert_ended(0, "rank 3 got [21, 22, 23] from rank 2");
}

#[test]
fn the_kernel_ring_says_that_it_needs_gpus() {
    let on_host = || {
        let mut command = kernel_ring();
        command.env("SYMHEAP_DRIVER", "host");
        command
    };
    launch(2, on_host).assert_ended(1, "this example needs GPUs");
}
