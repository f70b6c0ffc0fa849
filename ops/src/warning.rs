//! What a user has to hear of, although no call fails.

use std::io::Write;
use std::sync::Mutex;

use symheap_core::lock;

/// Few programs subscribe to `tracing`, so it goes to standard error, once in a process.
pub fn warn(warning: String) {
    static GIVEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut given = lock(&GIVEN);
    if !given.contains(&warning) {
        let _ = std::io::stderr().write_all(format!("symheap: warning: {warning}\n").as_bytes());
        given.push(warning);
    }
}
