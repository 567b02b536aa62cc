//! JSON objects as Go reads them, which is what SDKs rely on: keys ignore case, and `null` means absent.

use std::collections::BTreeMap;
use std::fmt;

use pillion_core::Metadata;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Default, Deserialize)]
pub struct Object<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    /// The member's JSON text.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        let mut members = self.0.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
        members.rfind(|(_, value)| value.get() != "null").map(|(_, value)| value.get())
    }

    /// `expected` completes "must be ...".
    pub fn get<T: Deserialize<'a> + Default>(&self, key: &str, expected: &str) -> Result<T, String> {
        let Some(json) = self.raw(key) else { return Ok(T::default()) };
        serde_json::from_str(json).map_err(|_| format!("{key} must be {expected}"))
    }

    pub fn text(&self, key: &str) -> Result<String, String> {
        self.get(key, "a string")
    }

    /// Numbers and booleans count as the text that they are written with.
    pub fn metadata(&self) -> Result<Metadata, String> {
        let Object(members) = self.get("metadata", "an object")?;
        let text = |(key, value): (String, &RawValue)| match value.get() {
            "null" => Ok((key, String::new())),
            json if json.starts_with(['{', '[']) => Err(format!("metadata {key:?} must be a string")),
            json => Ok((key, serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))),
        };
        members.into_iter().map(text).collect()
    }
}

/// The first `most` of an array of objects. The parser's own message may quote the input, so only its place is given.
pub fn objects(json: &[u8], most: usize) -> Result<Vec<Object<'_>>, String> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser.deserialize_any(First(most)).and_then(|objects| parser.end().map(|()| objects)).map_err(|error| {
        format!("it is not a JSON array of objects (line {}, column {})", error.line(), error.column())
    })
}

/// An object takes many times the memory of its text, so those past the limit are only skipped.
struct First(usize);

impl<'a> Visitor<'a> for First {
    type Value = Vec<Object<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let objects = std::iter::from_fn(|| array.next_element().transpose()).take(self.0).collect::<Result<_, _>>()?;
        IgnoredAny.visit_seq(array).map(|_| objects)
    }
}
