//! Which link and which doorbell a world takes, what it refuses, and what it leaves behind.

use symheap::{Config, Doorbell, Error, Hooks, LinkChoice, MemoryKind, World};

use crate::support::nic_calls::calls;
use crate::support::{Ranks, assert_mentions, assert_sums, own_rank};
use crate::symheap;

type Variables<'a> = &'a [(&'a str, &'a str)];

/// Two ranks with a GPU each.
fn two(vendor: &str, variables: Variables) -> Ranks {
    let ranks = Ranks::new(2).env("SYMHEAP_DRIVER", vendor);
    variables.iter().fold(ranks, |ranks, (name, value)| ranks.env(name, value))
}

fn named(vendor: &str, variables: Variables) -> Ranks {
    two(vendor, variables).env("SYMHEAP_LINK", "ibgda")
}

/// Joins as if on two hosts, with the link left to `auto`.
fn join_apart() -> World {
    let hooks = Hooks { link_only: own_rank() == 1, ..Hooks::default() };
    World::join(Config::new().hooks(hooks)).unwrap()
}

/// Every rank knows each one's doorbell, and kernels move data with them.
fn assert_rings(world: &World, expected: [(Doorbell, &str); 2]) {
    let topology = world.topology();
    assert_eq!((topology.device_link(), topology.ibgda_obstacle()), (Some("ibgda"), None));
    for (rank, (mode, phrase)) in expected.into_iter().enumerate() {
        let (taken, reason) = topology.doorbell(rank).unwrap();
        assert_eq!(taken, mode, "of rank {rank}, since {reason}");
        assert_mentions(&reason, &[phrase]);
    }
    let (window, before) = (world.window::<u64>(1).unwrap(), calls(c"doorbells"));
    window.put(1 - own_rank(), 0, &[10 + own_rank() as u64]).unwrap();
    world.barrier().unwrap();
    assert_eq!(window.to_vec().unwrap(), [11 - own_rank() as u64]);
    assert!(calls(c"doorbells") > before, "it took another way");
}

fn assert_all_fail(ranks: Ranks, phrases: &[&str]) {
    ranks.run_unjoined(|| assert_mentions(&World::from_env().unwrap_err(), phrases));
}

const MAPPED: (Doorbell, &str) = (Doorbell::BlueFlame, "maps the NIC's register");

#[test]
fn auto_has_kernels_ring_on_nvidia_and_amd() {
    for vendor in ["nvidia", "amd"] {
        two(vendor, &[]).run_unjoined(|| assert_rings(&join_apart(), [MAPPED; 2]));
    }
}

#[test]
fn auto_never_maps_the_register_on_musa_but_the_user_may() {
    let ranks = two("musa", &[("DOUBLES_IO_MEMORY", "breaks")]);
    ranks.run_unjoined(|| assert_rings(&join_apart(), [(Doorbell::Record, "MUSA"); 2]));
    let ranks =
        named("musa", &[("DOUBLES_IO_MEMORY", "works"), ("SYMHEAP_DOORBELL", "BlueFlame ")]);
    ranks.run(|world| assert_rings(&world, [(Doorbell::BlueFlame, "named"); 2]));
}

#[test]
fn a_named_record_maps_nothing() {
    named("nvidia", &[("DOUBLES_IO_MEMORY", "breaks")]).run_unjoined(|| {
        let world = World::join(Config::new().doorbell(Doorbell::Record)).unwrap();
        assert_rings(&world, [(Doorbell::Record, "named"); 2]);
    });
}

#[test]
fn only_the_rank_whose_gpu_refuses_the_register_takes_the_record() {
    named("nvidia", &[("DOUBLES_IO_MEMORY", "works/refused")])
        .run(|world| assert_rings(&world, [MAPPED, (Doorbell::Record, "PeerMappingOverride")]));
}

#[test]
fn auto_steps_back_to_the_record_if_stores_to_the_register_are_lost() {
    named("nvidia", &[("DOUBLES_IO_MEMORY", "works/lost")])
        .run(|world| assert_rings(&world, [(Doorbell::Record, "a trial of blueflame failed"); 2]));
}

