//! Which link, NIC, address and type of queue pair a rank takes.

use symheap::{Config, Error, LinkChoice, MemoryKind, Op, World};

use super::calls;
use crate::support::{Ranks, assert_mentions, assert_sums, own_rank};
use crate::{join_apart_from, over_verbs};

/// Microseconds before each retry, so that a dead fabric does not take seconds to show.
const SHORT_TIMEOUT: (&str, u32) = ("DOUBLES_NIC_TIMEOUT", 1000);

fn assert_auto_takes(link: &str, ranks: Ranks) {
    ranks.run_unjoined(|| {
        let world = join_apart_from(1).unwrap();
        assert_eq!((world.link(), world.topology().link()), (link, Some(link)));
        assert_sums(&world, 5000);
    });
}

fn assert_all_fail(ranks: Ranks, phrases: &[&str]) {
    ranks.run_unjoined(|| assert_mentions(&World::from_env().unwrap_err(), phrases));
}

#[test]
fn auto_takes_verbs_only_if_it_works_on_every_rank() {
    assert_auto_takes("verbs", Ranks::new(2));
    for nics in ["0", "ib+down", "ib+no-atomics", "ib+cut", "roce"] {
        let ranks = Ranks::new(2).env("DOUBLES_NICS", format!("ib/{nics}"));
        assert_auto_takes("tcp", ranks.env(SHORT_TIMEOUT.0, SHORT_TIMEOUT.1));
    }
    assert_auto_takes("tcp", Ranks::new(2).env("DOUBLES_MEMLOCK", "1G/8M"));
    assert_auto_takes("tcp", Ranks::new(2).env("DOUBLES_NIC_MESSAGE", "1G/2K"));
}

#[test]
fn a_named_link_that_one_rank_lacks_is_an_error_on_all() {
    let lacks: [(_, &[_]); 4] = [
        ("0", &["verbs link of rank 1", "no RDMA device"]),
        ("ib+down", &["rank 1", "mlx5_0:1 is not active"]),
        ("ib+cut", &["by RDMA on mlx5_0:1", "check the fabric"]),
        ("roce", &["it has InfiniBand, and rank 1 has RoCE v2 on IPv4"]),
    ];
    for (nics, phrases) in lacks {
        let ranks = over_verbs(2).env("DOUBLES_NICS", format!("ib/{nics}"));
        assert_all_fail(ranks.env(SHORT_TIMEOUT.0, SHORT_TIMEOUT.1), phrases);
    }
    let phrases = ["rank 1", "mlx5_0:1 carries messages of 2048 bytes"];
    assert_all_fail(over_verbs(2).env("DOUBLES_NIC_MESSAGE", "1G/2K"), &phrases);
}

#[test]
fn ranks_that_name_different_links_are_told_so() {
    Ranks::new(2).run_unjoined(|| {
        let link = [LinkChoice::Tcp, LinkChoice::Verbs][own_rank()];
        let error = World::join(Config::new().link(link)).unwrap_err();
        assert!(matches!(&error, Error::Mismatch { field, .. } if field == "link"), "{error}");
    });
}

#[test]
fn ranks_that_share_memory_or_name_tcp_load_nothing() {
    for link in ["auto", "tcp"] {
        Ranks::new(2).env("SYMHEAP_LINK", link).env("SYMHEAP_DRIVER", "host").run(|world| {
            assert_sums(&world, 1);
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            assert!(!maps.contains("libibverbs") && !maps.contains("libmlx5"));
        });
    }
}

#[test]
fn each_probe_runs_once_across_1000_allocations_and_two_worlds() {
    for (nics, is_mlx5) in [("ib", true), ("ib+other", false)] {
        over_verbs(1).env("DOUBLES_NICS", nics).run_unjoined(|| {
            for _ in 0..2 {
                let world = World::from_env().unwrap();
                let keys = calls(c"ibv_reg_mr");
                let _all: Vec<_> =
                    (0..500).map(|_| world.allocate::<u8>(140_000).unwrap()).collect();
                assert!(calls(c"ibv_reg_mr") > keys, "the heap has grown");
            }
            assert_eq!([c"ibv_get_device_list", c"mlx5dv_is_supported"].map(calls), [1, 1]);
            let pairs = [c"mlx5dv_create_qp", c"ibv_create_qp"].map(calls);
            assert_eq!(pairs, if is_mlx5 { [2, 0] } else { [0, 2] });
        });
    }
}

