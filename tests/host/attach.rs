//! Cross-memory attach is really used for ordinary buffers, and really given up.

use std::time::Duration;

use symheap::Lane::{Attach, Own, Staged};
use symheap::{Algorithm, Collective, Error, Lane, Op, Result, Team, World};
use symheap_cli::check;

use crate::support::seccomp::{self, Gate};
use crate::support::{Ranks, board, own_rank, process, skip};

/// Elements of a block: several rounds, the last of them short.
const LEN: usize = 300_001;

fn is_allowed_here() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let most = if rustix::process::geteuid().is_root() { 2 } else { 0 };
    let is_allowed = scope.trim().parse().unwrap_or(0) <= most;
    if !is_allowed {
        skip("Yama keeps the ranks from reading each other");
    }
    is_allowed
}

fn always(size: usize) -> Ranks {
    Ranks::new(size).env("SYMHEAP_ATTACH", "always")
}

fn block(from: usize, to: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (index << 8 | from << 4 | to) as u32).collect()
}

fn assert_exchanges(team: &Team, len: usize) {
    let (me, members) = (team.rank().index(), 0..team.size());
    let input: Vec<u32> = members.clone().flat_map(|to| block(me, to, len)).collect();
    let mut output = vec![0; input.len()];
    team.all_to_all(&input, &mut output).unwrap();
    assert!(output == Vec::from_iter(members.flat_map(|from| block(from, me, len))));
}

fn assert_passes_round(team: &Team) {
    const LONG: usize = 4 * LEN;
    let (me, size) = (team.rank().index(), team.size());
    let (next, before) = ((me + 1) % size, (me + size - 1) % size);
    let (sending, mut received) = (team.start_send(block(me, next, LONG), next), vec![0; LONG]);
    team.receive(&mut received, before).unwrap();
    sending.wait().unwrap();
    assert!(received == block(before, me, LONG));
}

fn assert_sums(team: &Team, len: usize) {
    let (input, mut sums) = (vec![1 << team.rank().index(); len], vec![0; len]);
    team.all_reduce(&input, &mut sums, Op::Sum).unwrap();
    assert!(sums == vec![(1 << team.size()) - 1; len]);
}

const USES: [fn(&Team); 3] =
    [|team| assert_exchanges(team, LEN), |team| assert_sums(team, LEN), assert_passes_round];

fn lanes_from(world: &World, rank: usize) -> Vec<Lane> {
    (0..world.size()).map(|to| world.topology().ordinary_lane(rank, to).unwrap()).collect()
}

#[test]
fn check_passes_with_every_ordinary_input_attached() {
    if is_allowed_here() {
        always(3).run(|world| {
            assert_eq!(lanes_from(&world, 1), [Attach, Own, Attach]);
            assert_eq!([world.topology().link(), world.topology().device_link()], [None; 2]);
            let outcomes = check::run(&world, &mut |_| {}).unwrap();
            assert!(outcomes.iter().all(|outcome| outcome.failures == 0), "{outcomes:#?}");
        });
    }
}

#[test]
fn by_default_only_large_calls_attach_and_when_off_it_is_not_even_tried() {
    if is_allowed_here() {
        Ranks::new(3).run(|world| {
            let (gate, pair) =
                (Gate::new(|| true), world.split(u64::from(own_rank() == 2), 0).unwrap());
            assert_eq!(gate.calls_in(|| assert_exchanges(&pair, 2000)), 0);
            assert_eq!(gate.calls_in(|| assert_exchanges(&world, 2000)), 0);
            // A read that had failed would show in the second call.
            (0..2).for_each(|_| assert_ne!(gate.calls_in(|| assert_exchanges(&world, LEN)), 0));
        });
    }
    Ranks::new(2).env("SYMHEAP_ATTACH", "off").run_unjoined(|| {
        let calls = Gate::new(|| true).calls_in(|| {
            let world = World::from_env().unwrap();
            USES.iter().for_each(|make| make(&world));
        });
        assert_eq!(calls, 0);
    });
}

#[test]
fn a_pair_tries_both_ways_and_its_ranks_need_not_agree() {
    const TRIES: usize = 5;
    if is_allowed_here() {
        Ranks::new(2).run(|world| {
            let (gate, me) = (Gate::new(|| true), own_rank());
            let (own, mut in_heap) = (block(me, 0, LEN), world.allocate(LEN).unwrap());
            in_heap.write(0, &own).unwrap();
            let reads_its_peer = |call: usize| {
                let mut all = vec![0; 2 * LEN];
                // Calls on the heap count apart, so rank 0 falls behind.
                let calls = gate.calls_in(|| match me == 0 && call < TRIES {
                    true => world.all_gather(&in_heap, &mut all).unwrap(),
                    false => world.all_gather(&own, &mut all).unwrap(),
                });
                assert!(all == [block(0, 0, LEN), block(1, 0, LEN)].concat());
                calls > 0
            };
            let reads = Vec::from_iter((0..3 * TRIES).map(reads_its_peer));
            let staged = TRIES + TRIES * me;
            assert_eq!(reads[..staged + TRIES], [vec![false; staged], vec![true; TRIES]].concat());
        });
    }
}

