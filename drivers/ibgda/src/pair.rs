//! A reliable queue pair that only sends, with a completion queue of its own.

use std::sync::Arc;

use symheap_core::{Fault, Rank};
use symheap_verbs::{Path, RETRIES, TIMEOUT};

use crate::abilities::{Abilities, LOG_LONGEST_MESSAGE};
use crate::command::{Bits, Command};
use crate::devx::{Devx, Made};
use crate::doorbell::Register;
use crate::pool::{Berth, Pool};
use crate::prm::{self, ads, cqc, create_cq_in, create_cq_out, create_qp_in, create_qp_out, qpc};
use crate::prm::{init2rtr_qp_in, rst2init_qp_in, rtr2rts_qp_in};

/// RoCE v2 takes its source ports from here on.
const FIRST_SOURCE_PORT: u16 = 0xc000;

/// What all pairs of a world have in common.
pub struct Yard {
    pub pool: Pool,
    pub abilities: Abilities,
    pub domain: u32,
    pub event_queue: u32,
    pub completion_register: Register,
    pub first_packet: u32,
    pub devx: Arc<Devx>,
}

/// The way to a peer.
pub struct Route {
    path: Path,
    /// On RoCE.
    next_hop: Option<[u8; 6]>,
}

impl Route {
    pub fn find(devx: &Devx, peer: Rank) -> Result<Self, Fault> {
        let path = devx.link.path_to(peer)?;
        let next_hop = devx.link.port().is_ethernet().then(|| devx.next_hop(path.address));
        let next_hop = next_hop.transpose().map_err(|error| {
            let cause = format!("{error}; check SYMHEAP_RDMA_NICS and SYMHEAP_RDMA_GID_INDEX");
            Fault::new(format!("find the way from {} to rank {peer}", devx.name), cause)
        })?;
        Ok(Self { path, next_hop })
    }

    /// Switches spread pairs over their links by `flow`.
    fn describe(&self, mut to: Bits<&mut [u8]>, flow: u16) {
        let (address, routing) = (&self.path.address, &self.path.address.grh);
        to.set(ads::vhca_port_num, address.port_num);
        if address.is_global != 0 {
            to.set_bytes(ads::rgid_rip, &routing.dgid).set(ads::src_addr_index, routing.sgid_index);
            to.set(ads::hop_limit, routing.hop_limit).set(ads::tclass, routing.traffic_class);
        }
        let Some(next_hop) = self.next_hop else {
            to.set(ads::grh, address.is_global)
                .set(ads::rlid, address.dlid)
                .set(ads::sl, address.sl);
            to.set(ads::pkey_index, self.path.partition_index);
            return;
        };
        to.set_bytes(ads::rmac_47_32, &next_hop[..2]).set_bytes(ads::rmac_31_0, &next_hop[2..]);
        to.set(ads::eth_prio, address.sl & 7);
        if self.path.is_roce_v2 {
            to.set(ads::udp_sport, FIRST_SOURCE_PORT | flow);
            to.set(ads::dscp, routing.traffic_class >> 2);
        }
    }
}

/// Dropping it ends its requests, and frees its berth for another.
pub struct Pair {
    pub number: u32,
    pub berth: Berth,
    /// The completion queue, then the pair.
    made: Vec<Made>,
    yard: Arc<Yard>,
}

impl Pair {
    /// The caller will want `wanted` in all, from this one on.
    pub fn new(yard: &Arc<Yard>, wanted: usize) -> Result<Self, Fault> {
        let berth = yard.pool.take(wanted)?;
        let mut pair = Self { number: 0, berth, made: Vec::new(), yard: yard.clone() };
        let completions = pair.create(pair.completion_queue(), create_cq_out::cqn)?;
        pair.number = pair.create(pair.queue_pair(completions), create_qp_out::qpn)?;
        Ok(pair)
    }

    fn create(&mut self, command: Command, number: prm::Field) -> Result<u32, Fault> {
        // SAFETY: the command names the berth and the yard, which we hold until the object has gone.
        let (made, answer) = unsafe { self.yard.devx.create(command) }?;
        self.made.push(made);
        Ok(answer.get(number) as u32)
    }

    /// Kernels tell new entries by their index, and so the NIC may overrun the old ones.
    fn completion_queue(&self) -> Command {
        let ([entries, record], yard) = (self.berth.completions(), &self.yard);
        let sizes = [create_cq_in::BYTES, create_cq_out::BYTES];
        let mut command = Command::new("CREATE_CQ", prm::MLX5_CMD_OP_CREATE_CQ, sizes);
        (command.input.set(create_cq_in::cq_umem_valid, true))
            .set(create_cq_in::cq_umem_id, entries.umem)
            .set(create_cq_in::cq_umem_offset, entries.offset)
            .part(create_cq_in::cq_context)
            .set(cqc::cqe_sz, prm::MLX5_CQE_SIZE_64B)
            .set(cqc::log_cq_size, self.berth.log_depth())
            .set(cqc::oi, true)
            .set(cqc::uar_page, yard.completion_register.page())
            .set(cqc::c_eqn, yard.event_queue)
            .set(cqc::dbr_umem_valid, true)
            .set(cqc::dbr_umem_id, record.umem)
            .set(cqc::dbr_addr, record.offset);
        command
    }

