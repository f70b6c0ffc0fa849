//! Where ranks listen, and what they tell each other.

use std::net::IpAddr;

use symheap::{Config, World};

use crate::footprint::listener;
use crate::hosts::Hosts;
use crate::support::{assert_mentions, assert_sums, own_rank};
use crate::{LARGE, over_tcp};

fn assert_listens_on(world: &World, address: &str) {
    assert_eq!(listener().ip(), address.parse::<IpAddr>().unwrap());
    assert_sums(world, LARGE);
}

#[test]
fn ranks_join_by_ipv6_and_with_ipv6_switched_off() {
    let hosts = Hosts::new(2);
    let on_loopback = hosts.ranks_after(&[0, 0], "export MASTER_ADDR=::1 SYMHEAP_LINK=tcp");
    on_loopback.run(|world| assert_listens_on(&world, "::1"));
    hosts.ranks(&[0, 0]).env("SYMHEAP_LINK", "tcp").run_unjoined(|| {
        let config = Config::new().address(own_rank(), 2, "[::1]:7000");
        assert_listens_on(&World::join(config).unwrap(), "::1");
    });
    let across = hosts.ranks_after(&[0, 1], "export MASTER_ADDR=fd77::1");
    across.run(|world| assert_listens_on(&world, &format!("fd77::{}", own_rank() + 1)));

    (0..2).for_each(|host| hosts.on(host, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6"));
    let across = hosts.ranks(&[0, 1]);
    across.run(|world| assert_listens_on(&world, &format!("10.77.0.{}", own_rank() + 1)));
}

#[test]
fn hosts_whose_own_names_are_loopback_addresses_join() {
    const NAMES: &str = r#"
        names=$TEST_BOARD/names-$RANK
        if [ "$RANK" = 1 ]
        then printf '127.0.1.1 second\n10.77.0.1 first\n'
        else printf '127.0.1.1 first\n10.77.0.2 second\n'
        fi >"$names"
        mount --bind "$names" /etc/hosts
        unset LOCAL_WORLD_SIZE
        export MASTER_ADDR=first"#;
    Hosts::new(2).ranks_after(&[0, 1, 0], NAMES).run(|world| {
        assert_listens_on(&world, if own_rank() == 1 { "10.77.0.2" } else { "0.0.0.0" });
    });
}

#[test]
fn settings_pick_the_interface_the_address_and_the_ports() {
    let hosts = Hosts::new(2);
    for host in 0..2 {
        let script = format!(
            "ip link add fast0 up type veth peer name fast1; ip link set fast1 up
             ip address add 10.78.0.{}/32 dev fast0; ip route add 10.78.0.0/24 dev eth0",
            host + 1
        );
        hosts.on(host, &script);
    }
    let by_interface = hosts.ranks(&[0, 1, 1]).env("SYMHEAP_TCP_INTERFACE", " fast0");
    by_interface.env("SYMHEAP_TCP_PORTS", "7000-7001").run(|world| {
        assert!((7000..=7001).contains(&listener().port()));
        assert_listens_on(&world, if own_rank() == 0 { "10.78.0.1" } else { "10.78.0.2" });
    });
    hosts.ranks(&[0, 1]).run_unjoined(|| {
        let address = ["10.78.0.1", "fd77::2"][own_rank()];
        let config = Config::new().tcp_address(address.parse().unwrap()).tcp_ports(7002..=7002);
        let world = World::join(config).unwrap();
        assert_eq!(listener().port(), 7002);
        assert_listens_on(&world, address);
    });
}

#[test]
fn a_wrong_address_or_too_few_ports_fail_all_ranks_with_the_remedy() {
    let hosts = Hosts::new(2);
    let wrong = "[ $RANK = 0 ] || export SYMHEAP_TCP_ADDRESS=10.77.0.1 SYMHEAP_TCP_PORTS=7000";
    hosts.ranks_after(&[0, 1], wrong).run_unjoined(|| {
        let phrases = ["rank 0 cannot reach rank 1 at 10.77.0.1:7000", "SYMHEAP_TCP_ADDRESS"];
        assert_mentions(&World::from_env().unwrap_err(), &phrases);
    });
    hosts.ranks(&[0, 1, 1]).env("SYMHEAP_TCP_PORTS", 7001).run_unjoined(|| {
        assert_mentions(&World::from_env().unwrap_err(), &["7001", "taken", "SYMHEAP_TCP_PORTS"]);
    });
}

#[test]
fn a_bad_setting_is_named() {
    for (name, value, expected) in [
        ("SYMHEAP_TCP_INTERFACE", "pigeon0", "lo"),
        ("SYMHEAP_TCP_ADDRESS", "127.0.0.1:80", "without a port"),
        ("SYMHEAP_TCP_ADDRESS", "::", "one host"),
        ("SYMHEAP_TCP_ADDRESS", "fe80::1", "not link-local"),
        ("SYMHEAP_TCP_PORTS", "9-7", "rising"),
        ("SYMHEAP_TCP_PORTS", "70000", "port"),
    ] {
        over_tcp(2).env(name, value).run_unjoined(|| {
            assert_mentions(&World::from_env().unwrap_err(), &[name, value, expected]);
        });
    }
}
