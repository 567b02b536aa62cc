//! Messages, envelopes and the broker contract: the words that every other crate shares.

mod age;
mod back_off;
mod broker;
mod claims;
mod dead_letter;
mod descriptor;
pub mod duration;
pub mod envelope;
mod error;
mod keda;
mod lanes;
mod ledger;
mod message;
mod option_rules;
mod options;
mod vault;

pub use age::by_peeking;
pub use back_off::BackOff;
pub use broker::{
    Backlog, Broker, BulkEntry, Consumer, CountPace, Credit, Delivery, Group, Loan, Lookout, Peeked, Queue, Receipt,
    Stored,
};
pub use claims::{Acquired, Claim, ClaimStore};
pub use dead_letter::{DeadLetter, DeadReason};
pub use descriptor::{Caveat, Descriptor, Drivers, HandlerLimit, OptionDoc, Pauses, Profile, Promise, Support};
pub use error::{BrokerError, ErrorKind, causes, root_cause};
pub use keda::{BlindSpot, KeyUse, KnownOptions, Rule, RuleValue, Scaling, Work};
pub use lanes::Lanes;
pub use ledger::{Ledger, LedgerDescriptor, Ledgers};
pub use message::{DELIVER_AT, Message, Metadata};
pub use options::{OptionError, OptionReader, Options, parse_flag};
pub use vault::{Vault, VaultDescriptor, Vaults};

/// The embedded broker's file, unless a component names another.
pub const DEFAULT_EMBEDDED_PATH: &str = ".pillion/broker.db";

/// A version 4 UUID from a fast generator: unique, but no secret.
pub fn random_id() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid()
}
