//! What each kernel's machine code must have, and must not.

use crate::features::Feature::{self, *};

const SIGNALS: &[Feature] = &[SystemRelease, SystemStore, SystemLoad, SystemAcquire];
const WIDE: &[Feature] = &[WideLoad, WideStore];

#[derive(Default)]
pub struct Rule {
    pub required: Vec<Feature>,
    pub forbidden: Vec<Feature>,
}

fn requiring(features: &[&[Feature]]) -> Rule {
    Rule { required: features.concat(), forbidden: Vec::new() }
}

/// `None` for a kernel that nobody has said anything about.
pub fn rule(program: &str, kernel: &str) -> Option<Rule> {
    let has_type = |dtype| program.split('-').any(|part| part == dtype);
    let kernel = kernel.split("_by_").next()?.trim_end_matches("_32").trim_end_matches("_64");
    Some(match kernel {
        _ if program == "example" => requiring(&[SIGNALS]),
        "symheap_plan" | "symheap_uneven_plan" | "symheap_messages" | "symheap_far_transfer" => {
            requiring(&[SIGNALS, WIDE])
        }
        "symheap_all_gather_matmul"
        | "symheap_matmul_reduce_scatter"
        | "symheap_matmul_all_reduce"
        | "symheap_matmul_all_gather" => match program {
            _ if has_type("fp8") => requiring(&[SIGNALS, WIDE, &[Tensor]]),
            _ if has_type("f16") => requiring(&[SIGNALS, WIDE, &[TensorF16]]),
            _ if has_type("bf16") => requiring(&[SIGNALS, WIDE, &[TensorBf16]]),
            _ => Rule { forbidden: vec![Tensor], ..requiring(&[SIGNALS, WIDE]) },
        },
        "symheap_dispatch_send"
        | "symheap_dispatch_receive"
        | "symheap_combine_send"
        | "symheap_combine_receive" => requiring(&[SIGNALS, WIDE]),
        "symheap_nic_transfer" | "symheap_norm" => requiring(&[SIGNALS, WIDE]),
        "symheap_nic_atomic" | "symheap_nic_trial" => requiring(&[SIGNALS]),
        "symheap_meet" => requiring(&[SIGNALS]),
        "symheap_copy_matrix" => requiring(&[WIDE]),
        "symheap_pack_weights" => requiring(&[&[Write]]),
        "symheap_share_outputs" => requiring(&[WIDE, &[SystemRelease]]),
        "symheap_carry_shards" | "symheap_send_partials" | "symheap_deliver_outputs" => {
            requiring(&[SIGNALS, WIDE])
        }
        "symheap_sum_partials" => requiring(&[&[WideLoad, SystemLoad, SystemAcquire]]),
        "symheap_transfer" | "header_put_signal" => {
            requiring(&[WIDE, &[SystemRelease, SystemStore]])
        }
        "symheap_atomic" | "symheap_serve" => {
            requiring(&[&[SystemRelease, SystemAtomic, SystemAcquire]])
        }
        "symheap_wait_until" | "header_wait_until" => requiring(&[&[SystemLoad, SystemAcquire]]),

        "header_put" | "header_get" => requiring(&[WIDE]),
        "header_put_add" => requiring(&[WIDE, &[SystemRelease, SystemAtomic]]),
        "header_fetch_add" | "header_swap" | "header_compare_swap" => requiring(&[&[SystemAtomic]]),
        "header_fence" | "header_quiet" => requiring(&[&[SystemRelease]]),
        "header_barrier" => requiring(&[SIGNALS]),

        "probe_load_relaxed" => requiring(&[&[SystemLoad]]),
        "probe_load_acquire" => requiring(&[&[SystemLoad, SystemAcquire]]),
        "probe_store_relaxed" => requiring(&[&[SystemStore]]),
        "probe_store_release" => requiring(&[&[SystemRelease, SystemStore]]),
        "probe_fetch_add" | "probe_exchange" | "probe_compare_exchange" => {
            requiring(&[&[SystemAtomic]])
        }
        "probe_fence_system" => requiring(&[&[SystemRelease, SystemAcquire]]),
        // These show that a lesser scope would not pass.
        "probe_fence_device" | "probe_store_release_device" => {
            Rule { forbidden: vec![SystemRelease, SystemLoad, WideLoad], ..Rule::default() }
        }
        _ => return None,
    })
}
