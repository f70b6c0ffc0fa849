//! When the network splits a team, at most one side goes on.

use symheap::{Error, World};

use crate::LARGE;
use crate::hosts::Hosts;
use crate::support::{assert_sums, board, own_rank};

/// Ranks at `places` run `after_the_cut` once a wait for the next rank has failed.
fn split(places: &[usize], cut: impl Fn(&Hosts), after_the_cut: impl Fn(&World)) {
    let (hosts, size) = (Hosts::new(places.iter().max().unwrap() + 1), places.len());
    let rank = || {
        let world = World::from_env().unwrap();
        assert_sums(&world, LARGE);
        board::post(&format!("ready-{}", own_rank()), "");
        let error = world.receive(&mut [0], (own_rank() + 1) % size).unwrap_err();
        assert!(matches!(error, Error::Died { .. }), "{error}");
        after_the_cut(&world);
        board::meet("ended", 0..size);
    };
    hosts.ranks(places).supervise(rank, |job| {
        (0..size).for_each(|rank| board::wait_for(&format!("ready-{rank}")));
        cut(&hosts);
        assert_eq!(job.wait().unwrap(), []);
    });
}

#[test]
fn the_majority_goes_on_without_the_host_of_rank_0() {
    let cut = |hosts: &Hosts| hosts.on_switch("ip link set port0 nomaster");
    split(&[0, 0, 1, 1, 2], cut, |world| match world.shrink() {
        Ok(team) => {
            assert_eq!(team.members(), [2, 3, 4]);
            assert_sums(&team, LARGE);
        }
        Err(error) => {
            assert!(own_rank() < 2 && matches!(error, Error::Minority { size: 5, .. }), "{error}");
            assert_eq!(error.ranks(), [2, 3, 4]);
        }
    });
}

#[test]
fn of_two_ranks_that_lose_only_each_other_one_stays() {
    let cut = |hosts: &Hosts| {
        hosts.on_switch("for port in port0 port1; do bridge link set dev $port isolated on; done");
    };
    split(&[0, 1, 2, 2, 2], cut, |world| match world.shrink() {
        Ok(team) => {
            assert!(
                team.members() == [0, 2, 3, 4] || team.members() == [1, 2, 3, 4],
                "{:?}",
                team.members()
            );
            assert_sums(&team, LARGE);
        }
        Err(error) => assert!(own_rank() < 2 && matches!(error, Error::Excluded { .. }), "{error}"),
    });
}

#[test]
fn a_firewall_that_resets_the_connections_does_not_let_both_sides_go_on() {
    const FILTER: &str = "nft 'add table inet cut
        add chain inet cut in { type filter hook input priority 0; }
        add rule inet cut in iif eth0 tcp flags & rst == 0 reject with tcp reset'";
    let cut = |hosts: &Hosts| (0..2).for_each(|host| hosts.on(host, FILTER));
    split(&[0, 1, 1], cut, |world| match world.shrink() {
        Ok(team) => {
            assert_eq!(team.members(), [1, 2]);
            assert_sums(&team, LARGE);
        }
        Err(error) => {
            assert!(own_rank() == 0 && matches!(error, Error::Minority { .. }), "{error}")
        }
    });
}
