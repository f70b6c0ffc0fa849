//! Settings as people and scripts write them.

use std::time::Duration;

use symheap::{Config, Error, Simd, World};

use crate::support::{Ranks, assert_mentions, assert_sums, own_rank};

/// Shell that gives rank 1 alone the variable `$1` with the value `$2`.
const ON_RANK_1: &str = r#"[ "$RANK" != 1 ] || export "$1=$2"; shift 2; exec "$@""#;

fn heap_limit(world: &World) -> usize {
    match world.allocate::<u8>(usize::MAX) {
        Err(Error::OutOfMemory { limit, .. }) => limit,
        other => panic!("{other:?}"),
    }
}

#[test]
fn letter_case_spaces_and_carriage_returns_are_forgiven() {
    let pad = r#"export RANK=" $RANK " WORLD_SIZE="$WORLD_SIZE$1" MASTER_PORT=" $MASTER_PORT$1"; shift; exec "$@""#;
    Ranks::new(2)
        .wrapped(&["sh", "-c", pad, "sh", "\r"])
        .env("SYMHEAP_DRIVER", " HOST\r")
        .env("SYMHEAP_LINK", "Auto ")
        .env("SYMHEAP_SIMD", "\tPortable\r\n")
        .env("SYMHEAP_TIMEOUT", " 61.5\r")
        .env("SYMHEAP_THREADS", "3 ")
        .env("SYMHEAP_HEAP_LIMIT", " 48 mib\r")
        .run(|world| {
            assert_eq!((world.size(), world.driver(), world.simd()), (2, "host", Simd::Portable));
            assert_eq!(
                (world.timeout(), world.matmul_threads()),
                (Duration::from_millis(61_500), 3)
            );
            assert_eq!(heap_limit(&world), 48 << 20);
            assert_sums(&world, 100);
        });
}

#[test]
fn a_blank_variable_counts_as_unset() {
    for blank in ["", " \r"] {
        let names = ["DRIVER", "LINK", "SIMD", "TIMEOUT", "THREADS", "HEAP_LIMIT"];
        let ranks = names
            .iter()
            .fold(Ranks::new(2), |ranks, name| ranks.env(&format!("SYMHEAP_{name}"), blank));
        ranks.run(|world| {
            assert_eq!(world.timeout(), Duration::from_secs(600));
            assert_sums(&world, 100);
        });
    }
}

#[test]
fn what_the_program_sets_overrides_the_environment() {
    Ranks::new(2).env("SYMHEAP_THREADS", "many").env("SYMHEAP_HEAP_LIMIT", "1G").run_unjoined(
        || {
            let config = Config::new().threads(2).heap_limit(32 << 20).timeout(Duration::MAX);
            let world = World::join(config).unwrap();
            assert_eq!((world.matmul_threads(), world.timeout()), (2, Duration::MAX));
            assert_eq!(heap_limit(&world), 32 << 20);
        },
    );
}

#[test]
fn one_ranks_bad_setting_fails_all_with_its_cause() {
    let foreign_simd = if cfg!(target_arch = "x86_64") { "neon" } else { "avx2" };
    let cases: [(&str, &str, &[&str]); 13] = [
        ("SYMHEAP_DRIVER", "cuda", &["SYMHEAP_DRIVER", "\"cuda\"", "host, nvidia"]),
        ("SYMHEAP_DRIVER", "musa", &["musa driver is unavailable"]),
        ("SYMHEAP_LINK", "pigeon", &["SYMHEAP_LINK", "\"pigeon\"", "tcp"]),
        ("SYMHEAP_SIMD", "sse", &["SYMHEAP_SIMD", "\"sse\"", "portable"]),
        ("SYMHEAP_SIMD", foreign_simd, &[foreign_simd, "unavailable"]),
        ("SYMHEAP_TIMEOUT", "0", &["SYMHEAP_TIMEOUT", "positive"]),
        ("SYMHEAP_TIMEOUT", "10min", &["SYMHEAP_TIMEOUT", "\"10min\"", "seconds"]),
        ("SYMHEAP_THREADS", "0", &["SYMHEAP_THREADS", "from 1"]),
        ("SYMHEAP_THREADS", "-2", &["SYMHEAP_THREADS", "\"-2\""]),
        ("SYMHEAP_HEAP_LIMIT", "lots", &["SYMHEAP_HEAP_LIMIT", "\"lots\"", "bytes"]),
        ("SYMHEAP_HEAP_LIMIT", "0", &["SYMHEAP_HEAP_LIMIT"]),
        ("SYMHEAP_HEAP_LIMIT", "64K", &["SYMHEAP_HEAP_LIMIT", "65536"]),
        ("SYMHEAP_HEAP_LIMIT", "1000T", &["SYMHEAP_HEAP_LIMIT", "at most"]),
    ];
    for (name, value, phrases) in cases {
        Ranks::new(3).wrapped(&["sh", "-c", ON_RANK_1, "sh", name, value]).run_unjoined(|| {
            let error = World::from_env().unwrap_err();
            assert_mentions(&error, phrases);
            assert!(own_rank() == 1 || error.ranks() == [1], "{error}");
        });
    }
}

#[test]
fn a_place_in_the_job_that_makes_no_sense_is_refused() {
    for (name, value) in [
        ("RANK", "2"),
        ("RANK", "-1"),
        ("WORLD_SIZE", "0"),
        ("MASTER_PORT", "65536"),
        ("MASTER_PORT", ""),
    ] {
        Ranks::new(2).wrapped(&["env", &format!("{name}={value}")]).run_unjoined(|| {
            let error = World::from_env().unwrap_err();
            assert!(
                matches!(&error, Error::Setting { name: named, .. } if named == name),
                "{error}"
            );
        });
    }
    for (rank, size, address) in
        [(2, 2, "127.0.0.1:1"), (0, 0, "127.0.0.1:1"), (0, 2, "127.0.0.1"), (0, 2, "::1")]
    {
        let error = World::join(Config::new().address(rank, size, address)).unwrap_err();
        assert!(matches!(error, Error::Setting { .. }), "{error}");
    }
}
