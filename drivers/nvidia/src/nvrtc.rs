//! Finds an NVRTC that suits both the driver and the GPU.

use std::ffi::c_int;
use std::path::Path;

use symheap_core::Fault;
use symheap_gpu::sys::CompilerCalls;
use symheap_gpu::{Compiler, Library, output};

use crate::sys::{NVRTC, NVRTC_PTX, NvrtcCalls};

/// Each name, with the oldest major release that it can be.
const LIBRARIES: [(&str, c_int); 3] =
    [("libnvrtc.so.13", 13), ("libnvrtc.so.12", 12), ("libnvrtc.so", 0)];

const TOOLKIT: &str = "/usr/local/cuda/lib64";

const OPTIONS: [&str; 4] = ["--std=c++17", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

#[derive(Debug, PartialEq)]
enum Target {
    MachineCode(String),
    /// For a GPU newer than the compiler. The driver finishes the job.
    Ptx(String),
}

/// A driver loads no code from a later major release than its own, given as 12040 for 12.4.
pub(crate) fn find(architecture: &str, driver_version: c_int) -> Result<Compiler, Fault> {
    if capability(architecture).is_some_and(|capability| capability < 70) {
        let cause = "they need sm_70 or later; use a newer GPU, or the host driver";
        return Err(Fault::new(format!("compile kernels for {architecture}"), cause));
    }
    let newest = driver_version / 1000;
    let (mut fallback, mut reasons) = (None, Vec::new());
    for (name, _) in LIBRARIES.into_iter().filter(|&(_, major)| major <= newest) {
        match open(name, architecture, newest) {
            Ok((compiler, Target::MachineCode(_))) => return Ok(compiler),
            Ok((compiler, Target::Ptx(_))) => fallback = fallback.or(Some(compiler)),
            Err(reason) => reasons.push(reason),
        }
    }
    fallback.ok_or_else(|| {
        // CUDA 13 dropped the GPUs before Turing.
        let is_recent = capability(architecture).is_none_or(|capability| capability >= 75);
        let package = if newest >= 13 && is_recent { "" } else { "-cu12" };
        let remedy = format!(
            "install the CUDA toolkit or `pip install nvidia-cuda-nvrtc{package}`, and put its \
             lib folder on LD_LIBRARY_PATH"
        );
        Fault::new(
            "load NVRTC, which compiles kernels",
            format!("{}; {remedy}", reasons.join(", ")),
        )
    })
}

fn open(name: &str, architecture: &str, newest: c_int) -> Result<(Compiler, Target), String> {
    let library = Library::open(&[name], &[Path::new(TOOLKIT)])?;
    let release = CompilerCalls::load(&library, &NVRTC)?.release();
    let (major, minor) = release.ok_or_else(|| format!("{name} does not tell its version"))?;
    if major > newest {
        return Err(format!("{name} is of CUDA {major} and the driver of CUDA {newest}"));
    }
    let target = target(architecture, &supported(&library)?);
    let target = target.ok_or_else(|| format!("{name} cannot compile for {architecture}"))?;

    // NVRTC opens this by its bare name, which fails unless its folder is on the loader's path.
    // If it is nowhere, the log of the first compilation says so.
    if let Some(folder) = library.file_of("nvrtcVersion").as_deref().and_then(Path::parent) {
        let _ = Library::open(&[&format!("libnvrtc-builtins.so.{major}.{minor}")], &[folder]);
    }

    let (naming, option) = match &target {
        Target::MachineCode(option) => (&NVRTC, option),
        Target::Ptx(option) => (&NVRTC_PTX, option),
    };
    let mut options = vec![format!("--gpu-architecture={option}")];
    options.extend(OPTIONS.map(String::from));
    Ok((Compiler::new(&library, naming, options)?, target))
}

fn supported(library: &Library) -> Result<Vec<c_int>, String> {
    let calls = NvrtcCalls::load(library, &NVRTC)?;
    // SAFETY: the list has room for as many as the compiler counted.
    let listed = output(|count| unsafe { calls.architecture_count(count) }).and_then(|count| {
        let mut capabilities = vec![0; usize::try_from(count).unwrap_or(0)];
        // SAFETY: as above.
        unsafe { calls.architectures(capabilities.as_mut_ptr()) }.map(|()| capabilities)
    });
    listed.map_err(|failure| format!("{} failed", failure.symbol))
}

fn capability(architecture: &str) -> Option<c_int> {
    architecture.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse().ok()
}

fn target(architecture: &str, supported: &[c_int]) -> Option<Target> {
    let wanted = capability(architecture)?;
    match supported.iter().copied().filter(|&known| known <= wanted).max()? {
        // Only this target has Hopper's own instructions.
        90 if wanted == 90 => Some(Target::MachineCode("sm_90a".to_owned())),
        known if known == wanted => Some(Target::MachineCode(architecture.to_owned())),
        known => Some(Target::Ptx(format!("compute_{known}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_gets_machine_code_if_the_compiler_knows_it_and_ptx_if_it_is_newer() {
        let of = |architecture| target(architecture, &[75, 80, 86, 90]);
        assert_eq!(of("sm_86"), Some(Target::MachineCode("sm_86".into())));
        assert_eq!(of("sm_90"), Some(Target::MachineCode("sm_90a".into())));
        assert_eq!(of("sm_90a"), Some(Target::MachineCode("sm_90a".into())));
        assert_eq!(of("sm_89"), Some(Target::Ptx("compute_86".into())));
        assert_eq!(of("sm_100"), Some(Target::Ptx("compute_90".into())));
        assert_eq!([of("sm_70"), of("gfx942")], [None, None]);
    }

    #[test]
    fn a_gpu_that_is_too_old_is_not_sent_to_install_a_compiler() {
        let fault = find("sm_60", 12040).err().unwrap();
        assert!(fault.action.ends_with("sm_60") && fault.cause.contains("sm_70 or later"));
    }
}