#[test]
fn only_the_teams_with_a_rank_that_is_denied_stage() {
    if is_allowed_here() {
        always(3).run_unjoined(|| {
            let me = own_rank();
            let gate = Gate::new(move || me != 2);
            let world = World::from_env().unwrap();
            assert_eq!(lanes_from(&world, 0), [Own, Attach, Attach]);
            assert_eq!(lanes_from(&world, 2), [Staged, Staged, Own]);
            // Rank 2 can still be read.
            assert_eq!(gate.calls_in(|| assert_exchanges(&world, LEN)) > 0, me != 2);
            assert_eq!(gate.calls_in(|| assert_passes_round(&world)) > 0, me != 2);
            if me != 2 {
                let pair = world.subset(0..2).unwrap();
                USES.iter().for_each(|make| assert_ne!(gate.calls_in(|| make(&pair)), 0));
            }
        });
    }
}

#[test]
fn a_refusal_after_start_up_spoils_no_call_and_ends_the_attempts() {
    for make in USES.into_iter().filter(|_| is_allowed_here()) {
        always(2).run(|world| {
            let gate = Gate::new(|| false);
            assert_ne!(gate.calls_in(|| make(&world)), 0);
            world.barrier().unwrap();
            assert_eq!(gate.calls_in(|| USES.iter().for_each(|make| make(&world))), 0);
        });
    }
}

#[test]
fn a_rank_is_read_by_the_id_that_it_has_in_the_readers_namespace() {
    const NESTED: &str = r#"[ $RANK = 0 ] || exec unshare -r --pid --kill-child "$@"; exec "$@""#;
    if is_allowed_here() {
        always(2).wrapped(&["sh", "-c", NESTED, "sh"]).run(|world| {
            assert_eq!(std::process::id() == 1, own_rank() == 1);
            assert_eq!([0, 1].map(|it| lanes_from(&world, it)), [[Own, Attach], [Staged, Own]]);
            let gate = Gate::new(|| true);
            for make in USES {
                assert_eq!(gate.calls_in(|| make(&world)) > 0, own_rank() == 0);
            }
        });
    }
}

/// Rank 0 owns the data, and rank 1 reads it.
type Read = fn(&Team, &mut [u32]) -> Result<()>;

const READS: [Read; 4] = [
    |team, data| team.broadcast_in_place(&mut data[..20_000], 0),
    |team, data| team.all_reduce(&data[..20_000], &mut vec![0; 20_000], Op::Sum),
    |team, data| {
        let sum = Collective::all_reduce(Op::Sum).algorithm(Algorithm::TwoShot);
        team.run_in_place(&sum, &mut data[..20_000])
    },
    |team, data| match team.rank().index() {
        0 => team.send(data, 1),
        _ => team.receive(data, 0).map(drop),
    },
];

#[test]
fn a_reader_that_stalls_never_returns_what_the_owner_wrote_after_giving_up() {
    let cases = READS.into_iter().flat_map(|read| [(read, true), (read, false)]);
    for (read, is_allowed) in cases.filter(|_| is_allowed_here()) {
        always(2).run(|world| {
            let mut data = vec![1; LEN];
            let error = if own_rank() == 1 {
                let _gate = Gate::new(move || {
                    board::wait_for("overwritten");
                    is_allowed
                });
                board::meet("ready", 0..2);
                read(&world, &mut data).unwrap_err()
            } else {
                board::meet("ready", 0..2);
                let error = read(&world.with_timeout(Duration::from_millis(200)), &mut data);
                data.fill(9);
                board::post("overwritten", "");
                error.unwrap_err()
            };
            assert!(matches!(&error, Error::Timeout { missing, .. } if *missing == [1]), "{error}");
            board::meet("done", 0..2);
        });
    }
}

#[test]
fn an_owner_that_is_killed_while_it_is_read_is_named() {
    for read in READS.into_iter().filter(|_| is_allowed_here()) {
        let rank = || {
            let world = World::from_env().unwrap();
            process::Peer::introduce_self();
            if own_rank() == 0 {
                std::thread::spawn(|| {
                    board::wait_for("reading");
                    process::kill_self()
                });
            } else {
                Gate::new(|| {
                    board::post("reading", "");
                    process::Peer::find(0).wait_until_gone();
                    true
                });
            }
            assert_eq!(read(&world, &mut vec![1; LEN]), Err(Error::died(0.into())));
        };
        always(2).supervise(rank, |job| {
            assert_eq!(Vec::from_iter(job.wait().unwrap().iter().map(|end| end.0)), [0]);
        });
    }
}

#[test]
fn ranks_that_are_all_denied_stage() {
    always(2).run_unjoined(|| {
        seccomp::deny();
        let world = World::from_env().unwrap();
        assert_eq!([0, 1].map(|it| lanes_from(&world, it)), [[Own, Staged], [Staged, Own]]);
        USES.iter().for_each(|make| make(&world));
    });
}
