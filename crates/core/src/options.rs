//! A component's options, and reading them with every mistake reported at once.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A component's resolved metadata. Names ignore case. Any value may be a secret, so neither
/// `Debug` nor an [`OptionError`] shows one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options(Vec<(String, String)>);

impl Options {
    /// The last value written under `name`. An empty value counts as not written.
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name))?;
        (!value.is_empty()).then_some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn reader(&self) -> OptionReader<'_> {
        OptionReader { options: self, errors: Vec::new() }
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("option {option} {problem}")]
pub struct OptionError {
    pub option: &'static str,
    /// Completes the sentence and gives the remedy: "must be a whole number above 0".
    pub problem: String,
}

/// Reads typed options. A bad value reads as not written, and is reported by [`Self::finish`].
pub struct OptionReader<'a> {
    options: &'a Options,
    errors: Vec<OptionError>,
}

impl<'a> OptionReader<'a> {
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.options.get(name)
    }

    /// `expected` completes "must be ...".
    pub fn parse<T>(&mut self, name: &'static str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let value = parse(self.text(name)?.trim());
        if value.is_none() {
            self.refuse(name, format!("must be {expected}"));
        }
        value
    }

    pub fn number<T: FromStr>(&mut self, name: &'static str, expected: &str) -> Option<T> {
        self.parse(name, expected, |text| text.parse().ok())
    }

    pub fn flag(&mut self, name: &'static str) -> Option<bool> {
        self.parse(name, "true or false", parse_flag)
    }

    /// One of `choices`, in any letter case.
    pub fn choice(&mut self, name: &'static str, choices: &[&'static str]) -> Option<&'static str> {
        let chosen = |text: &str| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text));
        self.parse(name, &format!("one of: {}", choices.join(", ")), chosen)
    }

    /// `bare` is what a number without a unit counts.
    pub fn duration(&mut self, name: &'static str, bare: Duration) -> Option<Duration> {
        self.parse(name, "a duration such as 500ms, 30s or 1h30m", |text| crate::duration::parse_or_count(text, bare))
    }

    pub fn refuse(&mut self, option: &'static str, problem: impl Into<String>) {
        self.errors.push(OptionError { option, problem: problem.into() });
    }

    pub fn finish(self) -> Result<(), Vec<OptionError>> {
        if self.errors.is_empty() { Ok(()) } else { Err(self.errors) }
    }
}

/// A boolean in any of the spellings that Dapr's components accept.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Some(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_every_bad_value_without_showing_it() {
        let options: Options = [("Port", "hunter2"), ("tls", "hunter2"), ("db", " 3 ")].into_iter().collect();
        let mut reader = options.reader();
        assert_eq!(reader.number::<u16>("port", "a port"), None);
        assert_eq!(reader.flag("TLS"), None);
        assert_eq!(reader.number::<u8>("db", "a number"), Some(3));
        let errors = reader.finish().unwrap_err();
        assert_eq!(errors[0].to_string(), "option port must be a port");
        assert_eq!(errors.len(), 2);
        assert!(!format!("{errors:?} {options:?}").contains("hunter2"));
    }
}
