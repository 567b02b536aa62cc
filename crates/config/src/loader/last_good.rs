//! Keeps the last good version of each resource of one kind across readings.

use std::collections::{HashMap, HashSet};

use crate::documents::{Damage, Document};

/// What one reading made of a document.
pub(crate) enum Reading<T> {
    Good(T),
    /// It has errors, and is used only where there is no earlier version.
    Flawed(T),
    Unusable,
}

impl<T> Reading<T> {
    pub fn of(value: Option<T>, is_flawed: bool) -> Self {
        value.map_or(Self::Unusable, if is_flawed { Self::Flawed } else { Self::Good })
    }
}

#[derive(Clone)]
pub(crate) struct Version<T> {
    pub document: Document,
    pub value: T,
    /// The reading in which the value last changed.
    pub changed_in: u64,
    is_good: bool,
}

pub(crate) struct LastGood<T> {
    /// In load order.
    versions: Vec<Version<T>>,
    by_name: HashMap<String, Vec<usize>>,
    readings: u64,
}

impl<T> Default for LastGood<T> {
    fn default() -> Self {
        Self { versions: Vec::new(), by_name: HashMap::new(), readings: 0 }
    }
}

impl<T: Clone + PartialEq> LastGood<T> {
    pub fn iter(&self) -> impl Iterator<Item = &Version<T>> + Clone {
        self.versions.iter()
    }

    /// The version in force of the resource that `document` states.
    pub fn of(&self, document: &Document) -> Option<&Version<T>> {
        self.position(document).map(|index| &self.versions[index])
    }

    /// A resource is known by its name, wherever it moves. Only where names repeat does its file tell them apart.
    fn position(&self, document: &Document) -> Option<usize> {
        let namesakes = self.by_name.get(&document.name)?;
        let same_file = namesakes.iter().find(|index| self.versions[**index].document.file == document.file);
        same_file.or(namesakes.first()).copied()
    }

    pub fn update(&mut self, readings: Vec<(&Document, Reading<T>)>, damage: &Damage) {
        self.readings += 1;
        let mut versions = Vec::with_capacity(readings.len());
        let mut replaced = HashSet::new();
        for (document, reading) in readings {
            let earlier = self.position(document).filter(|index| replaced.insert(*index));
            let earlier = earlier.map(|index| &self.versions[index]);
            let is_good = matches!(reading, Reading::Good(_));
            versions.push(match (reading, earlier) {
                (Reading::Flawed(_), Some(earlier)) if earlier.is_good => earlier.clone(),
                (Reading::Unusable, Some(earlier)) => earlier.clone(),
                (Reading::Unusable, None) => continue,
                (Reading::Good(value) | Reading::Flawed(value), earlier) => {
                    let unchanged = earlier.filter(|earlier| earlier.value == value);
                    let changed_in = unchanged.map_or(self.readings, |earlier| earlier.changed_in);
                    Version { document: document.clone(), value, changed_in, is_good }
                }
            });
        }
        let missing = self.versions.iter().enumerate().filter(|(index, _)| !replaced.contains(index));
        versions.extend(missing.map(|(_, version)| version).filter(|old| damage.hides(&old.document.file)).cloned());
        versions.sort_by(|a, b| a.document.file.cmp(&b.document.file));

        self.by_name.clear();
        for (index, version) in versions.iter().enumerate() {
            self.by_name.entry(version.document.name.clone()).or_default().push(index);
        }
        self.versions = versions;
    }
}
