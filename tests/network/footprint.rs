//! What the link costs a rank in sockets and threads.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;

use rustix::net::{getsockname, sockopt};
use symheap::{Signal, Until, World};

use crate::over_tcp;
use crate::support::{Ranks, assert_sums, board, own_rank};

/// The TCP sockets of this process. One that is closed meanwhile only gives errors.
pub fn descriptors() -> Vec<(BorrowedFd<'static>, SocketAddr)> {
    let describe = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        // SAFETY: see above.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        Some((socket, getsockname(socket).ok()?.try_into().ok()?))
    };
    fs::read_dir("/proc/self/fd").unwrap().flatten().filter_map(describe).collect()
}

/// The address of each, and whether it listens.
fn sockets() -> Vec<(SocketAddr, bool)> {
    let describe = |(socket, address)| Some((address, sockopt::socket_acceptconn(socket).ok()?));
    descriptors().into_iter().filter_map(describe).collect()
}

/// Where the link of this process listens.
pub fn listener() -> SocketAddr {
    let listeners: Vec<_> = sockets().into_iter().filter(|&(_, listens)| listens).collect();
    assert_eq!(listeners.len(), 1, "{listeners:?}");
    listeners[0].0
}

fn has_thread() -> bool {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .filter_map(name)
        .any(|it| it == "symheap-tcp\n")
}

#[test]
fn ranks_that_map_each_other_have_no_socket_and_no_thread() {
    Ranks::new(3).run(|world| {
        assert_sums(&world, 10);
        assert_eq!((sockets(), has_thread()), (vec![], false));
    });
}

#[test]
fn a_world_that_is_dropped_leaves_neither() {
    over_tcp(3).run_unjoined(|| {
        let world = World::from_env().unwrap();
        assert_sums(&world, 10);
        assert_eq!((listener().ip(), has_thread()), (IpAddr::from([127, 0, 0, 1]), true));
        drop(world);
        assert_eq!(sockets(), []);
        board::poll_until("the thread to end", || !has_thread());
    });
}

#[test]
fn sixty_four_ranks_start_and_connect_only_to_those_they_talk_to() {
    const SIZE: usize = 64;
    over_tcp(SIZE).exclusive().run(|world| {
        let (next, before) = ((own_rank() + 1) % SIZE, (own_rank() + SIZE - 1) % SIZE);
        let mut heard = [0];
        world.send(&[own_rank() as u64], next).unwrap();
        world.receive(&mut heard, before).unwrap();
        assert_eq!(heard, [before as u64]);
        // The listener, and a stream and a lifeline for each neighbour.
        assert_eq!(sockets().len(), 5);
        board::meet("counted", 0..SIZE);

        let flag = world.window::<u64>(2).unwrap();
        flag.put_signal(next, 1, &[7], Signal::set(&flag, 0, 1)).unwrap();
        flag.wait_until(0, Until::equal(1).from(before)).unwrap();
        assert_sums(&world, 1000);
    });
}
