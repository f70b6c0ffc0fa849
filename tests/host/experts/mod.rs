//! Expert dispatch and combine.

mod failures;
mod model;
mod rig;

use std::time::Duration;

use fastrand::Rng;
use symheap::{
    Batches, Bf16, Config, DType, ExpertLayout, F8E4M3, Hooks, Simd, Team, Tokens, World,
};

use crate::footprint::assert_allocates_nothing;
use crate::support::{Ranks, Transport, assert_sums, board, is_long_run, own_rank};
use model::{Layer, Routing, encode};
use rig::{Rig, check_random_layers};

/// Runs `check` on the first one, two and so on of the world's ranks.
fn on_teams_from(least: usize, world: &World, check: impl Fn(&Team)) {
    for size in least.max(world.rank().index() + 1)..=world.size() {
        check(&world.subset(0..size).unwrap());
    }
}

#[test]
fn ragged_layers_match_one_process_on_1_to_8_ranks() {
    let layers = if is_long_run() { 100 } else { 4 };
    Ranks::new(8).run(|world| on_teams_from(1, &world, |team| check_random_layers(team, layers)));
}

#[test]
fn ragged_layers_match_one_process_through_links() {
    let (size, layers) = if is_long_run() { (8, 40) } else { (4, 3) };
    for transport in [Transport::Link, Transport::Tcp] {
        Ranks::new(size).run_unjoined(|| {
            on_teams_from(2, &transport.join(), |team| check_random_layers(team, layers));
        });
    }
    Ranks::new(3).env("SYMHEAP_LINK", "tcp").run(|world| check_random_layers(&world, layers));
}

#[test]
fn a_models_layer_is_right_when_one_rank_gets_every_token() {
    for &transport in if is_long_run() { &Transport::ALL[..] } else { &[Transport::Tcp] } {
        Ranks::new(3).run_unjoined(|| {
            let (world, layer) = (transport.join(), Layer::new(3, [12, 4, 7169, 25], DType::Bf16));
            let mut rig = Rig::new(&world, layer, 1);
            let mut sources = layer.sources(Routing::Full, 1);
            // Rank 1 then has too many rows for the cache, and for the outbox of its link.
            for (slot, id) in sources.iter_mut().flat_map(|it| &mut it.ids).enumerate() {
                *id = 4 + slot as i64 % 4;
            }
            rig.dispatch(&sources, None);
            rig.combine(&sources, 0, None);
            rig.combine(&sources, 1, Some(&mut || ()));
        });
    }
}

#[test]
fn each_of_1000_rounds_gives_its_own_result_while_a_rank_sleeps() {
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            // The gaps make the first's results long enough to be read where they are, and the second's
            // tokens are so too.
            let gapped = Layer { align: 256, ..Layer::new(3, [6, 2, 16, 4], DType::F32) };
            let layers = [gapped, Layer::new(3, [4, 1, 1030, 4], DType::F32)];
            let (world, same_on_all) = (transport.join(), &mut Rng::with_seed(7));
            let mut rigs = layers.map(|layer| Rig::new(&world, layer, 2));
            for number in 0..1000 {
                let mut doze = || {
                    if world.rank() == number / 100 % 3 && fastrand::u8(..25) == 0 {
                        std::thread::sleep(Duration::from_micros(fastrand::u64(..2000)));
                    }
                };
                doze();
                let routing = if number % 3 == 0 { Routing::Full } else { Routing::Ragged };
                let which = usize::from(number % 200 >= 190);
                let sources = layers[which].sources(routing, number as u64);
                rigs[which].round(&sources, same_on_all, &mut doze);
            }
        });
    }
}

