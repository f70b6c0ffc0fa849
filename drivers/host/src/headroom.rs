//! How much more memory this process can touch before the kernel kills something.

use std::fs::read_to_string;
use std::path::Path;

/// The bytes left on the host and in each enclosing control group, as far as the kernel tells.
pub fn available() -> Option<usize> {
    let host = read_to_string("/proc/meminfo").ok().and_then(|text| on_host(&text));
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limited = Path::new(own).ancestors().filter_map(|group| {
        let read = |file| read_to_string(Path::new("/sys/fs/cgroup").join(group).join(file)).ok();
        in_container(&read("memory.max")?, &read("memory.stat")?)
    });
    host.into_iter().chain(limited).min()
}

fn on_host(meminfo: &str) -> Option<usize> {
    Some((field(meminfo, "MemAvailable:")? + field(meminfo, "SwapFree:")?) * 1024)
}

/// File caches do not count as used, because the kernel drops them first.
fn in_container(limit: &str, usage: &str) -> Option<usize> {
    let limit: usize = limit.trim().parse().ok()?;
    Some(limit.saturating_sub(field(usage, "anon")? + field(usage, "shmem")?))
}

fn field(text: &str, name: &str) -> Option<usize> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_offers_its_available_memory_and_swap() {
        let meminfo = "MemFree:  1 kB\nMemAvailable:   20 kB\nSwapFree: 4 kB\n";
        assert_eq!(on_host(meminfo), Some(24 * 1024));
    }

    #[test]
    fn a_container_offers_what_its_limit_leaves() {
        let usage = "anon_thp 7\nanon 100\nfile 5000\nshmem 50\n";
        assert_eq!(in_container("1000\n", usage), Some(850));
        assert_eq!(in_container("max\n", usage), None);
    }
}
