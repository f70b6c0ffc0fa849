//! Reads the host's devices and ports, and keeps those that suit the settings.

use std::ffi::c_int;

use symheap_core::{Error, QpType, Result};

use super::gid::{self, Gid};
use super::{Context, Endpoint, PairMaker, Port, Position, Settings};
use crate::library::{Device, Verbs, status};
use crate::memory::Page;
use crate::sys;

/// More gains nothing, and each takes room on the NIC.
const MOST_READS: c_int = 16;

/// The bit of a partition key that tells full from limited members.
const MEMBERSHIP: u16 = 0x8000;

/// The usable ports, of which there is at least one. [`Error::Unavailable`] says why there is none,
/// and [`Error::Setting`] that the settings ask for what this host does not have.
pub fn survey(settings: &Settings) -> Result<Vec<Port>> {
    let unavailable = |reason| Error::unavailable("the verbs link", reason);
    let verbs = Verbs::get().map_err(unavailable)?;
    let is_known = |wanted: &&String| verbs.devices.iter().any(|it| names(wanted, &it.name, None));
    if let Some(unknown) = settings.nics.iter().find(|wanted| !is_known(wanted)) {
        let known: Vec<_> = verbs.devices.iter().map(|device| device.name.as_str()).collect();
        let expected = format!("NAME or NAME:PORT of {}", known.join(", "));
        return Err(Error::setting("SYMHEAP_RDMA_NICS", unknown, expected));
    }
    let (mut ports, mut obstacles, mut other_types) = (Vec::new(), Vec::new(), Vec::new());
    for device in verbs.devices.iter().filter(|device| settings.allows(&device.name, None)) {
        match resolve(settings.qp_type, device) {
            Ok(maker) => match ports_of(verbs, device, maker, settings) {
                Ok(all) => all.into_iter().for_each(|port| match port {
                    Ok(port) => ports.push(port),
                    Err(why) => obstacles.push(why),
                }),
                Err(why) => obstacles.push(format!("{} {why}", device.name)),
            },
            Err(why) => other_types.push(why),
        }
    }
    other_types.dedup();
    if !ports.is_empty() {
        Ok(ports)
    } else if obstacles.is_empty() {
        let expected = format!("auto or standard, since {}", other_types.join(" and "));
        Err(Error::setting("SYMHEAP_QP_TYPE", settings.qp_type, expected))
    } else {
        Err(unavailable(obstacles.join("; ")))
    }
}

/// The one place where `Auto` is resolved.
fn resolve(wanted: QpType, device: &Device) -> Result<PairMaker, String> {
    match wanted {
        QpType::Standard => Ok(PairMaker::Standard),
        QpType::Mlx5dv => device.mlx5().map(PairMaker::Mlx5dv),
        _ => Ok(device.mlx5().map_or(PairMaker::Standard, PairMaker::Mlx5dv)),
    }
}

/// Whether `NAME` or `NAME:PORT` names that port of a device, or with `None` any of them.
fn names(wanted: &str, device: &str, port: Option<u8>) -> bool {
    let (name, number) = wanted.split_once(':').map_or((wanted, None), |(a, b)| (a, Some(b)));
    let fits = |number: &str| number.trim().parse().is_ok_and(|it| port.unwrap_or(it) == it);
    name.trim().eq_ignore_ascii_case(device) && number.is_none_or(fits)
}

impl Settings {
    fn allows(&self, device: &str, port: Option<u8>) -> bool {
        self.nics.is_empty() || self.nics.iter().any(|wanted| names(wanted, device, port))
    }
}

