//! Dapr's YAML files as checked, typed resources, with a diagnostic for every mistake.
#![allow(dead_code, unused_imports)]

mod diagnostic;
mod model;
mod run_file;
mod sources;
mod text;
mod yaml;

pub use diagnostic::{Diagnostic, Place, Severity};
pub use model::*;
pub use run_file::{LogDestination, RunApp, RunFile};
pub use sources::{DEFAULT_EMBEDDED_PATH, Identity, Sources};