#[test]
fn a_named_blueflame_that_cannot_work_is_an_error_on_all() {
    for (mapping, cause) in [("works/refused", "rank 1 cannot map"), ("lost", "a trial failed")] {
        let variables = [("DOUBLES_IO_MEMORY", mapping), ("SYMHEAP_DOORBELL", "blueflame")];
        assert_all_fail(
            named("nvidia", &variables),
            &[cause, "SYMHEAP_DOORBELL", "auto or record"],
        );
    }
}

/// What keeps rank 1 from IBGDA though it has verbs, and how that is told.
const OBSTACLES: [(Variables, &str); 4] = [
    (&[("DOUBLES_NICS", "ib/ib+no-devx")], "needs DEVX"),
    (&[("DOUBLES_NICS", "ib/ib+other")], "needs a ConnectX"),
    (&[("DOUBLES_DMA_BUF", "none@1"), ("DOUBLES_PEER_MEMORY", "none@1")], "enable dma-bufs"),
    (&[("DOUBLES_FAIL", "mlx5dv_devx_obj_modify:2@1")], "INIT2RTR_QP"),
];

fn assert_falls_back(variables: Variables, link: &str, phrases: &[&str]) {
    two("nvidia", variables).run_unjoined(|| {
        let world = join_apart();
        let topology = world.topology();
        assert_eq!((topology.device_link(), topology.doorbell(0)), (Some(link), None));
        assert_mentions(&topology.ibgda_obstacle().unwrap(), phrases);
        assert_sums(&world, 100);
    });
}

#[test]
fn what_one_rank_lacks_sends_all_back_to_verbs_and_then_to_tcp() {
    for (variables, phrase) in OBSTACLES {
        // Or a failure that happens once would only cost blueflame.
        let variables = [variables, &[("SYMHEAP_DOORBELL", "record")]].concat();
        assert_falls_back(&variables, "verbs", &["rank 1", phrase]);
    }
    assert_falls_back(&[("SYMHEAP_GPU_DIRECT", "off")], "verbs", &["SYMHEAP_GPU_DIRECT is off"]);
    assert_falls_back(&[("DOUBLES_NICS", "ib/0")], "tcp", &["verbs link is not in use"]);
}

#[test]
fn registers_that_suffice_for_the_trial_but_not_for_the_world_lead_to_verbs() {
    let ranks = Ranks::new(3).env("SYMHEAP_DRIVER", "nvidia").env("DOUBLES_NIC_DEDICATED", "none");
    ranks.env("DOUBLES_NIC_UARS", 5).run_unjoined(|| {
        let world = join_apart();
        assert_mentions(&world.topology().ibgda_obstacle().unwrap(), &["doorbell register"]);
        assert_sums(&world, 100);
    });
}

#[test]
fn what_one_rank_lacks_is_an_error_on_all_if_the_link_is_named() {
    for (variables, phrase) in OBSTACLES {
        let ranks = named("nvidia", variables).env("SYMHEAP_DOORBELL", "record");
        assert_all_fail(ranks, &["rank 1", phrase]);
    }
    assert_all_fail(named("nvidia", &[("DOUBLES_NICS", "ib/0")]), &["rank 1", "no RDMA device"]);
    assert_all_fail(named("host", &[]), &["ibgda link of rank 0", "SYMHEAP_LINK=verbs"]);
}

#[test]
fn a_named_verbs_link_gives_the_firmware_no_command() {
    two("nvidia", &[("SYMHEAP_LINK", "verbs")]).run(|world| {
        assert_eq!(world.topology().ibgda_obstacle(), Some("the verbs link was named"));
        assert_eq!(calls(c"mlx5dv_devx_general_cmd"), 0);
    });
}

#[test]
fn one_rank_that_names_the_link_names_it_for_all() {
    two("nvidia", &[]).run_unjoined(|| {
        let link = [LinkChoice::Auto, LinkChoice::Ibgda][own_rank()];
        assert_rings(&World::join(Config::new().link(link)).unwrap(), [MAPPED; 2]);
    });
}

#[test]
fn kernels_reach_another_host_by_roce_and_another_partition_by_its_key() {
    let roce = [("DOUBLES_NICS", "roce"), ("DOUBLES_HOST", "0/1")];
    let ranks = named("nvidia", &roce).env("SYMHEAP_RDMA_TRAFFIC_CLASS", 106);
    ranks.env("SYMHEAP_RDMA_SERVICE_LEVEL", 15).run(|world| assert_rings(&world, [MAPPED; 2]));
    let keys = [("DOUBLES_PKEYS", "8001,8005/8005,8002"), ("SYMHEAP_RDMA_PARTITION_KEY", "0x5")];
    named("nvidia", &keys).run(|world| assert_rings(&world, [MAPPED; 2]));
}

