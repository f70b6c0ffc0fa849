//! Filters on `process_vm_readv`, for the calling thread and whatever it starts.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

fn install(verdict: u32, flags: libc::c_ulong) -> i32 {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_RET, 0, verdict),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program outlives the call.
    let outcome =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    assert!(outcome >= 0, "seccomp: {}", std::io::Error::last_os_error());
    outcome as i32
}

/// Makes the call fail, as a container's profile does.
pub fn deny() {
    install(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0);
}

/// Counts the calls.
pub struct Gate(Arc<AtomicUsize>);

impl Gate {
    /// Each call waits for `allows`, on another thread, and then runs or fails.
    pub fn new(mut allows: impl FnMut() -> bool + Send + 'static) -> Self {
        let (calls, (sender, receiver)) =
            (Arc::<AtomicUsize>::default(), mpsc::channel::<OwnedFd>());
        let gate = Self(calls.clone());
        std::thread::spawn(move || {
            let listener = receiver.recv().unwrap();
            loop {
                // SAFETY: the struct is plain numbers, and each request gets the type that it takes.
                unsafe {
                    let mut call: libc::seccomp_notif = std::mem::zeroed();
                    if libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)
                        < 0
                    {
                        return;
                    }
                    calls.fetch_add(1, SeqCst);
                    let (error, flags) = match allows() {
                        true => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                        false => (-libc::EPERM, 0),
                    };
                    let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
                    libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
                }
            }
        });
        let listener =
            install(libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        // SAFETY: the kernel has just made the descriptor.
        sender.send(unsafe { OwnedFd::from_raw_fd(listener) }).unwrap();
        gate
    }

    /// How many calls `work` makes.
    pub fn calls_in(&self, work: impl FnOnce()) -> usize {
        let before = self.0.load(SeqCst);
        work();
        self.0.load(SeqCst) - before
    }
}
