//! Compiled kernels on disk. Nothing that goes wrong here is worse than compiling again.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use symheap_core::Fault;
use twox_hash::XxHash3_128;

/// How long to wait for another process's compiler, which may have been stopped.
const PATIENCE: Duration = Duration::from_secs(30);

const POLL: Duration = Duration::from_millis(20);

/// The file for one image. It holds the image and then a checksum of the key and the image.
pub(crate) struct Entry<'a> {
    folder: &'a Path,
    path: PathBuf,
    key: u128,
    patience: Duration,
}

impl<'a> Entry<'a> {
    /// `recipe` holds all that decides the image. `name` only makes the folder readable.
    pub fn new(folder: &'a Path, name: &str, recipe: &str) -> Self {
        let key = XxHash3_128::oneshot(recipe.as_bytes());
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let name: String = name.chars().take(64).map(plain).collect();
        Self {
            folder,
            path: folder.join(format!("{name}-{key:032x}.bin")),
            key,
            patience: PATIENCE,
        }
    }

    /// The image: from the file, from whoever is compiling it now, or from `compile`.
    pub fn get(&self, compile: impl FnOnce() -> Result<Vec<u8>, Fault>) -> Result<Vec<u8>, Fault> {
        if let Some(image) = self.read() {
            return Ok(image);
        }
        let lock_path = self.path.with_extension("lock");
        let lock = self.take_turn(&lock_path);
        let image = self.read().map(Ok).unwrap_or_else(|| {
            let image = compile()?;
            if let Err(error) = self.write(&image) {
                tracing::debug!(%error, path = ?self.path, "kernels are not cached");
            }
            Ok(image)
        });
        if let Some(lock) = lock {
            // Whoever locks the removed file, or a new one, looks for the image first.
            let _ = fs::remove_file(lock_path);
            // Closing would not do if a fork has the descriptor too.
            let _ = lock.unlock();
        }
        image
    }

    /// Waits until the lock is ours, the image is there, or patience ends. A death frees the lock.
    fn take_turn(&self, lock_path: &Path) -> Option<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder).ok()?;
        let lock = File::options().append(true).create(true).open(lock_path).ok()?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Some(lock),
                Err(TryLockError::WouldBlock)
                    if start.elapsed() < self.patience && self.read().is_none() =>
                {
                    std::thread::sleep(POLL);
                }
                Err(_) => return None,
            }
        }
    }

    fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(&self.path).ok()?;
        let (image, checksum) = bytes.split_last_chunk()?;
        let length = (*checksum == self.checksum(image)).then_some(image.len())?;
        bytes.truncate(length);
        Some(bytes)
    }

    fn write(&self, image: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.folder)?;
        file.write_all(image)?;
        file.write_all(&self.checksum(image))?;
        file.persist(&self.path)?;
        Ok(())
    }

    fn checksum(&self, image: &[u8]) -> [u8; 16] {
        (XxHash3_128::oneshot(image) ^ self.key).to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// What `entry` gives if the compiler would give `image`.
    fn get(entry: &Entry<'_>, image: &str) -> String {
        String::from_utf8(entry.get(|| Ok(image.into())).unwrap()).unwrap()
    }

    #[test]
    fn an_image_is_reused_for_its_own_recipe_only() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |recipe| Entry::new(folder.path(), "../a/b", recipe);
        assert_eq!(get(&entry("one"), "first"), "first");
        assert_eq!(get(&entry("one"), "second"), "first");
        fs::copy(entry("one").path, entry("two").path).unwrap();
        assert_eq!(get(&entry("two"), "third"), "third");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_damaged_entry_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry::new(folder.path(), "kernels", "recipe");
        get(&entry, "image");
        let whole = fs::read(&entry.path).unwrap();
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let flipped = (0..whole.len()).map(|index| {
            let mut bytes = whole.clone();
            bytes[index] ^= 1;
            bytes
        });
        for damaged in cut.chain(flipped) {
            fs::write(&entry.path, damaged).unwrap();
            assert_eq!(get(&entry, "fresh"), "fresh");
            assert_eq!(get(&entry, "other"), "fresh");
        }
    }

    #[test]
    fn of_many_at_once_one_compiles() {
        let folder = tempfile::tempdir().unwrap();
        let (start, compiled) = (Barrier::new(8), AtomicUsize::new(0));
        let compile = || {
            compiled.fetch_add(1, Relaxed);
            std::thread::sleep(3 * POLL);
            Ok(b"image".to_vec())
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    let image = Entry::new(&folder.path().join("new"), "k", "r").get(compile);
                    assert_eq!(image.unwrap(), b"image");
                });
            }
        });
        assert_eq!(compiled.into_inner(), 1);
    }

    #[test]
    fn a_holder_that_never_finishes_is_not_waited_for_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry { patience: POLL, ..Entry::new(folder.path(), "kernels", "recipe") };
        let holder = File::create(entry.path.with_extension("lock")).unwrap();
        holder.lock().unwrap();
        assert_eq!(get(&entry, "image"), "image");
        assert_eq!(get(&entry, "other"), "image");
    }

    #[test]
    fn a_folder_that_cannot_be_written_costs_only_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let folder = file.path().join("cache");
        let entry = Entry::new(&folder, "kernels", "recipe");
        assert_eq!([get(&entry, "first"), get(&entry, "second")], ["first", "second"]);
    }

    #[test]
    fn a_failed_compilation_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry::new(folder.path(), "kernels", "recipe");
        assert!(entry.get(|| Err(Fault::new("compile", "no"))).is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
