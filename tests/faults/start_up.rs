//! Start-up works, or fails on all ranks with its cause.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use rustix::process::Resource;
use symheap::{Config, Error, Launcher, World};

use crate::assert_timed_out;
use crate::support::{Ranks, assert_mentions, assert_sums, board, job, own_rank, process};

/// Far below the ranks' timeout, so that a rank which sits that out is noticed.
const PROMPTLY: Duration = Duration::from_secs(10);

#[test]
fn a_rank_that_cannot_create_its_heap_is_named_on_all_with_the_cause() {
    for culprit in [2, 0] {
        Ranks::new(4).run_unjoined(|| {
            if own_rank() == culprit {
                process::limit(Resource::Fsize, 32 << 20);
            }
            let error = World::from_env().unwrap_err();
            assert_eq!(error.ranks(), [culprit], "{error}");
            assert_mentions(&error, &["heap", "33554432", "ulimit -f"]);
        });
    }
}

#[test]
fn a_rank_that_never_starts_is_listed_at_the_deadline() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    for absent in [2, 0] {
        Ranks::new(4).exclusive().run_unjoined(|| {
            board::meet("ready", 0..4);
            if own_rank() != absent {
                let start = Instant::now();
                assert_timed_out(World::join(Config::new().timeout(TIMEOUT)), &[absent]);
                assert!(start.elapsed() < PROMPTLY);
            }
        });
    }
}

#[test]
fn few_descriptors_suffice_or_all_ranks_name_the_limit() {
    const SIZE: usize = 16;
    const REFUSED: i32 = 3;
    for open_files in [32, 24] {
        let rank = || {
            process::limit(Resource::Nofile, open_files);
            match World::from_env() {
                Ok(world) => assert_sums(&world, 100_000),
                Err(error) => {
                    assert_mentions(&error, &[&open_files.to_string(), "open files", "ulimit -n"]);
                    std::process::exit(REFUSED);
                }
            }
        };
        Ranks::new(SIZE).supervise(rank, |job| {
            let codes: Vec<_> = job.wait().unwrap().iter().map(|(_, end)| end.code()).collect();
            assert!(codes.is_empty() || codes == [Some(REFUSED); SIZE], "{codes:?}");
            println!("with {open_files} open files, {} ranks gave up", codes.len());
        });
    }
}

#[test]
fn the_heaps_fit_an_address_space_limit() {
    // Every rank is limited, and then only one.
    for limited in [0..4, 1..2] {
        Ranks::new(4).run_unjoined(|| {
            if limited.contains(&own_rank()) {
                process::limit(Resource::As, 4 << 30);
            }
            let world = World::from_env().unwrap();
            let _buffer = world.allocate::<u8>(100 << 20).unwrap();
            assert_sums(&world, 100_000);
            assert_mentions(&world.allocate::<u8>(4 << 30).unwrap_err(), &["SYMHEAP_HEAP_LIMIT"]);
        });
    }
}

#[test]
fn heaps_that_exceed_an_address_space_limit_are_an_error_on_all() {
    // First the rank's own heap is too large, and then only all of them together.
    for heap_limit in ["8G", "2G"] {
        Ranks::new(4).env("SYMHEAP_HEAP_LIMIT", heap_limit).run_unjoined(|| {
            if own_rank() == 1 {
                process::limit(Resource::As, 4 << 30);
            }
            let error = World::from_env().unwrap_err();
            assert_mentions(&error, &["rank 1 ", "SYMHEAP_HEAP_LIMIT", "ulimit -v"]);
        });
    }
}

#[test]
fn a_port_that_is_taken_is_a_prompt_error_with_its_address() {
    Ranks::new(1).exclusive().run_unjoined(|| {
        let squatter = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (taken, start) = (squatter.local_addr().unwrap(), Instant::now());
        let joined = World::join(Config::new().address(0, 2, taken.to_string()));
        let launched = Launcher::new(2).port(taken.port()).spawn(|_| Command::new("true"));
        for error in [joined.unwrap_err(), launched.unwrap_err()] {
            assert!(matches!(error, Error::System { .. }), "{error}");
            assert_mentions(&error, &[&taken.to_string()]);
        }
        assert!(start.elapsed() < PROMPTLY);
    });
}

#[test]
fn jobs_that_start_at_once_never_mix_their_ranks() {
    const JOBS: u64 = 8;
    let run_job = |number: u64| {
        Ranks::new(3).env("JOB_NUMBER", number).run(|world| {
            let (own, mut all) = (std::env::var("JOB_NUMBER").unwrap().parse().unwrap(), [JOBS; 3]);
            world.all_gather::<u64>(&[own], &mut all).unwrap();
            assert_eq!(all, [own; 3]);
        });
    };
    if job::is_rank() {
        return run_job(0);
    }
    let (test, together) = (std::thread::current(), &Barrier::new(JOBS as usize));
    std::thread::scope(|scope| {
        for number in 0..JOBS {
            // The harness finds the test by its thread's name.
            let thread = std::thread::Builder::new().name(test.name().unwrap().to_owned());
            let start = move || {
                together.wait();
                run_job(number);
            };
            thread.spawn_scoped(scope, start).unwrap();
        }
    });
}

fn connect_to_rank_0() -> TcpStream {
    let (port, mut stream) = (std::env::var("MASTER_PORT").unwrap().parse().unwrap(), None);
    board::poll_until("rank 0 to listen", || {
        stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok();
        stream.is_some()
    });
    stream.unwrap()
}

#[test]
fn stray_clients_are_dropped_and_hold_nothing_up() {
    Ranks::new(3).exclusive().run_unjoined(|| {
        let (start, mut strays) = (Instant::now(), Vec::new());
        match own_rank() {
            0 => {}
            1 => {
                drop(connect_to_rank_0());
                strays = vec![connect_to_rank_0(), connect_to_rank_0()];
                strays[1].write_all(b"GET").unwrap();
                board::post("strays connected", "");
            }
            _ => board::wait_for("strays connected"),
        }
        let world = World::from_env().unwrap();
        assert!(start.elapsed() < PROMPTLY);
        for mut stray in strays {
            stray.set_read_timeout(Some(world.timeout())).unwrap();
            let end = stray.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
        }
        assert_sums(&world, 10);
    });
}