#[test]
fn bad_settings_are_named_with_what_would_do() {
    let cases = [
        ("SYMHEAP_DOORBELL", "dbr", "blueflame"),
        ("SYMHEAP_IBGDA_CHANNELS", "0", "from 1 to 32"),
        ("SYMHEAP_IBGDA_DEPTH", "100", "a power of two from 64 to 32768"),
        ("SYMHEAP_IBGDA_DEPTH", "32", "a power of two from 64 to 32768"),
        ("SYMHEAP_IBGDA_DEPTH", "deep", "a power of two from 64 to 32768"),
    ];
    for (name, value, expected) in cases {
        assert_all_fail(two("host", &[(name, value)]), &[name, value, expected]);
    }
    let ranks = named("nvidia", &[("DOUBLES_NIC_QUEUE", "8192/128")]);
    assert_all_fail(ranks, &["SYMHEAP_IBGDA_DEPTH", "to 128, the limit of mlx5_0:1 of rank 1"]);
}

#[test]
fn ranks_may_differ_in_depth_but_not_in_channels() {
    named("nvidia", &[]).run_unjoined(|| {
        let config = Config::new().ibgda_channels(3).ibgda_depth(64 << own_rank());
        assert_rings(&World::join(config).unwrap(), [MAPPED; 2]);
    });
    named("nvidia", &[]).run_unjoined(|| {
        let error = World::join(Config::new().ibgda_channels(1 + own_rank())).unwrap_err();
        assert!(matches!(error, Error::Mismatch { .. }), "{error}");
        assert_mentions(&error, &["SYMHEAP_IBGDA_CHANNELS"]);
    });
}

/// The doubles fail the run if anything leaks or goes before what uses it. This shows when it goes.
#[test]
fn pairs_go_with_their_team_and_the_rest_with_the_world() {
    // A pair and its completions, for two members on two channels.
    const OF_A_TEAM: i64 = 8;
    for doorbell in ["blueflame", "record"] {
        named("nvidia", &[("SYMHEAP_DOORBELL", doorbell)]).run(|world| {
            let objects = || calls(c"mlx5dv_devx_obj_create") - calls(c"mlx5dv_devx_obj_destroy");
            let with_a_team = || {
                assert_sums(&world.split(0, 0).unwrap(), 100);
                // It follows the word that says that the peer has dropped the team.
                world.with_memory(MemoryKind::Host).barrier().unwrap();
                objects()
            };
            let first = with_a_team();
            assert!((0..3).all(|_| with_a_team() <= first + OF_A_TEAM));
            drop(world);
            assert_eq!(objects(), 0);
            let umems = calls(c"mlx5dv_devx_umem_reg") + calls(c"mlx5dv_devx_umem_reg_ex");
            assert_eq!(calls(c"mlx5dv_devx_umem_dereg"), umems);
        });
    }
}

#[test]
fn topology_shows_each_ranks_doorbell_and_why() {
    let (mixed, over_ibgda) =
        ([("DOUBLES_IO_MEMORY", "works/refused")], "topology -n 2 --link ibgda");
    let phrases = ["blueflame  the GPU maps", "record     it cannot map", "own    ibgda"];
    assert_mentions(&symheap(&mixed, over_ibgda), &phrases);
    let printed = symheap(&[], &format!("{over_ibgda} --doorbell record --json"));
    let first: serde_json::Value = printed.lines().next().unwrap().parse().unwrap();
    assert_eq!(first["ibgda"], serde_json::json!({"doorbell": "record", "reason": "it was named"}));
    let printed = symheap(&[], "topology -n 2 --link verbs");
    assert_mentions(&printed, &["passed over: the verbs link was named"]);
}

#[test]
fn doctor_shows_the_doorbell_and_why_or_the_obstacle() {
    let doctor = |variable| symheap(&[("DOUBLES_GPUS", "1"), variable], "doctor");
    assert_mentions(
        &doctor(("DOUBLES_IO_MEMORY", "refused")),
        &["doorbell record, since it cannot"],
    );
    assert_mentions(&doctor(("DOUBLES_NICS", "ib+no-devx")), &["IBGDA needs DEVX"]);
}
