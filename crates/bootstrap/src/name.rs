//! A job's name, which is also its password. It never travels: ranks show that they know it.

use hmac_sha256::HMAC;
use rustix::rand::{GetRandomFlags, getrandom};
use symheap_core::{Context, Fault};

/// 128 bits that nobody can guess, in hexadecimal.
pub(crate) fn random() -> Result<String, Fault> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).action("draw a name for the job")?;
    Ok(hexadecimal(&bytes))
}

/// What only those who know `name` can make of `text`.
pub(crate) fn sign(name: &str, text: &str) -> String {
    hexadecimal(&HMAC::mac(text, name))
}

/// Compares in a time that does not tell how much was right.
pub(crate) fn is_same(ours: &str, theirs: &str) -> bool {
    let difference = ours.bytes().zip(theirs.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    ours.len() == theirs.len() && std::hint::black_box(difference) == 0
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
