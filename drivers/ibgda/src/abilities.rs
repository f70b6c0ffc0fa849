//! What the firmware says that it can do.

use symheap_core::Fault;

use crate::command::{Answer, Command};
use crate::devx::Devx;
use crate::prm::{self, atomic_caps, cmd_hca_cap, mbox_in, query_hca_cap_out, roce_cap};

/// Kernels post messages of up to 1 GiB.
pub const LOG_LONGEST_MESSAGE: u64 = 30;

pub struct Abilities {
    pub most_depth: usize,
    /// A NIC whose clock keeps real time may refuse the other format.
    pub timestamp_format: u64,
}

impl Abilities {
    /// Fails unless the NIC has all that kernels need.
    pub fn query(devx: &Devx) -> Result<Self, Fault> {
        let lacks = |what: &str| {
            let cause = format!("it lacks {what}; update its firmware, or set SYMHEAP_LINK=verbs");
            Err(Fault::new(format!("drive {} from kernels", devx.name), cause))
        };
        let general = page(devx, prm::MLX5_CAP_GENERAL)?;
        if general.get(cmd_hca_cap::cqe_version) != 1 {
            return lacks("version 1 of completions");
        } else if general.get(cmd_hca_cap::log_max_msg) < LOG_LONGEST_MESSAGE {
            return lacks("messages of 1 GiB");
        } else if general.get(cmd_hca_cap::atomic) == 0 {
            return lacks("atomics");
        }
        let atomics = page(devx, prm::MLX5_CAP_ATOMIC)?;
        let has = |field, all| atomics.get(field) & all == all;
        if !has(atomic_caps::atomic_operations, prm::ALL_ATOMICS)
            || !has(atomic_caps::atomic_size_qp, prm::ATOMICS_OF_4_AND_8_BYTES)
        {
            return lacks("masked atomics of 4 and 8 bytes");
        } else if !has(atomic_caps::supported_atomic_req_8B_endianness_mode_1, 1)
            || atomics.get(atomic_caps::atomic_req_8B_endianness_mode) == 0
        {
            return lacks("atomics that answer in the host's byte order");
        }
        let has_clocks = devx.link.port().is_ethernet()
            && page(devx, prm::MLX5_CAP_ROCE)?.get(roce_cap::qp_ts_format) != 0;
        let sizes = [cmd_hca_cap::log_max_qp_sz, cmd_hca_cap::log_max_cq_sz];
        let [requests, completions] = sizes.map(|field| general.get(field));
        Ok(Self {
            most_depth: 2_usize.saturating_pow(requests.min(completions) as u32),
            timestamp_format: match has_clocks {
                true => prm::MLX5_QPC_TIMESTAMP_FORMAT_DEFAULT,
                false => prm::MLX5_QPC_TIMESTAMP_FORMAT_FREE_RUNNING,
            },
        })
    }
}

fn page(devx: &Devx, kind: u64) -> Result<Answer, Fault> {
    let sizes = [prm::query_hca_cap_in::BYTES, query_hca_cap_out::BYTES];
    let mut query = Command::new("QUERY_HCA_CAP", prm::MLX5_CMD_OP_QUERY_HCA_CAP, sizes);
    query.input.set(mbox_in::op_mod, kind << 1 | prm::HCA_CAP_OPMOD_GET_CUR);
    Ok(devx.ask(query)?.copy_of(query_hca_cap_out::capability))
}
