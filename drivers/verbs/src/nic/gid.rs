//! Which of a port's addresses to use.

use std::net::{IpAddr, Ipv6Addr};

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gid {
    pub raw: [u8; 16],
    pub is_roce_v2: bool,
}

impl Gid {
    /// The lower, the further its packets can go: RoCE v1 and link-local ones pass no router.
    fn handicap(self) -> (bool, bool, bool) {
        let address = Ipv6Addr::from(self.raw).to_canonical();
        let is_local = match address {
            IpAddr::V4(address) => address.is_link_local() || address.is_loopback(),
            IpAddr::V6(address) => address.is_unicast_link_local() || address.is_loopback(),
        };
        (is_local, !self.is_roce_v2, address.is_ipv6())
    }
}

/// The `wanted` entry or else the best, of a `table` in which `None` is one that cannot be read.
pub fn choose(port: &str, table: &[Option<Gid>], wanted: Option<u8>) -> Result<(u8, Gid), String> {
    let entries = (0..=u8::MAX).zip(table).filter_map(|(index, &gid)| Some((index, gid?)));
    let mut entries = entries.filter(|(_, gid)| gid.raw != [0; 16]);
    match wanted {
        Some(wanted) => entries.find(|&(index, _)| index == wanted).ok_or_else(|| {
            format!("{port} has no GID at index {wanted}; change SYMHEAP_RDMA_GID_INDEX")
        }),
        None => entries
            .min_by_key(|(_, gid)| gid.handicap())
            .ok_or_else(|| format!("{port} has no GID; give its interface an IP address")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(address: &str, version: u8) -> Option<Gid> {
        Some(Gid { raw: address.parse::<Ipv6Addr>().unwrap().octets(), is_roce_v2: version == 2 })
    }

    fn table() -> Vec<Option<Gid>> {
        let mut table = vec![gid("::", 1); 12];
        (table[4], table[5]) = (gid("fe80::1", 2), None);
        (table[8], table[9]) = (gid("::ffff:10.0.0.1", 1), gid("::ffff:10.0.0.1", 2));
        table
    }

    fn index(table: &[Option<Gid>], wanted: Option<u8>) -> Result<u8, String> {
        choose("mlx5_3:2", table, wanted).map(|(index, _)| index)
    }

    #[test]
    fn routable_ipv4_under_roce_v2_wins_over_gaps_and_earlier_entries() {
        let mut table = table();
        assert_eq!(index(&table, None), Ok(9));
        (table[0], table[1]) = (gid("::ffff:169.254.0.1", 2), gid("fd00::1", 2));
        assert_eq!(index(&table, None), Ok(9));
        table[9] = None;
        assert_eq!(index(&table, None), Ok(1));
    }

    #[test]
    fn infiniband_takes_its_first_entry() {
        assert_eq!(index(&[gid("fe80::2", 1), gid("fe80::", 1)], None), Ok(0));
    }

    #[test]
    fn an_empty_table_is_an_error_that_names_the_device_and_port() {
        let error = index(&[gid("::", 1), None, gid("::", 2)], None).unwrap_err();
        assert!(error.starts_with("mlx5_3:2 has no GID"), "{error}");
    }

    #[test]
    fn a_named_index_is_taken_if_it_has_an_address() {
        assert_eq!(index(&table(), Some(4)), Ok(4));
        for empty in [0, 5, 200] {
            assert!(index(&table(), Some(empty)).unwrap_err().contains("SYMHEAP_RDMA_GID_INDEX"));
        }
    }
}