#[test]
fn other_calls_and_other_experts_run_between_the_halves() {
    for transport in Transport::ALL {
        Ranks::new(3).run_unjoined(|| {
            let (world, layer) = (transport.join(), Layer::new(3, [7, 3, 200, 9], DType::F16));
            let [mut outer, mut inner] = [3, 4].map(|seed| Rig::new(&world, layer, seed));
            let [rng, inner_rng] = &mut [5, 6].map(Rng::with_seed);
            for seed in 0..8 {
                outer.round(&layer.sources(Routing::Ragged, seed), rng, &mut || {
                    let sources = layer.sources(Routing::Ragged, inner_rng.u64(..));
                    inner.round(&sources, inner_rng, &mut || assert_sums(&world, 5000));
                    // More than a rank remembers.
                    (0..seed / 7 * 70).for_each(|_| world.barrier().unwrap());
                });
            }
        });
    }
}

#[test]
fn a_half_waits_for_no_more_than_the_peers_send_half() {
    for transport in Transport::ALL {
        Ranks::new(2).run_unjoined(|| {
            let (world, layer) = (transport.join(), Layer::new(2, [4, 2, 4096, 8], DType::F32));
            let (mut rig, sources) = (Rig::new(&world, layer, 5), layer.sources(Routing::Full, 5));
            for call in ["dispatch", "combine"] {
                // Rank 1 makes both its halves while rank 0 is between its own.
                let (sent, received) = (format!("{call}-sent"), format!("{call}-received"));
                let mut between = || {
                    if world.rank() == 0 {
                        board::post(&sent, "");
                        board::wait_for(&received);
                    }
                };
                if world.rank() == 1 {
                    board::wait_for(&sent);
                }
                match call {
                    "dispatch" => rig.dispatch(&sources, Some(&mut between)),
                    _ => rig.combine(&sources, 0, Some(&mut between)),
                }
                board::post(&received, "");
            }
            world.barrier().unwrap();
        });
    }
}

#[test]
fn every_instruction_set_gives_the_same_bits_for_unusual_numbers() {
    let paths = Vec::from_iter(Simd::ALL.iter().filter(|simd| simd.is_available()));
    let unusual = [0.0, -0.0, f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 32768.0];
    Ranks::new(paths.len()).run_unjoined(|| {
        let world = World::join(Config::new().simd(*paths[own_rank()])).unwrap();
        let formats = [None, Some(DType::F8E4M3), Some(DType::F8E5M2)];
        // Each with a subnormal number of its own.
        for (dtype, tiny) in [(DType::F32, 3), (DType::Bf16, 3 << 16), (DType::F16, 0x3440_0000)] {
            for fp8 in formats {
                let layer = Layer { fp8, ..Layer::new(world.size(), [9, 5, 1350, 6], dtype) };
                let mut sources = layer.sources(Routing::Full, 6);
                for token in sources.iter_mut().flat_map(|it| it.values.chunks_mut(1350)) {
                    token[..128].fill(0.0);
                    token[128..256].fill(f32::from_bits(tiny));
                    (2..).zip(unusual).for_each(|(block, value)| token[block * 129] = value);
                    token[1343..].copy_from_slice(&unusual);
                }
                let mut rig = Rig::new(&world, layer, 6);
                for _repeat in 0..3 {
                    rig.dispatch(&sources, None);
                    rig.combine(&sources, 0, None);
                }
            }
        }
    });
}

#[test]
fn a_sum_follows_the_order_of_the_ids_and_rounds_once() {
    Ranks::new(3).run(|world| {
        let experts = world.experts(&ExpertLayout::new(3, 3, 1, 3, DType::Bf16)).unwrap();
        let ids = [0, 1, 2, 0, 2, 1, 1, 1, 1];
        let mut batches = Batches::new(vec![Bf16::default(); experts.capacity()], [0]);
        experts.dispatch(&Tokens::new([Bf16::default(); 3], ids), &mut batches).unwrap();
        // In f32 the 1 is lost beside 2^30. In bf16 each 2^-8 would be lost beside 1.
        let result = [2_f32.powi(30), 1.0, -(2_f32.powi(30))][world.rank().index()];
        batches.rows.fill(Bf16::from_f32(result));
        let (small, mut output) = (2_f32.powi(-8), [Bf16::default(); 3]);
        let weights = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, small, small];
        experts.combine(&batches.rows, &weights, &mut output).unwrap();
        assert_eq!(output.map(Bf16::to_f32), [0.0, 1.0, 1.0 + 2.0 * small]);
    });
}

