//! Settings as people type them.

use std::time::Duration;

use crate::{Error, Result};

/// Reads a number of bytes such as `4096`, `64K` or `1.5 GiB`. Every suffix is a power of 1024.
pub fn parse_bytes(setting: &str, text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    let bytes = bytes.ok().and_then(|bytes| usize::try_from(bytes).ok());
    bytes.ok_or_else(|| Error::setting(setting, text, "a number of bytes, such as 4096, 64K or 2G"))
}

/// Reads a positive number of seconds.
pub fn parse_seconds(setting: &str, text: &str) -> Result<Duration> {
    let seconds =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let seconds = seconds.filter(|seconds| !seconds.is_zero());
    seconds.ok_or_else(|| {
        Error::setting(setting, text, "a positive number of seconds up to 10^19, such as 30 or 0.5")
    })
}

/// Finds the choice that `text` names, ignoring case, surrounding space, and `_` for `-`.
pub fn parse_name<T: Copy + ToString>(setting: &str, text: &str, choices: &[T]) -> Result<T> {
    let wanted = text.trim().to_ascii_lowercase().replace('_', "-");
    choices.iter().copied().find(|choice| choice.to_string() == wanted).ok_or_else(|| {
        let names: Vec<String> = choices.iter().map(T::to_string).collect();
        Error::setting(setting, text, format!("one of {}", names.join(", ")))
    })
}

/// Defines an enum whose variants have names that users type: `ALL`, `name`, `Display`, `FromStr`.
#[macro_export]
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        pub enum $type:ident as $setting:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $name:literal,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $type {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $type {
            /// Every choice, in the order of declaration.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The name used in settings, flags and messages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl ::std::fmt::Display for $type {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl ::std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                $crate::parse_name($setting, text, Self::ALL)
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Op};

    #[test]
    fn sizes_are_in_powers_of_1024_however_they_are_spelt() {
        for text in ["4194304", "4M", " 4m\r", "4 MiB", "4MB", "4096k"] {
            assert_eq!(parse_bytes("size", text), Ok(4 << 20), "{text:?}");
        }
        for text in ["", "-1", "4X", "M", "1,5M", "99999999999G"] {
            assert!(parse_bytes("size", text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn seconds_are_positive_and_finite() {
        assert_eq!(parse_seconds("timeout", " 0.5\r\n"), Ok(Duration::from_millis(500)));
        for text in ["", "0", "-1", "nan", "inf", "10min"] {
            assert!(parse_seconds("timeout", text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn names_parse_as_people_type_them() {
        assert_eq!(" BF16\r\n".parse(), Ok(DType::Bf16));
        assert_eq!("Sum".parse(), Ok(Op::Sum));
    }

    #[test]
    fn an_unknown_name_lists_the_choices() {
        let message = "mean".parse::<Op>().unwrap_err().to_string();
        assert!(message.contains("\"mean\"") && message.contains("sum, avg"), "{message}");
    }
}