/// Each port that the settings allow, or why it is no use. The outer error follows the device's name.
fn ports_of(
    verbs: &'static Verbs,
    device: &'static Device,
    maker: PairMaker,
    settings: &Settings,
) -> Result<Vec<Result<Port, String>>, String> {
    if !device.has_reliable_pairs {
        return Err("is neither InfiniBand nor RoCE".to_owned());
    }
    let context = Context::open(verbs, device)
        .map_err(|error| format!("does not open ({error}); check access to /dev/infiniband"))?;
    let mut limits = sys::ibv_device_attr::default();
    // SAFETY: the context is open, and `limits` is writable.
    status(unsafe { (context.calls.ibv_query_device)(context.handle.get(), &raw mut limits) })
        .map_err(|error| format!("does not answer ({error})"))?;
    if limits.atomic_cap == sys::IBV_ATOMIC_NONE {
        return Err("has no atomics".to_owned());
    }
    let port = |number: u8| {
        let name = format!("{}:{number}", device.name);
        let state = context.port(number).map_err(|error| format!("{name} is silent ({error})"))?;
        if state.state != sys::IBV_PORT_ACTIVE {
            return Err(format!("{name} is not active; check its cable and subnet manager"));
        }
        if (state.max_msg_sz as usize) < size_of::<Page>() {
            let (has, needs) = (state.max_msg_sz, size_of::<Page>());
            return Err(format!("{name} carries messages of {has} bytes, and {needs} are needed"));
        }
        let (gid_index, gid) =
            gid::choose(&name, &context.gids(number, &state), settings.gid_index)?;
        let partition_index = settings.partition_key.map_or(Ok(0), |key| {
            context.partition_index(number, &state, key).ok_or_else(|| {
                format!("{name} is not in partition {key:#06x}; change SYMHEAP_RDMA_PARTITION_KEY")
            })
        })?;
        let is_ethernet = state.link_layer == sys::IBV_LINK_LAYER_ETHERNET;
        Ok(Port {
            verbs,
            device,
            number,
            endpoint: Endpoint {
                gid: gid.raw,
                lid: state.lid,
                is_ethernet,
                is_roce_v2: gid.is_roce_v2,
                is_routed: is_ethernet || state.flags & sys::IBV_QPF_GRH_REQUIRED != 0,
                mtu: state.active_mtu,
                longest_message: state.max_msg_sz as usize,
                reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(MOST_READS) as u8,
            },
            gid_index,
            partition_index,
            traffic_class: settings.traffic_class,
            service_level: settings.service_level,
            most_requests: limits.max_qp_wr as u32,
            maker,
            megabits: megabits(state.active_width, state.active_speed),
            position: Position::read(&device.folder),
        })
    };
    let numbers = (1..=limits.phys_port_cnt).filter(|&it| settings.allows(&device.name, Some(it)));
    let ports: Vec<_> = numbers.map(port).collect();
    if ports.is_empty() {
        return Err("has no such port; change SYMHEAP_RDMA_NICS".to_owned());
    }
    Ok(ports)
}

/// Both codes have one bit set.
fn megabits(width: u8, speed: u8) -> u32 {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const OF_A_LANE: [u32; 8] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let value = |table: &[u32], code: u8| *table.get(code.trailing_zeros() as usize).unwrap_or(&1);
    value(&LANES, width) * value(&OF_A_LANE, speed)
}

impl Context {
    fn port(&self, number: u8) -> std::io::Result<sys::ibv_port_attr> {
        let mut state = sys::ibv_port_attr::default();
        // SAFETY: the context is open, and `state` is larger than what the call writes.
        status(unsafe {
            (self.calls.ibv_query_port)(self.handle.get(), number, (&raw mut state).cast())
        })?;
        Ok(state)
    }

    /// As far as a pair can name them, which is by a byte.
    fn gids(&self, port: u8, state: &sys::ibv_port_attr) -> Vec<Option<Gid>> {
        let read = |index| {
            let mut entry = sys::ibv_gid_entry::default();
            let (query, size) = (self.calls._ibv_query_gid_ex, size_of_val(&entry));
            // SAFETY: the context is open, and `entry` is writable.
            status(unsafe {
                query(self.handle.get(), port.into(), index, &raw mut entry, 0, size)
            })
            .ok()?;
            Some(Gid { raw: entry.gid, is_roce_v2: entry.gid_type == sys::IBV_GID_TYPE_ROCE_V2 })
        };
        (0..state.gid_tbl_len.clamp(0, 256) as u32).map(read).collect()
    }

    /// A full membership comes first, since two limited members cannot talk.
    fn partition_index(&self, port: u8, state: &sys::ibv_port_attr, wanted: u16) -> Option<u16> {
        let key_at = |index: u16| {
            let (query, mut key) = (self.calls.ibv_query_pkey, 0);
            // SAFETY: the context is open, and `key` is writable.
            let returned = unsafe { query(self.handle.get(), port, index.into(), &raw mut key) };
            status(returned).ok().map(|()| u16::from_be(key))
        };
        let find = |key| (0..state.pkey_tbl_len).find(|&index| key_at(index) == Some(key));
        find(wanted | MEMBERSHIP).or_else(|| find(wanted & !MEMBERSHIP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nic_is_named_whole_or_by_port_in_any_case() {
        assert!(names(" MLX5_1 ", "mlx5_1", Some(2)) && names("mlx5_1: 2", "mlx5_1", Some(2)));
        assert!(names("mlx5_1:2", "mlx5_1", None) && !names("mlx5_1:2", "mlx5_1", Some(1)));
        assert!(!names("mlx5_1", "mlx5_10", None) && !names("mlx5_1:x", "mlx5_1", None));
    }
}
