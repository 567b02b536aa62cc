//! Consuming a partitioned log, whose broker stores one position for each partition and gives each
//! partition to one replica at a time.
//!
//! - A [`Checkpoint`] is what is stored: a position that never passes an unfinished message, and a note
//!   of what is finished beyond it.
//! - [`Holdings`] lends messages lane by lane. It is most of a `Consumer`.
//! - A [`Keeper`] stores checkpoints. When a partition moves in mid-job, it claims the running messages,
//!   and the next owner waits for their result instead of running them again.
//!
//! The driver reads records, stores checkpoints, and tells the keeper which partitions are its own.

mod checkpoint;
mod hand_over;
mod holdings;
mod keeper;
mod lanes;
mod ledger;
mod partition;
mod place;

pub use checkpoint::Checkpoint;
pub use hand_over::HandOver;
pub use holdings::{Holdings, Source};
pub use keeper::{CheckpointStore, Keeper};
pub use partition::Record;
pub use place::Place;
