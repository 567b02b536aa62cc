//! The engine on a paused clock, where hours take milliseconds.

mod endings;
mod flaky;
mod holding;
mod limits;
mod publishing;
mod rates;
mod rig;
