//! What a running sidecar tells operators, and what they may ask of it: the JSON under `/pillion/v1`.

mod pauses;
mod report;
mod stated;

pub use pauses::{Pauses, Scope};
pub use report::{Activity, AtBroker, Problem, Published, RunningCall, Subscribed, Totals};
pub use stated::Stated;

/// Every path of the operator's API starts so.
pub const PREFIX: &str = "/pillion/v1/";
