use crate::{Error, Result};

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
    use crate::{DType, Op};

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
