//! Tables of a vendor's functions, looked up at run time.

use std::ffi::c_int;
use std::fmt;

use crate::Library;

/// The name that a library exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol(&'static str, &'static str);

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, self.1)
    }
}

/// How one vendor spells the entries of a table.
#[derive(Clone, Copy)]
pub struct Naming {
    /// What every name starts with.
    pub prefix: &'static str,
    /// Whether names keep an entry's `_v2`.
    pub versioned: bool,
    /// Entries that break the pattern, each with its whole names, the best first.
    pub renamed: &'static [(&'static str, &'static [&'static str])],
}

impl Naming {
    /// The names to try for `entry`. There is at least one.
    pub fn symbols(&self, entry: &'static str) -> Vec<Symbol> {
        match self.renamed.iter().find(|(renamed, _)| *renamed == entry) {
            Some((_, names)) => names.iter().map(|name| Symbol("", name)).collect(),
            None if self.versioned => vec![Symbol(self.prefix, entry)],
            None => vec![Symbol(self.prefix, entry.trim_end_matches("_v2"))],
        }
    }
}

/// An entry as tests compare it with the vendor's header. It returns a status.
#[derive(Clone, Debug)]
pub struct Signature {
    /// The exported name.
    pub symbol: String,
    /// Whether a library without it is refused.
    pub is_required: bool,
    /// Each parameter's Rust type and its size.
    pub parameters: Vec<(&'static str, usize)>,
}

/// A call that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The function.
    pub symbol: Symbol,
    /// What it returned, or `None` if the library lacks it.
    pub status: Option<c_int>,
}

impl Failure {
    /// Whether the call returned `status`.
    pub fn is(&self, status: c_int) -> bool {
        self.status == Some(status)
    }
}

/// An entry of a loaded table.
#[derive(Clone, Copy)]
pub struct Function {
    symbol: Symbol,
    address: Option<usize>,
}

impl Function {
    /// Looks `entry` up. The error says that a required one is missing.
    pub fn find(
        library: &Library,
        naming: &Naming,
        entry: &'static str,
        is_required: bool,
    ) -> Result<Self, String> {
        let symbols = naming.symbols(entry);
        let found = symbols.iter().find_map(|&symbol| {
            Some(Self { symbol, address: Some(library.address(&symbol.to_string())?) })
        });
        match found {
            None if is_required => Err(library.lacks(symbols[0])),
            _ => Ok(found.unwrap_or(Self { symbol: symbols[0], address: None })),
        }
    }

    /// Whether the library has it.
    pub fn exists(&self) -> bool {
        self.address.is_some()
    }

    /// Gives its address to `call`, and judges the status.
    #[inline]
    pub fn invoke(&self, call: impl FnOnce(usize) -> c_int) -> Result<(), Failure> {
        match self.address.map(call) {
            Some(0) => Ok(()),
            status => Err(Failure { symbol: self.symbol, status }),
        }
    }
}

/// Makes a call that has one output, and returns that.
#[inline]
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Failure>) -> Result<T, Failure> {
    let mut value = T::default();
    call(&raw mut value)?;
    Ok(value)
}

/// Declares a table of functions that return a status. Each entry becomes a [`Function`] field and
/// an unsafe method of the same name; `load` fills the table, and `signatures` lists it.
#[macro_export]
macro_rules! function_table {
    (@is required) => { true };
    (@is optional) => { false };
    (
        $(#[$meta:meta])*
        pub struct $table:ident {
            $($need:ident $name:ident = $entry:literal($($parameter:ident: $type:ty),* $(,)?);)+
        }
    ) => {
        $(#[$meta])*
        #[allow(missing_docs)]
        pub struct $table {
            $(pub $name: $crate::Function,)+
            /// Runs after each call that failed.
            pub after_failure: Option<Box<dyn Fn($crate::Failure) + Send + Sync>>,
        }

        #[allow(clippy::too_many_arguments)]
        impl $table {
            /// Looks every entry up. The error names a required one that is missing.
            pub fn load(
                library: &$crate::Library,
                naming: &$crate::Naming,
            ) -> ::std::result::Result<Self, String> {
                Ok(Self {
                    $($name: $crate::Function::find(
                        library, naming, $entry, $crate::function_table!(@is $need),
                    )?,)+
                    after_failure: None,
                })
            }

            /// Every entry, under the name that is tried first.
            pub fn signatures(naming: &$crate::Naming) -> Vec<$crate::Signature> {
                vec![$($crate::Signature {
                    symbol: naming.symbols($entry)[0].to_string(),
                    is_required: $crate::function_table!(@is $need),
                    parameters: vec![$((stringify!($type), size_of::<$type>())),*],
                }),+]
            }

            $(
                #[doc = concat!("# Safety\nThe vendor's rules for `", $entry, "` are kept.")]
                #[inline]
                pub unsafe fn $name(
                    &self,
                    $($parameter: $type),*
                ) -> ::std::result::Result<(), $crate::Failure> {
                    type Typed = unsafe extern "C" fn($($type),*) -> ::std::ffi::c_int;
                    // SAFETY: the address is that of the vendor's function, which has this type
                    // and is never unloaded. The caller answers for the arguments.
                    let result = self.$name.invoke(|address| unsafe {
                        ::std::mem::transmute::<usize, Typed>(address)($($parameter),*)
                    });
                    if let (Err(failure), Some(after_failure)) = (result, &self.after_failure) {
                        after_failure(failure);
                    }
                    result
                }
            )+
        }
    };
}
