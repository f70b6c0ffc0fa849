//! Many threads on one short queue, and what becomes of them when a part of the protocol is missing.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use symheap::{Argument, Config, Error, Grid, Hooks, MemoryKind, Result, Stream, World};

use crate::support::nic_calls::calls;
use crate::support::{Ranks, assert_mentions, board, process};

const BLOCKS: usize = 4;
const THREADS: usize = BLOCKS * 64;
const MOST_WORDS: usize = 300;

fn pair(vendor: &str, doorbell: &str) -> Ranks {
    let ranks = Ranks::new(2).env("SYMHEAP_DRIVER", vendor).env("SYMHEAP_LINK", "ibgda");
    let ranks = ranks.env("SYMHEAP_IBGDA_DEPTH", 64).env("SYMHEAP_IBGDA_CHANNELS", 1);
    ranks.env("SYMHEAP_DOORBELL", doorbell)
}

/// Sends at least `posts` messages, by kernels with this `header`. `before` runs just before them.
fn flood(world: &World, header: &str, posts: usize, before: impl FnOnce()) -> Result<()> {
    let source = format!("{header}#define MOST_WORDS {MOST_WORDS}\n{}", include_str!("flood.cu"));
    let kernel = world.gpu().unwrap().compile(&source).unwrap().kernel("flood").unwrap();
    let rounds = posts.div_ceil(THREADS);
    let inbox = world.window::<u32>(THREADS * (9 * rounds + MOST_WORDS)).unwrap();
    let (counts, missing) =
        (world.window::<u64>(THREADS).unwrap(), world.allocate::<u32>(1).unwrap());
    let timeout = if posts < 10_000 { Duration::from_secs(1) } else { world.timeout() };
    let windows = [
        inbox.with_timeout(timeout).kernel_argument()?,
        counts.with_timeout(timeout).kernel_argument()?,
    ];
    let arguments: [&dyn Argument; 4] =
        [&windows[0], &windows[1], &(rounds as u32), &missing.as_ptr()];
    board::meet("compiled", 0..2);
    before();
    // SAFETY: those are its parameters, and they outlive the wait.
    unsafe { kernel.launch(Grid::new(BLOCKS, THREADS / BLOCKS), &arguments, Stream::DEFAULT) }?;
    world.synchronize(Stream::DEFAULT)?;
    world.with_memory(MemoryKind::Host).barrier()?;
    assert_eq!(missing.to_vec().unwrap(), [0], "signals came before their data");
    assert_eq!(counts.to_vec().unwrap(), [(rounds * world.rank().index()) as u64; THREADS]);
    Ok(())
}

#[test]
fn each_of_200_000_posts_through_64_slots_arrives_once_and_before_its_signal() {
    pair("nvidia", "blueflame").run(|world| {
        flood(&world, &symheap::device_header(), 200_000, || ()).unwrap();
        assert!(world.rank() == 1 || calls(c"WQEs") > 400_000, "they took another way");
    });
}

/// A queue's indexes start at the multiple of 2^16 below, and each message takes two or more.
#[test]
fn indexes_pass_the_limits_of_16_24_and_32_bits() {
    for (bits, vendor, doorbell) in
        [(16, "amd", "blueflame"), (24, "musa", "record"), (32, "nvidia", "record")]
    {
        pair(vendor, doorbell).run_unjoined(|| {
            let hooks = Hooks { first_count: (1 << bits) - 3, ..Hooks::default() };
            let world = World::join(Config::new().hooks(hooks)).unwrap();
            flood(&world, &symheap::device_header(), 33_500, || ()).unwrap();
            assert!(world.rank() == 1 || calls(c"WQEs") > 1 << 16);
            crate::support::assert_sums(&world, 1000);
        });
    }
}

fn header_without(statement: &str, replacement: &str) -> String {
    let header = symheap::device_header();
    assert!(header.contains(statement));
    header.replace(statement, replacement)
}

#[track_caller]
fn assert_times_out(outcome: Result<()>) {
    assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
}

/// Whether the NIC finds a slot overwritten, or the marks are spoilt first, is up to the timing.
#[test]
fn without_the_wait_for_room_the_flood_fails() {
    let header = header_without("needs_room ? queue.depth() : 0", "needs_room ? 1 << 30 : 0");
    let ranks = pair("nvidia", "blueflame").env("DOUBLES_REPORT", "/dev/null");
    ranks
        .env("DOUBLES_NIC_LATE", 1)
        .run(|world| assert!(flood(&world, &header, 5000, || ()).is_err()));
}

#[test]
fn without_the_doorbell_nothing_arrives() {
    let header = header_without("site.bell != nullptr", "false");
    pair("nvidia", "blueflame").run(|world| assert_times_out(flood(&world, &header, 300, || ())));
}

#[test]
fn without_the_ringing_thread_nothing_arrives() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    extern "C" fn hold(_: libc::c_int) {
        IS_HELD.store(true, SeqCst);
        while IS_HELD.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let hold_ringer = || {
        let id = process::threads_named("symheap-proxy")[0];
        // SAFETY: the handler only sleeps, and the thread is this process's.
        unsafe {
            libc::signal(libc::SIGUSR1, hold as *const () as usize);
            libc::syscall(libc::SYS_tgkill, libc::getpid(), id, libc::SIGUSR1);
        }
        board::poll_until("the handler", || IS_HELD.load(SeqCst));
    };
    pair("nvidia", "record").run(|world| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                board::poll_until("the failure", || world.status().is_err());
                IS_HELD.store(false, SeqCst);
            });
            assert_times_out(flood(&world, &symheap::device_header(), 300, hold_ringer));
        });
    });
}

#[test]
fn an_error_completion_names_the_peer_and_the_syndrome_on_both_ranks() {
    for doorbell in ["blueflame", "record"] {
        pair("nvidia", doorbell).env("DOUBLES_NIC_WQE_ERROR", 500).run(|world| {
            let error = flood(&world, &symheap::device_header(), 10_000, || ()).unwrap_err();
            let phrases = ["rank 0 cannot reach rank 1", "syndrome 0x14, vendor's 0x87"];
            assert_mentions(&error, &phrases);
        });
    }
}
