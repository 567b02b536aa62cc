//! What the Azure drivers share: connection strings, Entra ID, a small HTTPS client, and AMQP as Service Bus and
//! Event Hubs speak it.

pub mod amqp;
mod batches;
mod connection_string;
mod entra;
mod https;
mod namespace;
mod reopening;

pub use batches::{Batch, Batches};
pub use connection_string::ConnectionString;
pub use entra::{Cloud, Credential, ENTRA_OPTIONS, Token, with_entra_options};
pub use https::{Http, escape, status_error};
pub use namespace::{Namespace, sign};
pub use reopening::Reopening;
