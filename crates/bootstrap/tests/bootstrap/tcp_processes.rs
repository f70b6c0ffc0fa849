//! The TCP rendezvous under conditions that affect a whole process.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::thread::JoinHandleExt;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use symheap_bootstrap::{Endpoint, Identity, over_tcp};

use crate::support::*;

fn meet(identity: &Identity, endpoint: &Endpoint) -> Outcome {
    round(&mut *over_tcp(identity, endpoint), identity.rank.index(), patient())
}

/// Limits the process to 32 descriptors, and uses up all but `free` of them.
fn leave_descriptors(free: usize) -> Vec<File> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(32), maximum: Some(32) }).unwrap();
    let mut files: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.truncate(files.len() - free);
    files
}

#[test]
fn every_rank_hears_that_rank_0_is_out_of_descriptors() {
    on_processes(16, |identity, endpoint| {
        // Lines the ranks up, however long their processes took to start.
        assert_eq!(meet(&identity, &endpoint), numbers(16));
        let _used = leave_descriptors(2);
        assert_says(&meet(&identity, &endpoint), &["rank 0", "ulimit -n"]);
    });
}

#[test]
fn one_descriptor_a_rank_is_enough_even_among_silent_strangers() {
    on_processes(2, |identity, endpoint| {
        let _used = (identity.rank == 0).then(|| leave_descriptors(2));
        let call = |_| eventually(|| TcpStream::connect(endpoint.to_string()).ok());
        let _strangers: Vec<_> = (0..3 * identity.rank.index()).map(call).collect();
        assert_eq!(meet(&identity, &endpoint), numbers(2));
    });
}

#[test]
fn waiting_is_idle_and_leaves_no_thread_or_descriptor() {
    on_processes(3, |identity, endpoint| {
        let held =
            || ["fd", "task"].map(|of| fs::read_dir(format!("/proc/self/{of}")).unwrap().count());
        let (held_before, cpu_before) = (held(), cpu_time());
        // Rank 1 waits for a listener, and then with rank 0 for rank 2.
        thread::sleep(Duration::from_secs([1, 0, 2][identity.rank.index()]));
        assert_eq!(meet(&identity, &endpoint), numbers(3));
        assert_eq!(held(), held_before);
        assert!(cpu_time() - cpu_before < Duration::from_millis(100));
    });
}

#[test]
fn signals_do_not_disturb_a_wait() {
    extern "C" fn ignore(_: i32) {}
    on_processes(3, |identity, endpoint| {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
        thread::sleep(Duration::from_millis(100) * identity.rank.index() as u32);
        let rank = thread::spawn(move || meet(&identity, &endpoint));
        eventually(|| {
            // SAFETY: the thread has not been joined, so its id is valid.
            unsafe { libc::pthread_kill(rank.as_pthread_t(), libc::SIGUSR1) };
            rank.is_finished().then_some(())
        });
        assert_eq!(rank.join().unwrap(), numbers(3));
    });
}

#[test]
fn writing_to_a_rank_that_has_gone_raises_no_sigpipe() {
    on_processes(2, |identity, endpoint| {
        // SAFETY: restores the default action, which a C program would have.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let mut rendezvous = over_tcp(&identity, &endpoint);
        assert_eq!(round(&mut *rendezvous, identity.rank.index(), patient()), numbers(2));
        if identity.rank == 1 {
            thread::sleep(Duration::from_millis(100));
            assert_says(&round(&mut *rendezvous, 1, patient()), &["rank 0 died"]);
        }
    });
}
