//! A directory of notes, by which a job's processes order events without the library under test.

use std::cell::RefCell;
use std::fmt::Debug;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::own_rank;

pub(super) const VARIABLE: &str = "TEST_BOARD";

/// Far above what any step needs, so that it ends only hangs.
const PATIENCE: Duration = Duration::from_secs(90);

thread_local! {
    /// The board of the job that this thread supervises.
    static SUPERVISED: RefCell<PathBuf> = RefCell::default();
}

/// Keeps a job's directory in being.
pub(super) struct Board(PathBuf);

impl Board {
    pub(super) fn new() -> Self {
        let name = format!("board-{}-{:x}", std::process::id(), fastrand::u64(..));
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&path).unwrap();
        SUPERVISED.set(path.clone());
        Self(path)
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub fn directory() -> PathBuf {
    std::env::var_os(VARIABLE).map_or_else(|| SUPERVISED.with_borrow(Clone::clone), PathBuf::from)
}

/// Readers see the whole note or none.
pub fn write(name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = directory().join(format!("{name}.draft-{}", std::process::id()));
    fs::write(&draft, bytes)?;
    fs::rename(draft, directory().join(name))
}

pub fn post(name: &str, value: impl ToString) {
    write(name, value.to_string().as_bytes()).unwrap();
}

pub fn has(name: &str) -> bool {
    directory().join(name).exists()
}

pub fn wait_for(name: &str) {
    poll_until(name, || has(name));
}

/// Waits for a note, and parses it.
pub fn read<T: FromStr<Err: Debug>>(name: &str) -> T {
    wait_for(name);
    fs::read_to_string(directory().join(name)).unwrap().parse().unwrap()
}

/// A barrier of `ranks`. Each name serves once.
pub fn meet(name: &str, ranks: impl IntoIterator<Item = usize>) {
    post(&format!("{name}-{}", own_rank()), "");
    ranks.into_iter().for_each(|rank| wait_for(&format!("{name}-{rank}")));
}

pub fn poll_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what:?}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
