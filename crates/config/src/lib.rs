//! Dapr's YAML files as checked, typed resources, with a diagnostic for every mistake.

mod model;

pub use model::*;
