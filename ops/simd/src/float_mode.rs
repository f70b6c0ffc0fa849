//! Shields the kernels from the calling thread's floating-point mode.
//!
//! Frameworks turn on flush-to-zero, which would make a result depend on the thread that computed
//! it. Only x86-64 and 64-bit Arm are shielded; elsewhere the mode is assumed to be the default.

/// Holds the thread in IEEE's default mode: ties to even, subnormals kept, no traps.
///
/// The compiler may move arithmetic across a change of mode, but not an opaque call that writes
/// memory. So under this guard, arithmetic belongs in kernels, which are called by pointer.
pub(crate) struct DefaultFloatMode {
    callers: Option<control::Word>,
}

impl DefaultFloatMode {
    #[inline]
    pub(crate) fn enter() -> Self {
        // Writing the register costs far more than reading it.
        let callers = Some(control::read()).filter(|&word| !control::is_default(word));
        if callers.is_some() {
            control::write(control::DEFAULT);
        }
        Self { callers }
    }
}

impl Drop for DefaultFloatMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(word) = self.callers {
            control::write(word);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u32;
    pub(super) const DEFAULT: Word = 0x1f80;
    const EXCEPTIONS_SEEN: Word = 0x3f;

    pub(super) fn is_default(word: Word) -> bool {
        word & !EXCEPTIONS_SEEN == DEFAULT
    }

    pub(super) fn read() -> Word {
        let mut word: Word = 0;
        // SAFETY: stores four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: `word` is the mode that Rust assumes, or the one that the caller came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u64;
    pub(super) const DEFAULT: Word = 0;

    pub(super) fn is_default(word: Word) -> bool {
        word == DEFAULT
    }

    pub(super) fn read() -> Word {
        let word;
        // SAFETY: only reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: `word` is the mode that Rust assumes, or the one that the caller came with.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub(super) type Word = u8;
    pub(super) const DEFAULT: Word = 0;

    pub(super) fn is_default(_: Word) -> bool {
        true
    }

    pub(super) fn read() -> Word {
        DEFAULT
    }

    pub(super) fn write(_: Word) {}
}
