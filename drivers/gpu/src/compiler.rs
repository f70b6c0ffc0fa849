//! A vendor's run-time compiler, set up for one architecture.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::fs::MetadataExt;
use std::ptr::null;

use symheap_core::{Context, Fault};

use crate::sys::CompilerCalls;
use crate::{Failure, Library, Naming, output, until_nul};

/// Compilers recurse deeply, and the caller's thread may have little stack.
const STACK_BYTES: usize = 64 << 20;

/// Turns source into an image that the driver loads.
pub struct Compiler {
    calls: CompilerCalls,
    /// Tells this compiler from any other.
    identity: String,
    options: Vec<String>,
}

impl Compiler {
    /// The compiler in `library`. The error names a function that it lacks.
    pub fn new(library: &Library, naming: &Naming, options: Vec<String>) -> Result<Self, String> {
        let calls = CompilerCalls::load(library, naming)?;
        // A version leaves out the patch level, and hiprtc's never changes: the file counts too.
        let file = library.file_of(&naming.symbols("CompileProgram")[0].to_string());
        let stamp = file.as_ref().and_then(|file| file.metadata().ok());
        let stamp = stamp.map(|stamp| (stamp.size(), stamp.mtime()));
        let identity = format!("{:?} {file:?} {stamp:?}", calls.release());
        Ok(Self { calls, identity, options })
    }

    /// Everything that decides the image.
    pub(crate) fn recipe(&self, source: &str) -> String {
        format!("{}\n{:?}\n{source}", self.identity, self.options)
    }

    /// Compiles a text that includes nothing. The error holds the compiler's log.
    pub fn compile(&self, name: &str, source: &str) -> Result<Vec<u8>, Fault> {
        let action = format!("compile {name}");
        let c_string = |text: &str| CString::new(text).map_err(|error| Fault::new(&action, error));
        let (file, source) = (c_string(name)?, c_string(source)?);
        let options: Vec<_> = self.options.iter().map(|o| c_string(o)).collect::<Result<_, _>>()?;
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("symheap-compile".to_owned());
            let compile = || self.run(&file, &source, &options);
            let thread = thread.stack_size(STACK_BYTES).spawn_scoped(scope, compile);
            thread.action(&action).map(|thread| thread.join())
        })?;
        let compiled = compiled.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        compiled.map_err(|(Failure { symbol, status }, log)| {
            let (status, options) = (status.unwrap_or_default(), self.options.join(" "));
            let cause = format!("{symbol} failed with error {status}, given {options}\n{log}");
            Fault::new(action, cause.trim_end())
        })
    }

    fn run(
        &self,
        name: &CString,
        source: &CString,
        options: &[CString],
    ) -> Result<Vec<u8>, (Failure, String)> {
        let calls = &self.calls;
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the strings outlive the program, which is destroyed once, after its last use,
        // and each buffer has the size that the compiler asked for.
        unsafe {
            let create = |new| calls.create(new, source.as_ptr(), name.as_ptr(), 0, null(), null());
            let mut program = output(create).map_err(|failure| (failure, String::new()))?;
            let compiled = calls.compile(program, options.len() as c_int, options.as_ptr());
            let image = compiled.and_then(|()| {
                fetch(|bytes| calls.code_size(program, bytes), |code| calls.code(program, code))
            });
            let image = image.map_err(|failure| {
                let log =
                    fetch(|bytes| calls.log_size(program, bytes), |to| calls.log(program, to));
                (failure, until_nul(&log.unwrap_or_default()))
            });
            if let Err(failure) = calls.destroy(&mut program) {
                tracing::warn!(?failure, "compiled program leaked");
            }
            image
        }
    }
}

impl CompilerCalls {
    /// The major and minor version, if the compiler tells them.
    pub fn release(&self) -> Option<(c_int, c_int)> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the outputs are valid.
        unsafe { self.version(&mut major, &mut minor) }.ok().map(|()| (major, minor))
    }
}

fn fetch(
    size: impl FnOnce(*mut usize) -> Result<(), Failure>,
    get: impl FnOnce(*mut c_char) -> Result<(), Failure>,
) -> Result<Vec<u8>, Failure> {
    let size = output(size)?;
    // Not every compiler counts the zero that ends a text.
    let mut bytes = vec![0_u8; size + 1];
    get(bytes.as_mut_ptr().cast())?;
    bytes.truncate(size);
    Ok(bytes)
}
