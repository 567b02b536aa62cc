//! What an operator does, written once for the command line and the web console.
//!
//! A [`Project`] is the user's files as each app sees them. [`check`] reports on it, and a [`Selection`] picks from it
//! the [`Target`]s that the other operations act on. Operations print nothing: they return reports, which serialise to
//! the documented JSON. Text in a report is the user's own, so whoever shows it must escape it.

mod advice;
mod check;
mod content;
mod dead;
mod fleet;
mod followed;
mod overview;
mod peek;
mod project;
mod promises;
mod provision;
mod select;
mod signal;
mod status;
mod target;
mod topic;
mod tracked;

pub use advice::advise;
pub use check::{Checked, Depth, Finding, Outlook, check};
pub use content::{Content, Payload};
pub use dead::{Fate, Filter, Letter, Letters, Pick, Removed, Shelf, list_dead};
pub use fleet::{Done, Fleet, RunFolder, RunRecord, RunningApp, Runs, Sidecar, SidecarError, Survey};
pub use followed::Followed;
pub use overview::{AppStatus, InReplicas, Observer, Overview, SeenProblem};
pub use peek::{Unfinished, peek};
pub use project::{Inputs, Known, Project};
pub use promises::Verdict;
pub use provision::{Existing, Provisioned, provision};
pub use select::{Selection, SelectionError};
pub use signal::Signal;
pub use status::{Counts, Status};
pub use target::{Name, Target};
pub use topic::{Draft, Outlet, Tail, Topic};
pub use tracked::Tracked;
