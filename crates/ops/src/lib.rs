//! What an operator does, written once for the command line and the web console.
//!
//! A [`Project`] is the user's files as each app sees them. [`check`] reports on it, and a [`Selection`] picks from it
//! the [`Target`]s that the other operations act on. Operations print nothing: they return reports, which serialise to
//! the documented JSON. Text in a report is the user's own, so whoever shows it must escape it.

mod check;
mod dead;
mod payload;
mod project;
mod promises;
mod provision;
mod select;
mod signal;
mod status;
mod target;

pub use check::{Checked, Depth, Finding, Outlook, check};
pub use dead::{Letter, Letters, Replayed, Shelf, list_dead, replay_all};
pub use payload::Payload;
pub use project::{Inputs, Project};
pub use promises::Verdict;
pub use provision::{Existing, Provisioned, provision};
pub use select::{Selection, SelectionError};
pub use signal::Signal;
pub use status::{Counts, Status, status};
pub use target::{Name, Target};
