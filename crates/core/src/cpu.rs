//! What this CPU tells of itself, for choices that change speed alone.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::sync::LazyLock;

/// The traits by which CPUs differ in what is fastest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    /// Whether AMD made it.
    pub is_amd: bool,
    /// The size of a core's L2 cache if Intel made it, or else zero.
    pub l2_kib: usize,
}

impl Cpu {
    /// The one that runs this process.
    pub fn this() -> Self {
        // Under a hypervisor, each question takes microseconds.
        static THIS: LazyLock<Cpu> = LazyLock::new(Cpu::ask);
        *THIS
    }

    #[cfg(target_arch = "x86_64")]
    fn ask() -> Self {
        // Leaf 0x8000_0006 would give an Ice Lake 256 KiB.
        let l2 = __cpuid_count(4, 2);
        let [ways, line, sets] = [l2.ebx >> 22, l2.ebx & 0xfff, l2.ecx].map(|it| it as usize + 1);
        let maker = __cpuid(0);
        let maker = [maker.ebx, maker.edx, maker.ecx].map(u32::to_le_bytes);
        Self { is_amd: maker.as_flattened() == b"AuthenticAMD", l2_kib: (ways * line * sets) >> 10 }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn ask() -> Self {
        Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_kernel() {
        let read = |path| std::fs::read_to_string(path).unwrap();
        let (cpu, listed) = (Cpu::this(), read("/proc/cpuinfo"));
        if cfg!(target_arch = "x86_64") {
            assert_eq!(cpu.is_amd, listed.contains("AuthenticAMD"));
        }
        if cfg!(target_arch = "x86_64") && listed.contains("GenuineIntel") {
            // A hybrid CPU's cores differ, and any of them may have been asked.
            let cores = std::fs::read_dir("/sys/devices/system/cpu").unwrap();
            let size = |core: std::fs::DirEntry| {
                std::fs::read_to_string(core.path().join("cache/index2/size")).ok()
            };
            let sizes: Vec<_> = cores.flatten().filter_map(size).collect();
            assert!(sizes.contains(&format!("{}K\n", cpu.l2_kib)), "{cpu:?}, {sizes:?}");
        } else {
            assert_eq!(cpu.l2_kib, 0);
        }
    }
}
