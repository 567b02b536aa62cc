//! YAML as a tree that remembers places, and typed reading of that tree.

mod fields;
mod node;
mod parse;
mod write;

pub(crate) use fields::{Field, Fields, Report};
pub(crate) use node::{Mark, Node, Value};
pub(crate) use parse::documents;
pub use write::quoted;
pub(crate) use write::write;
