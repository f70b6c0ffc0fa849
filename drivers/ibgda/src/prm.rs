//! The firmware's commands, as `mlx5_ifc.h` and `mlx5_prm.h` name and lay them out.

#![allow(missing_docs, non_upper_case_globals)]

/// Bits of a record, counted from the highest of its first byte. Numbers are big-endian.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub offset: usize,
    pub bits: usize,
}

/// A record's name, its size in bits, and the fields that we use.
pub type Layout = (&'static str, usize, &'static [(&'static str, Field)]);

macro_rules! layouts {
    ($($record:ident[$size:literal] { $($field:ident[$bits:literal] @ $offset:literal),* $(,)? })+) => {
        $(pub mod $record {
            pub const BYTES: usize = $size / 8;
            $(pub const $field: super::Field = super::Field { offset: $offset, bits: $bits };)*
        })+

        /// For the test that holds them to the headers.
        pub const LAYOUTS: &[Layout] =
            &[$((stringify!($record), $size, &[$((stringify!($field), $record::$field)),*])),+];
    };
}

macro_rules! constants {
    ($($name:ident = $value:literal,)+) => {
        $(pub const $name: u64 = $value;)+

        /// For the test that holds them to the headers.
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name)),+];
    };
}

layouts! {
    mbox_in[0x80] { opcode[16] @ 0x0, op_mod[16] @ 0x30 }
    mbox_out[0x80] { status[8] @ 0x0, syndrome[32] @ 0x20 }

    query_hca_cap_in[0x80] {}
    query_hca_cap_out[0x8080] { capability[0x8000] @ 0x80 }
    cmd_hca_cap[0x800] {
        log_max_qp_sz[8] @ 0x88, log_max_cq_sz[8] @ 0xc8, log_max_msg[5] @ 0x1c3,
        cqe_version[4] @ 0x1fc, atomic[1] @ 0x21e,
    }
    atomic_caps[0x800] {
        atomic_req_8B_endianness_mode[2] @ 0x40, supported_atomic_req_8B_endianness_mode_1[1] @ 0x46,
        atomic_operations[16] @ 0x90, atomic_size_qp[16] @ 0xb0,
    }
    roce_cap[0x800] { qp_ts_format[2] @ 0x1e }

    create_cq_in[0x880] {
        cq_context[0x200] @ 0x80, cq_umem_offset[64] @ 0x280, cq_umem_id[32] @ 0x2c0,
        cq_umem_valid[1] @ 0x2e0,
    }
    create_cq_out[0x80] { cqn[24] @ 0x48 }
    cqc[0x200] {
        dbr_umem_valid[1] @ 0x6, cqe_sz[3] @ 0x8, oi[1] @ 0xe, dbr_umem_id[32] @ 0x20,
        log_cq_size[5] @ 0x63, uar_page[24] @ 0x68, c_eqn[8] @ 0xb8, dbr_addr[64] @ 0x1c0,
    }

    create_qp_in[0x880] {
        qpc[0x740] @ 0xc0, wq_umem_offset[64] @ 0x800, wq_umem_id[32] @ 0x840,
        wq_umem_valid[1] @ 0x860,
    }
    create_qp_out[0x80] { qpn[24] @ 0x48 }
    rst2init_qp_in[0x880] { qpn[24] @ 0x48, qpc[0x740] @ 0xc0 }
    init2rtr_qp_in[0x880] { qpn[24] @ 0x48, qpc[0x740] @ 0xc0 }
    rtr2rts_qp_in[0x880] { qpn[24] @ 0x48, qpc[0x740] @ 0xc0 }
    rst2init_qp_out[0x80] {}
    init2rtr_qp_out[0x80] {}
    rtr2rts_qp_out[0x80] {}
    qpc[0x740] {
        st[8] @ 0x8, pm_state[2] @ 0x13, pd[24] @ 0x28, mtu[3] @ 0x40, log_msg_max[5] @ 0x43,
        log_sq_size[4] @ 0x51, ts_format[2] @ 0x58, uar_page[24] @ 0x68, remote_qpn[24] @ 0xa8,
        primary_address_path[0x160] @ 0xc0, log_sra_max[3] @ 0x388, retry_count[3] @ 0x38d,
        next_send_psn[24] @ 0x3c8, cqn_snd[24] @ 0x3e8, log_rra_max[3] @ 0x488,
        atomic_mode[4] @ 0x48c, rre[1] @ 0x490, rwe[1] @ 0x491, rae[1] @ 0x492,
        next_rcv_psn[24] @ 0x4a8, cqn_rcv[24] @ 0x4e8, dbr_addr[64] @ 0x500, rq_type[3] @ 0x565,
        dbr_umem_valid[1] @ 0x683, dbr_umem_id[32] @ 0x720,
    }
    ads[0x160] {
        pkey_index[16] @ 0x10, grh[1] @ 0x28, rlid[16] @ 0x30, ack_timeout[5] @ 0x40,
        src_addr_index[8] @ 0x48, hop_limit[8] @ 0x58, tclass[8] @ 0x64, rgid_rip[128] @ 0x80,
        dscp[6] @ 0x10a, udp_sport[16] @ 0x110, eth_prio[3] @ 0x121, sl[4] @ 0x124,
        vhca_port_num[8] @ 0x128, rmac_47_32[16] @ 0x130, rmac_31_0[32] @ 0x140,
    }
}

constants! {
    MLX5_CMD_OP_QUERY_HCA_CAP = 0x100,
    MLX5_CMD_OP_CREATE_CQ = 0x400,
    MLX5_CMD_OP_CREATE_QP = 0x500,
    MLX5_CMD_OP_RST2INIT_QP = 0x502,
    MLX5_CMD_OP_INIT2RTR_QP = 0x503,
    MLX5_CMD_OP_RTR2RTS_QP = 0x504,

    MLX5_CMD_STAT_BAD_OP_ERR = 0x2,
    MLX5_CMD_STAT_BAD_PARAM_ERR = 0x3,
    MLX5_CMD_STAT_LIM_ERR = 0x8,
    MLX5_CMD_STAT_NO_RES_ERR = 0xf,

    HCA_CAP_OPMOD_GET_CUR = 1,
    MLX5_CAP_GENERAL = 0,
    MLX5_CAP_ATOMIC = 3,
    MLX5_CAP_ROCE = 4,

    MLX5_CQE_SIZE_64B = 0,
    MLX5_QPC_ST_RC = 0,
    MLX5_QPC_PM_STATE_MIGRATED = 3,
    MLX5_QPC_TIMESTAMP_FORMAT_FREE_RUNNING = 0,
    MLX5_QPC_TIMESTAMP_FORMAT_DEFAULT = 1,
}

// Those two headers have no names for the rest.

/// Of `rq_type`.
pub const NO_RECEIVE_QUEUE: u64 = 3;
/// Of `atomic_mode`.
pub const ATOMICS_UP_TO_8_BYTES: u64 = 3;
/// Of `atomic_operations`: compare-and-swap and add, each plain and masked.
pub const ALL_ATOMICS: u64 = 0b1111;
/// Of `atomic_size_qp`, which has a bit for each power of two.
pub const ATOMICS_OF_4_AND_8_BYTES: u64 = 4 | 8;
