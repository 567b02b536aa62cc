//! Several Configuration files laid over one another: mappings merge, and for all else the last one written counts.

use crate::yaml::Field;

/// The same field in each file that writes it, in order.
#[derive(Clone, Default)]
pub(super) struct Layers<'a>(Vec<Field<'a>>);

impl<'a> FromIterator<Field<'a>> for Layers<'a> {
    fn from_iter<I: IntoIterator<Item = Field<'a>>>(fields: I) -> Self {
        Self(fields.into_iter().filter(|field| field.is_written()).collect())
    }
}

impl<'a> Layers<'a> {
    pub fn fields(self, known: &[&str]) -> Self {
        self.0.into_iter().map(|field| field.fields(known).0).collect()
    }

    pub fn get(&self, key: &'a str) -> Self {
        self.0.iter().map(|field| field.peek(key)).collect()
    }

    pub fn under(self, upper: Self) -> Self {
        self.0.into_iter().chain(upper.0).collect()
    }

    pub fn top(&self) -> Option<Field<'a>> {
        self.0.last().copied()
    }

    pub fn text(&self) -> Option<&'a str> {
        self.top()?.text()
    }

    pub fn flag(&self, default: bool) -> bool {
        self.top().and_then(Field::flag).unwrap_or(default)
    }

    pub fn items(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        self.top().into_iter().flat_map(Field::items)
    }
}