    fn queue_pair(&self, completions: u32) -> Command {
        let (ring, record) = (self.berth.ring(), self.berth.record());
        let sizes = [create_qp_in::BYTES, create_qp_out::BYTES];
        let mut command = Command::new("CREATE_QP", prm::MLX5_CMD_OP_CREATE_QP, sizes);
        (command.input.set(create_qp_in::wq_umem_valid, true))
            .set(create_qp_in::wq_umem_id, ring.umem)
            .set(create_qp_in::wq_umem_offset, ring.offset)
            .part(create_qp_in::qpc)
            .set(qpc::st, prm::MLX5_QPC_ST_RC)
            .set(qpc::pm_state, prm::MLX5_QPC_PM_STATE_MIGRATED)
            .set(qpc::pd, self.yard.domain)
            .set(qpc::ts_format, self.yard.abilities.timestamp_format)
            .set(qpc::uar_page, self.berth.register.page())
            .set(qpc::log_sq_size, self.berth.log_depth())
            .set(qpc::rq_type, prm::NO_RECEIVE_QUEUE)
            .set(qpc::cqn_snd, completions)
            .set(qpc::cqn_rcv, completions)
            .set(qpc::dbr_umem_valid, true)
            .set(qpc::dbr_umem_id, record.umem)
            .set(qpc::dbr_addr, record.offset);
        command
    }

    /// Makes it ready to receive from the pair `other` at the end of `route`, and to send to it.
    pub fn connect(&self, route: &Route, other: u32) -> Result<(), Fault> {
        let steps = [
            self.to_initial(&route.path),
            self.to_receiving(route, other),
            self.to_sending(&route.path),
        ];
        let pair = &self.made[self.made.len() - 1];
        steps.into_iter().try_for_each(|step| pair.modify(step))
    }

    fn to_initial(&self, path: &Path) -> Command {
        let sizes = [rst2init_qp_in::BYTES, prm::rst2init_qp_out::BYTES];
        let mut command = Command::new("RST2INIT_QP", prm::MLX5_CMD_OP_RST2INIT_QP, sizes);
        (command.input.set(rst2init_qp_in::qpn, self.number).part(rst2init_qp_in::qpc))
            .set(qpc::pm_state, prm::MLX5_QPC_PM_STATE_MIGRATED)
            .set(qpc::rre, true)
            .set(qpc::rwe, true)
            .set(qpc::rae, true)
            .set(qpc::atomic_mode, prm::ATOMICS_UP_TO_8_BYTES)
            .part(qpc::primary_address_path)
            .set(ads::vhca_port_num, path.address.port_num)
            .set(ads::pkey_index, path.partition_index);
        command
    }

    fn to_receiving(&self, route: &Route, other: u32) -> Command {
        let sizes = [init2rtr_qp_in::BYTES, prm::init2rtr_qp_out::BYTES];
        let mut command = Command::new("INIT2RTR_QP", prm::MLX5_CMD_OP_INIT2RTR_QP, sizes);
        let mut context =
            command.input.set(init2rtr_qp_in::qpn, self.number).part(init2rtr_qp_in::qpc);
        (context.set(qpc::mtu, route.path.mtu))
            .set(qpc::log_msg_max, LOG_LONGEST_MESSAGE)
            .set(qpc::remote_qpn, other)
            .set(qpc::next_rcv_psn, self.yard.first_packet)
            .set(qpc::log_rra_max, route.path.reads_in.max(1).ilog2());
        route.describe(context.part(qpc::primary_address_path), (self.number ^ other << 7) as u16);
        command
    }

    fn to_sending(&self, path: &Path) -> Command {
        let sizes = [rtr2rts_qp_in::BYTES, prm::rtr2rts_qp_out::BYTES];
        let mut command = Command::new("RTR2RTS_QP", prm::MLX5_CMD_OP_RTR2RTS_QP, sizes);
        (command.input.set(rtr2rts_qp_in::qpn, self.number).part(rtr2rts_qp_in::qpc))
            .set(qpc::next_send_psn, self.yard.first_packet)
            .set(qpc::log_sra_max, path.reads_out.max(1).ilog2())
            .set(qpc::retry_count, RETRIES)
            .part(qpc::primary_address_path)
            .set(ads::ack_timeout, TIMEOUT);
        command
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if self.made.iter_mut().rev().all(Made::destroy) {
            self.yard.pool.put_back(self.berth.clone());
        } else {
            std::mem::forget((
                std::mem::take(&mut self.made),
                self.berth.clone(),
                self.yard.clone(),
            ));
        }
    }
}
