use symheap_core::{Error, Result};

/// An environment, whose errors name the variable.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl<'a> Variables<'a> {
    pub(super) fn new(variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self(variable)
    }

    pub(super) fn get(self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub(super) fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// A number that symheap can do without, and so ignores if it is none.
    pub(super) fn hint(self, name: &str) -> Option<usize> {
        self.get(name)?.parse().ok()
    }

    pub(super) fn optional<T>(
        self,
        name: &str,
        parse: impl Fn(&str) -> Option<T>,
        expected: &str,
    ) -> Result<Option<T>> {
        let parse = |value: String| parse(&value).ok_or(Error::setting(name, value, expected));
        self.get(name).map(parse).transpose()
    }

    pub(super) fn required<T>(
        self,
        name: &str,
        parse: impl Fn(&str) -> Option<T>,
        expected: &str,
    ) -> Result<T> {
        self.optional(name, parse, expected)?.ok_or_else(|| unset(name, expected))
    }

    pub(super) fn number(self, name: &str, expected: &str) -> Result<usize> {
        self.required(name, |text| text.parse().ok(), expected)
    }
}

pub(super) fn unset(name: &str, expected: &str) -> Error {
    let expected = format!("{expected}; it is unset, though other launcher variables are set");
    Error::setting(name, "", expected)
}
