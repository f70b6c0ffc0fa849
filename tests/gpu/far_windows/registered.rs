//! A framework's tensors, for far members.

use symheap::{Stream, World};
use symheap_gpu::sys::HANDLE_DESCRIPTOR;

use super::{Gap, meet};
use crate::imports::{PIECE, framework, read, register, write};
use crate::support::{assert_mentions, assert_sums};
use crate::{driver_calls, log_driver_calls};

/// Each rank gets the next one's tensor, and then puts the first half of its own to the second half
/// there. Says whether that took any copy by this rank's GPU.
pub fn exchange(world: &World, address: usize, len: usize) -> bool {
    let (me, size, half) = (world.rank().index(), world.size(), len / 2);
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    let pattern =
        |rank: usize| -> Vec<u32> { (0..len).map(|it| (it * size + rank) as u32).collect() };
    let window = register(world, address, len).unwrap();
    write(world, address - 4, &[&[!0], &pattern(me)[..], &[!0]].concat());
    let before = driver_calls().len();
    meet(world);
    let mut found = vec![0; len];
    window.get(next, 0, &mut found).unwrap();
    assert!(found == pattern(next));
    meet(world);
    let source = symheap::RawSlice::new(address as *const _, half, symheap::DType::U32);
    // SAFETY: the tensor outlives the wait.
    unsafe { window.put_raw(next, half, source, Stream::DEFAULT) }.unwrap();
    world.synchronize(Stream::DEFAULT).unwrap();
    meet(world);
    let has_copied = driver_calls()[before..].iter().any(|call| call.contains("Memcpy"));
    assert_eq!(window.fetch_add(next, half - 1, 0), Ok(pattern(next)[half - 1]));
    world.unregister(window).unwrap();
    let expected = [&[!0], &pattern(me)[..half], &pattern(previous)[..half], &[!0]].concat();
    assert!(read(world, address - 4, len + 2) == expected);
    has_copied
}

#[test]
fn any_device_memory_is_reached_across_its_allocations() {
    // On NVIDIA the segments are not made for a NIC, so they are ported though the heap is direct.
    for (gap, vendor, pairs, is_ported) in [
        (Gap::Tcp, "musa", "auto", true),
        (Gap::Direct, "nvidia", "auto", true),
        (Gap::Direct, "amd", "mlx5dv", false),
        (Gap::Unordered, "amd", "standard", false),
    ] {
        gap.ranks(vendor, 2).env("SYMHEAP_QP_TYPE", pairs).run_unjoined(|| {
            log_driver_calls();
            let world = gap.join();
            let me = world.rank().index();
            framework(&world).with_segments(4, PIECE, HANDLE_DESCRIPTOR, |all| {
                // The second time, the same addresses are under new keys.
                for start in [[PIECE + 16, PIECE - 4][me], 64] {
                    assert_eq!(exchange(&world, all.address + start, PIECE / 4 + 1000), is_ported);
                }
            });
            framework(&world).with_plain_memory(8192, |plain| {
                exchange(&world, plain.address + 4 + 8 * me, 1000);
                let mut ordinary = [0_u32; 4];
                let address = [plain.address, ordinary.as_mut_ptr() as usize][me];
                assert_mentions(
                    &register(&world, address, 4).unwrap_err(),
                    &["rank 1", "is not memory of"],
                );
            });
            world.unregister(register(&world, 0, 0).unwrap()).unwrap();
            assert_sums(&world, 5);
        });
    }
}

#[test]
fn only_a_rank_with_near_members_needs_shareable_memory() {
    Gap::Mixed.ranks("nvidia", 3).run_unjoined(|| {
        log_driver_calls();
        let world = Gap::Mixed.join();
        let pool = world.gpu().unwrap().allocate(PIECE).unwrap();
        framework(&world).with_plain_memory(8192, |plain| {
            let plain_on =
                |rank| if world.rank() == rank { plain.address } else { pool.as_ptr() as usize };
            exchange(&world, plain_on(2) + 4, 1000);
            assert_mentions(
                &register(&world, plain_on(1), 4).unwrap_err(),
                &["rank 1 cannot share"],
            );
        });
    });
}

#[test]
fn a_tensor_past_a_teams_or_a_worlds_limit_is_refused_until_another_is_unregistered() {
    const OF_TEAM: usize = 1023;
    const OF_WORLD: usize = 8191;
    Gap::Tcp.ranks("nvidia", 2).run_unjoined(|| {
        log_driver_calls();
        let world = Gap::Tcp.join();
        let teams = Vec::from_iter((0..=OF_WORLD / OF_TEAM).map(|_| world.subset([0, 1]).unwrap()));
        framework(&world).with_plain_memory(8192, |plain| {
            let on = |team| register(team, plain.address, 1);
            let owners = (0..OF_WORLD).map(|index| &teams[index / OF_TEAM]);
            let mut windows = Vec::from_iter(owners.map(|team| (team, on(team).unwrap())));
            assert_mentions(&on(&world).unwrap_err(), &["a world takes 8191 at once"]);
            let (team, window) = windows.swap_remove(0);
            team.unregister(window).unwrap();
            assert_mentions(&on(&teams[1]).unwrap_err(), &["a team takes 1023 at once"]);
            exchange(&world, plain.address + 8, 1000);
            windows.into_iter().for_each(|(team, window)| team.unregister(window).unwrap());
        });
    });
}