#[test]
fn started_calls_own_their_buffers_and_run_in_order() {
    Ranks::new(2).run_unjoined(|| {
        let hooks = Hooks { first_count: (1 << 32) - 9, ..Hooks::default() };
        let world = World::join(Config::new().hooks(hooks)).unwrap();
        let layer = Layer { fp8: Some(DType::F8E4M3), ..Layer::new(2, [3, 2, 130, 5], DType::F32) };
        let (experts, me) = (world.experts(&layer.layout()).unwrap(), world.rank().index());
        let (sources, rows) = (layer.sources(Routing::Full, 8), experts.capacity());
        let ((arrivals, counts), own) = (layer.arrivals(&sources, me), &sources[me]);
        let mut results = vec![0.0; rows * 130];
        for it in &arrivals {
            let result = layer.result(layer.token(&sources[it.rank], it.token), it.expert, 0);
            results[it.row * 130..][..130].copy_from_slice(&result);
        }
        let batches = Batches::new(vec![F8E4M3::default(); rows * 130], vec![0; counts.len()]);
        let tokens = Tokens::new(own.values.clone(), own.ids.clone());
        let dispatch = experts.start_dispatch(tokens, batches.scales(vec![0.0; rows * 2]));
        let combine = experts.start_combine(results, own.weights.clone(), vec![0.0; 5 * 130]);
        drop(experts);

        let (_, _, output) = combine.wait().unwrap();
        assert_eq!(encode(DType::F32, &output), layer.combined(own, 0));
        let (_, Batches { rows, counts: found, scales, .. }) = dispatch.wait().unwrap();
        assert_eq!(found, counts);
        for it in &arrivals {
            for (at, value) in layer.token(&sources[it.rank], it.token).iter().enumerate() {
                let scale = scales.as_ref().unwrap()[it.row * 2 + at / 128];
                let error = (rows[it.row * 130 + at].to_f32() * scale - value).abs();
                assert!(error <= value.abs() / 16.0 + scale / 1024.0, "{value} is off by {error}");
            }
        }
    });
}

#[test]
fn no_call_allocates_and_dropped_experts_free_their_workspace() {
    Ranks::new(3).env("SYMHEAP_HEAP_LIMIT", "64M").run(|world| {
        let layout = ExpertLayout::new(7, 3, 512, 40, DType::F32);
        let experts = world.experts(&layout).unwrap();
        let ids = Vec::from_iter((0..120).map(|slot| slot * slot % 8 - 1));
        let (values, weights) = (world.allocate::<f32>(40 * 512).unwrap(), [0.5; 120]);
        let rows = world.allocate::<f32>(3 * 40 * 3 * 512).unwrap();
        let mut batches = Batches::new(rows, vec![0; experts.local().len()]);
        let mut output = vec![0.0; 40 * 512];
        assert_allocates_nothing(&world, "dispatch and combine", |len| {
            // The calls that may allocate have no tokens.
            let count = if len % 1000 <= 1 { 0 } else { len % 41 };
            let (slots, elements) = (..count * 3, ..count * 512);
            let tokens = Tokens::new(values.part(elements).unwrap(), &ids[slots]);
            experts.dispatch(&tokens, &mut batches).unwrap();
            experts.combine(&batches.rows, &weights[slots], &mut output[elements]).unwrap();
            experts.dispatch_send(&tokens).unwrap();
            experts.dispatch_receive(&mut batches).unwrap();
            experts.combine_send(&batches.rows).unwrap();
            experts.combine_receive(&weights[slots], &mut output[elements]).unwrap();
        });
        // Each takes over a quarter of the heap.
        for _ in 0..5 {
            world.experts(&ExpertLayout::new(8, 8, 4096, 80, DType::F32)).unwrap();
        }
    });
}
