//! What the tests need of one kind of broker.

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;

/// A component's options.
pub type Settings = Vec<(&'static str, String)>;

/// What a case does to its broker. Cases that do not restart it can share a server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// It calls [`Backend::go_down`] and [`Backend::come_up`].
    pub restarts: bool,
    /// It calls [`Backend::drop_connections`].
    pub drops: bool,
    /// Replicas must share its topic, so on a partitioned broker that has several partitions.
    pub partitions: bool,
}

/// Where a broker uses the room that the contract leaves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks {
    /// A count of failures does not reach another consumer.
    pub forgets_failures: bool,
    /// Every message that is handed back goes to the back.
    pub requeues_last: bool,
    /// A backlog and a peek see only the messages that no consumer holds, even for a moment.
    pub sees_only_waiting: bool,
    /// A peek may show a finished message that follows an unfinished one.
    pub peeks_finished: bool,
    /// A message is held by a connection, as in AMQP. The hold never lapses, but ends with the connection; each
    /// delivery has a new receipt; a peek cannot show a held message, and a backlog counts it a moment late.
    pub holds_by_connection: bool,
    /// A message that is handed back with a new count of failures keeps the count, but goes to the back.
    pub requeues_failures_last: bool,
    /// Acknowledgements are not confirmed, so a server that is killed just after one may deliver the message again.
    pub crash_undoes_last_acks: bool,
    /// The broker keeps a lock on each message, as Service Bus does. The entity sets how long it lasts; a lost one
    /// settles nothing; and a message is parked by being moved, so it keeps its body.
    pub peek_locks: bool,
    /// A topic is a queue, which every consumer id shares.
    pub one_group: bool,
    /// What a delivery has before each key of the publisher's metadata.
    pub metadata_prefix: &'static str,
    /// Replicas share a topic by partition, also where the subscription keeps no order.
    pub partitioned: bool,
    /// The keys that a delivery has beyond the publisher's metadata.
    pub added_metadata: &'static [&'static str],
    /// daprd loses the messages that it holds when it is told to stop.
    pub daprd_drops_when_stopped: bool,
}

/// One test's part of a broker: a server of its own, or a virtual host or name prefix on a shared one.
#[async_trait(?Send)]
pub trait Backend: Any + Send + Sync {
    /// The component's `spec.type`.
    fn component_type(&self) -> &'static str;

    /// The options that point a component at it.
    fn settings(&self) -> Settings;

    /// The options that shorten leases, where the broker has any.
    fn lease_settings(&self, _lease: Duration) -> Settings {
        Settings::new()
    }

    /// What sets this test's topics and app ids apart on a shared server. It must be fit to start an app id.
    fn prefix(&self) -> &str {
        ""
    }

    /// A topic and a consumer id with the oddest characters that the broker allows, without the prefix.
    fn odd_names(&self) -> (&'static str, &'static str) {
        ("a b:{c}/'é\"", "x:y %'z")
    }

    fn quirks(&self) -> Quirks {
        Quirks::default()
    }

    /// Does what an operator does before a topic is used, such as making its stream or partitions.
    async fn create_topic(&self, _topic: &str, _partitions: u32) {}

    /// False where the broker lives inside the sidecars.
    fn has_server(&self) -> bool {
        true
    }

    /// The process whose CPU time a benchmark shows.
    fn server_pid(&self) -> Option<u32> {
        None
    }

    /// Kills the server, or makes an unused embedded broker unreachable.
    fn go_down(&mut self);

    /// Brings it back, at the same address and with the same data.
    async fn come_up(&mut self);

    /// Breaks every open connection to the server. New ones work.
    async fn drop_connections(&self);
}
