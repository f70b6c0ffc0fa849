//! `symheap check` as in a locked-down container, with one for each rank.

#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../tests/support/seccomp.rs"]
mod seccomp;
#[allow(dead_code, reason = "the other tests of the command use the rest")]
#[path = "command/support.rs"]
mod support;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs, io};

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use support::{Ended, SYMHEAP, script};
use symheap_cli::check::COUNT;

const TEST: &str = "check_passes_with_no_root_home_writable_file_shared_pid_or_attach";

/// Starts this test again in new namespaces. The two programs are opened first, since another user
/// may be unable to follow their paths.
const ENTER: &str = r#"
    exec 3<"$0" 4<"$1"
    [ "$(id -u)" != 0 ] || as="setpriv --reuid 60000 --regid 60000 --clear-groups"
    exec $as unshare --map-current-user --keep-caps --pid --kill-child --mount-proc \
        /proc/self/fd/3 --exact --nocapture "$2""#;

fn lock_down() {
    const READ_ONLY: [u64; 4] = [1, 0, 0, 0];
    let (here, all, bytes) = (libc::AT_FDCWD, libc::AT_RECURSIVE, size_of_val(&READ_ONLY));
    // SAFETY: the path is a C string, and the array is laid out as a `mount_attr`.
    let outcome = unsafe {
        libc::syscall(libc::SYS_mount_setattr, here, c"/".as_ptr(), all, &READ_ONLY, bytes)
    };
    assert_eq!(outcome, 0, "{}", io::Error::last_os_error());
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .unwrap();
    seccomp::deny();
}

fn assert_locked_down() {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    assert!(!rustix::process::geteuid().is_root() && status.contains("CapPrm:\t0000000000000000"));
    assert_eq!((env::var_os("HOME"), std::process::id()), (None, 1));
    for mount in fs::read_to_string("/proc/self/mountinfo").unwrap().lines() {
        assert!(mount.split(' ').nth(5).unwrap().starts_with("ro"), "{mount}");
    }
    let written = fs::write("/dev/shm/symheap-test", "").map_err(|error| error.kind());
    assert_eq!(written, Err(io::ErrorKind::ReadOnlyFilesystem));
    // SAFETY: it is given nothing to copy.
    let read = unsafe { libc::process_vm_readv(1, std::ptr::null(), 0, std::ptr::null(), 0, 0) };
    assert_eq!((read, io::Error::last_os_error().raw_os_error()), (-1, Some(libc::EPERM)));
}

#[test]
fn check_passes_with_no_root_home_writable_file_shared_pid_or_attach() {
    if let Ok(arguments) = env::var("CONTAINED") {
        lock_down();
        assert_locked_down();
        panic!("{}", Command::new("/proc/self/fd/4").args(arguments.split(' ')).exec());
    }
    let contained = |arguments| {
        let mut command = script("-n 3", ENTER);
        command.arg(env::current_exe().unwrap()).args([SYMHEAP, TEST]).env("CONTAINED", arguments);
        Ended::of(command.env("SYMHEAP_TIMEOUT", "60")).with_status(0).stdout
    };
    let printed = contained("check");
    assert!(printed.contains(&format!("\n{COUNT} passed, 0 failed\n")), "{printed}");
    let printed = contained("topology --json");
    for lanes in [r#""host":["own","mapped","mapped"]"#, r#""ordinary":["own","staged","staged"]"#]
    {
        assert!(printed.contains(lanes), "{printed}");
    }
}
