//! Keeps the library's threads out of a vendor's driver while `exit` takes that apart.

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use symheap_core::Deadline;

/// A driver's call can be stuck, and in a forked child its thread is gone.
const TIME_TO_RETURN: Duration = Duration::from_millis(200);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLERS: AtomicUsize = AtomicUsize::new(0);

/// Call it once the driver is loaded, since exit handlers run last in, first out.
pub fn install_handler() {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler is a plain function that does not unwind.
    HANDLER.call_once(|| _ = unsafe { libc::atexit(shut_out) });
}

/// Makes `calls`, unless the process has begun to exit.
pub fn unless_exiting(calls: impl FnOnce()) {
    CALLERS.fetch_add(1, SeqCst);
    if !IS_EXITING.load(SeqCst) {
        calls();
    }
    CALLERS.fetch_sub(1, SeqCst);
}

extern "C" fn shut_out() {
    IS_EXITING.store(true, SeqCst);
    let deadline = Deadline::after(TIME_TO_RETURN);
    while CALLERS.load(SeqCst) > 0 && !deadline.has_passed() {
        std::thread::sleep(Duration::from_millis(1));
    }
}
