//! What a tuning file changes, and what it must not.

use std::fs;
use std::path::PathBuf;

use symheap::Algorithm::{Direct, Doubling, Eager, Pull, Staged, Tree, TwoShot, Unfused};
use symheap::{Algorithm, Collective, Config, Error, Matmul, Op, Product, RmsNorm, Team, World};

use crate::support::{Ranks, assert_mentions, assert_sums, board, own_rank};

const VERSION_1: &str = include_str!("../fixtures/tuning-v1.json");

/// Gives this rank a file of its own.
fn tuned(text: impl AsRef<[u8]>) -> Config {
    let path: PathBuf = board::directory().join(format!("tuning-{}.json", own_rank()));
    fs::write(&path, text).unwrap();
    Config::new().tuning(path)
}

/// Without the name of the CPU, which would earn a warning.
fn version_1() -> String {
    VERSION_1.replace(r#""cores": "own", "cpu": "Example 9000", "simd": "avx2""#, "")
}

fn of_sum(team: &Team, bytes: usize) -> Algorithm {
    let mut sums = vec![0.0; bytes / 4];
    team.all_reduce(&vec![1.5_f32; bytes / 4], &mut sums, Op::Sum).unwrap();
    assert!(sums.iter().all(|&sum| sum == 1.5 * team.size() as f32));
    team.last_algorithm().unwrap()
}

#[test]
fn a_call_takes_its_own_entry_or_the_nearest_or_the_default() {
    Ranks::new(2).run_unjoined(|| {
        let world = World::join(tuned(version_1())).unwrap();
        let sizes = [124, 128, 256, 508, 516, 1024, 1200, 1400, 1600];
        let chosen = [Eager, TwoShot, TwoShot, TwoShot, Doubling, Doubling, Doubling, Eager, Eager];
        for _ in 0..2 {
            assert_eq!(sizes.map(|bytes| of_sum(&world, bytes)), chosen);
        }
        let used = |outcome: symheap::Result<()>| outcome.map(|()| world.last_algorithm()).unwrap();
        let named = &Collective::all_reduce(Op::Sum).algorithm(Eager);
        assert_eq!(used(world.run(named, &[0.0_f32; 64], &mut [0.0; 64])), Some(Eager));
        assert_eq!(used(world.all_reduce(&[0; 64], &mut [0; 64], Op::Sum)), Some(Eager));
        assert_eq!(used(world.all_reduce_in_place(&mut [0.0_f32; 64], Op::Max)), Some(Direct));
        // A size is that of the full buffer.
        assert_eq!(used(world.all_gather(&[0_u8; 64], &mut [0; 128])), Some(Direct));
        assert_eq!(used(world.all_gather(&[0_u8; 257], &mut [0; 514])), Some(Eager));
        assert_eq!(used(world.broadcast_in_place(&mut [0_u64; 32], 1)), Some(Tree));
        assert_eq!(used(world.barrier()), Some(Doubling));
    });
}

#[test]
fn a_team_takes_only_the_entries_for_its_size_and_link() {
    for (link, of_pair, of_all) in [("auto", TwoShot, Eager), ("tcp", Eager, Direct)] {
        Ranks::new(3).env("SYMHEAP_LINK", link).run_unjoined(|| {
            let world = World::join(tuned(version_1())).unwrap();
            assert_eq!(of_sum(&world, 256), of_all);
            if world.rank() != 1 {
                assert_eq!(of_sum(&world.subset([2, 0]).unwrap(), 256), of_pair);
            }
        });
    }
}

#[test]
fn fused_ops_follow_the_sides_that_ranks_share_and_keep_their_bits() {
    fn run(team: &Team) -> ([Option<Algorithm>; 3], Vec<u32>) {
        let mut rng = fastrand::Rng::with_seed(own_rank() as u64);
        let mut values = |len| Vec::from_iter((0..len).map(|_| rng.f32() - 0.5));
        // Rank 1's own side is far from that of any entry.
        let own = [32, 300][own_rank()];
        let (mut wide, mut summed) = (vec![0.0; 8 * own], vec![0.0; 4 * 16]);
        let products = &mut [Product::new(values(32 * own), &mut wide, own)];
        team.all_gather_matmul(&Matmul::new(8, 32), &values(4 * 32), products, None).unwrap();
        let of_gather = team.last_algorithm();
        let product = &mut Product::new(values(own * 16), &mut summed, 16);
        team.matmul_reduce_scatter(&Matmul::new(8, own), &values(8 * own), product).unwrap();
        let of_scatter = team.last_algorithm();
        let (mut residual, mut normal) = (vec![0.25; 64], vec![0.0; 64]);
        let norm = &RmsNorm::new(1e-5);
        team.all_reduce_rms_norm(norm, &values(64), &mut residual, &[1.5; 16], &mut normal)
            .unwrap();
        let all = [wide, summed, residual, normal].concat();
        (
            [of_gather, of_scatter, team.last_algorithm()],
            all.into_iter().map(f32::to_bits).collect(),
        )
    }
    Ranks::new(2).run_unjoined(|| {
        let (defaults, expected) = run(&World::from_env().unwrap());
        let (chosen, found) = run(&World::join(tuned(version_1())).unwrap());
        assert_eq!(defaults, [Pull, Pull, Eager].map(Some));
        assert_eq!(chosen, [Unfused, Staged, Unfused].map(Some));
        assert_eq!(found, expected);
    });
}

#[test]
fn the_unfused_pair_finds_shapes_that_differ_but_have_as_many_bytes() {
    Ranks::new(2).run(|world| {
        let [m, k] = [[2, 4], [4, 2]][own_rank()];
        let products = &mut [Product::new(vec![0.0_f32; k], vec![0.0; m], 1)];
        let matmul = Matmul::new(m, k).algorithm(Unfused);
        let error = world.all_gather_matmul(&matmul, &[0.0; 4], products, None).unwrap_err();
        assert_mentions(&error, &["the m of all-gather-matmul", "2 against 4"]);
    });
}

#[test]
fn ranks_join_only_with_the_same_choices() {
    Ranks::new(2).run_unjoined(|| {
        let on_rank_1 = |odd: &dyn Fn() -> Config| {
            World::join(if own_rank() == 1 { odd() } else { tuned(version_1()) })
        };
        let other_choice = || tuned(version_1().replace("tree", "direct"));
        for (odd, words) in [(&other_choice as &dyn Fn() -> _, "tuning-1"), (&Config::new, "none")]
        {
            let error = on_rank_1(odd).unwrap_err();
            assert!(matches!(error, Error::Mismatch { .. }), "{error}");
            assert_mentions(&error, &["SYMHEAP_TUNING", "tuning-0.json", words, "same settings"]);
        }
        let retyped = version_1().replace("two-shot", " Two_Shot").replace("0.312", "9");
        let world = on_rank_1(&|| tuned(format!("\u{feff}{}", retyped.replace('\n', "\r\n"))));
        assert_eq!(of_sum(&world.unwrap(), 256), TwoShot);
    });
}

#[test]
fn one_ranks_bad_file_fails_all_with_its_cause() {
    let good = version_1();
    let edits = [
        (r#""version": 1"#, r#""version": 2, "teams": 0"#, "needs a newer symheap"),
        ("symheap-tuning", "other", r#"its format is "other""#),
        (r#""tree""#, r#""ring-9""#, r#"algorithm cannot be "ring-9""#),
        (r#""tree""#, r#""pull""#, "in entry 9 for teams of 2"),
        (r#""staged""#, r#""copy-engine""#, "no copy-engine algorithm on the host"),
        (r#""in_place""#, r#""inplace""#, "unknown field `inplace`"),
        ("1600", "1024", "the same all-reduce as entry 3"),
        ("1600", "-1", "at line 22"),
        (r#""bytes": 1600"#, r#""m": 16"#, "all-reduce needs `bytes`"),
        (r#""dtype": "i32", "#, "", "reduce needs a `dtype`"),
        (r#""depth": 512"#, r#""depth": 513"#, "a tile of 513 × 512"),
        (r#""domains": 3"#, r#""domains": 4"#, "no teams of 3"),
    ];
    let mut cases = Vec::from_iter(edits.map(|(old, new, words)| (good.replace(old, new), words)));
    cases.extend([
        (good[..good.len() / 2].to_owned(), "damaged"),
        (String::new(), "empty"),
        (good.clone() + &" ".repeat(4 << 20), "limit of 4 MiB"),
    ]);
    Ranks::new(2).run_unjoined(|| {
        for (text, words) in cases {
            let error = World::join(tuned([&good, &text][own_rank()])).unwrap_err();
            assert_mentions(&error, &["rank 1 cannot use", "tuning-1.json", words, "symheap tune"]);
        }
    });
}

#[test]
fn a_missing_file_is_an_error_unless_the_program_asks_for_none() {
    Ranks::new(1).env("SYMHEAP_TUNING", " missing.json\r").run_unjoined(|| {
        assert_mentions(&World::from_env().unwrap_err(), &[r#""missing.json": No such file"#]);
        assert_sums(&World::join(Config::new().tuning("")).unwrap(), 1);
    });
}