#[test]
fn that_there_is_no_device_is_remembered_too() {
    over_verbs(1).env("DOUBLES_NICS", 0).run_unjoined(|| {
        (0..3).for_each(|_| assert!(matches!(World::from_env(), Err(Error::Unavailable { .. }))));
        assert_eq!(calls(c"ibv_get_device_list"), 1);
    });
}

/// A rank that can pin no more names its port.
fn assert_on_port(world: &World, port: &str) {
    let alone = world.subset([own_rank()]).unwrap().with_memory(MemoryKind::Host);
    assert_mentions(&alone.allocate::<u8>(64 << 20).unwrap_err(), &[port]);
    world.with_memory(MemoryKind::Host).barrier().unwrap();
}

fn with_nics(size: usize, nics: &str) -> Ranks {
    over_verbs(size).env("DOUBLES_NICS", nics).env("DOUBLES_MEMLOCK", "100M")
}

#[test]
fn auto_is_resolved_for_each_device_and_standard_asks_nothing() {
    with_nics(2, "ib+other,ib").run(|world| {
        let mut pairs = [c"mlx5dv_create_qp", c"ibv_create_qp"].map(calls);
        world.all_reduce_in_place(&mut pairs, Op::Sum).unwrap();
        assert_eq!(pairs, [1, 1]);
    });
    over_verbs(1).env("SYMHEAP_QP_TYPE", " Standard").run(|_| {
        assert_eq!([c"mlx5dv_is_supported", c"mlx5dv_create_qp"].map(calls), [0, 0]);
    });
}

#[test]
fn four_gpus_equally_near_two_nics_take_them_two_and_two() {
    let ranks = with_nics(4, "ib+switch3,ib+switch0,ib+switch0").env("SYMHEAP_DRIVER", "nvidia");
    ranks.run(|world| assert_on_port(&world, &format!("mlx5_{}:1", 1 + own_rank() % 2)));
}

#[test]
fn a_setting_names_the_nic() {
    let ranks = with_nics(2, "3").env("SYMHEAP_RDMA_NICS", " MLX5_2:1 ,");
    ranks.run(|world| assert_on_port(&world, "mlx5_2:1"));
    let ranks = over_verbs(2).env("SYMHEAP_RDMA_NICS", "mlx5_7");
    assert_all_fail(ranks, &["SYMHEAP_RDMA_NICS", "mlx5_7", "of mlx5_0"]);
}

#[test]
fn the_gid_that_is_chosen_crosses_routers_unless_another_is_named() {
    const TABLE: &str = "empty,empty,empty,empty,link-v2,unreadable,empty,empty,ipv4-v1,ipv4-v2";
    let apart = |gids| {
        let ranks = over_verbs(2).env("DOUBLES_NICS", "roce").env("DOUBLES_HOST", "0/1");
        ranks.env("DOUBLES_GIDS", gids)
    };
    apart(TABLE).run(|world| assert_sums(&world, 1));
    let ranks = apart(TABLE).env("SYMHEAP_RDMA_GID_INDEX", 8);
    assert_all_fail(ranks.env(SHORT_TIMEOUT.0, SHORT_TIMEOUT.1), &["check the fabric"]);
    assert_all_fail(apart("ipv4-v1/ipv6-v2"), &["RoCE v1", "RoCE v2 on IPv6", "GID_INDEX"]);
    assert_all_fail(apart("empty,empty"), &["mlx5_0:1 has no GID"]);
}

#[test]
fn a_partition_is_found_by_its_key_wherever_the_port_has_it() {
    let within = |key| {
        let ranks = over_verbs(2).env("DOUBLES_PKEYS", "8001,8005/8005,8002");
        ranks.env("SYMHEAP_RDMA_PARTITION_KEY", key)
    };
    let ranks = within("0x5").env("SYMHEAP_RDMA_SERVICE_LEVEL", 15);
    ranks.env("SYMHEAP_RDMA_TRAFFIC_CLASS", 106).run(|world| assert_sums(&world, 1));
    assert_all_fail(within("0x8001"), &["rank 1", "not in partition 0x8001"]);
}
