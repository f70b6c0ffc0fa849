//! What an instruction does, on each architecture.

use crate::listing::Kernel;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// Any tensor-core instruction, TF32 included.
    Tensor,
    /// One that multiplies f16 and accumulates in f32.
    TensorF16,
    TensorBf16,
    /// Of 16 bytes, from global memory.
    WideLoad,
    WideStore,
    /// Of 4 bytes.
    NarrowStore,
    /// Any store or atomic.
    Write,
    SystemLoad,
    SystemStore,
    SystemAtomic,
    /// Makes earlier writes visible to this GPU's other threads.
    DeviceRelease,
    /// Makes earlier writes visible to other GPUs and the host.
    SystemRelease,
    /// Drops what the caches hold of other GPUs' and the host's writes.
    SystemAcquire,
}

impl Feature {
    pub fn is_in(self, kernel: &Kernel, architecture: &str) -> bool {
        kernel.instructions.iter().any(|words| self.is(words, architecture))
    }

    pub fn is(self, words: &[String], architecture: &str) -> bool {
        match architecture {
            "gfx90a" | "gfx942" => self.is_amd(&words[0], &words[1..], architecture == "gfx90a"),
            _ => self.is_nvidia(&words[0]),
        }
    }

    fn is_nvidia(self, opcode: &str) -> bool {
        let mut parts = opcode.split('.');
        let operation = parts.next().unwrap();
        let has = |modifier| parts.clone().any(|part| part == modifier);
        let [is_load, is_store] = [["LD", "LDG"], ["ST", "STG"]].map(|it| it.contains(&operation));
        let is_atomic = ["ATOM", "ATOMG", "RED", "REDG"].contains(&operation);
        match self {
            Self::Tensor => operation.ends_with("MMA"),
            Self::TensorF16 => operation == "HMMA" && has("F32") && !has("BF16") && !has("TF32"),
            Self::TensorBf16 => operation == "HMMA" && has("F32") && has("BF16"),
            Self::WideLoad => (is_load || operation == "LDGSTS") && has("128"),
            Self::WideStore => is_store && has("128"),
            Self::SystemLoad => is_load && has("STRONG") && has("SYS"),
            Self::SystemStore => is_store && has("STRONG") && has("SYS"),
            Self::NarrowStore => is_store && !has("64") && !has("128"),
            Self::Write => is_store || is_atomic,
            Self::SystemAtomic => is_atomic && has("SYS"),
            Self::DeviceRelease => operation == "MEMBAR" && (has("GPU") || has("SYS")),
            Self::SystemRelease => operation == "MEMBAR" && has("SYS"),
            // Only the first level is not coherent, so there is one form for all scopes.
            Self::SystemAcquire => opcode == "CCTL.IVALL",
        }
    }

    /// On gfx90a accesses carry no scope: only the instructions for the second-level cache do.
    fn is_amd(self, opcode: &str, operands: &[String], is_gfx90a: bool) -> bool {
        let has = |bit: &str| operands.iter().any(|operand| operand == bit);
        let access = opcode.strip_prefix("global_").or(opcode.strip_prefix("flat_")).unwrap_or("");
        let is_system = has("sc0") && has("sc1");
        let is_mfma = opcode.starts_with("v_mfma_f32");
        match self {
            Self::Tensor => opcode.starts_with("v_mfma") || opcode.starts_with("v_smfmac"),
            Self::TensorF16 => is_mfma && opcode.contains("f16") && !opcode.contains("bf16"),
            Self::TensorBf16 => is_mfma && opcode.contains("bf16"),
            Self::WideLoad => access == "load_dwordx4",
            Self::WideStore => access == "store_dwordx4",
            Self::SystemLoad => access.starts_with("load") && (is_system || has("glc")),
            Self::SystemStore => access.starts_with("store") && (is_system || is_gfx90a),
            Self::SystemAtomic => access.starts_with("atomic") && (has("sc1") || is_gfx90a),
            Self::NarrowStore => access == "store_dword",
            Self::Write => access.starts_with("store") || access.starts_with("atomic"),
            // The one second-level cache of a gfx90a has what is no longer on its way.
            Self::DeviceRelease if is_gfx90a => opcode == "s_waitcnt" && has("vmcnt(0)"),
            Self::DeviceRelease => opcode == "buffer_wbl2" && has("sc1"),
            Self::SystemRelease => opcode == "buffer_wbl2" && (is_system || is_gfx90a),
            Self::SystemAcquire => {
                opcode == "buffer_invl2" || (opcode == "buffer_inv" && is_system)
            }
        }
    }
}
