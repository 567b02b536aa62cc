use std::collections::BTreeMap;

use bytes::Bytes;

/// Text pairs that travel beside a message, or that configure a subscription.
pub type Metadata = BTreeMap<String, String>;

/// The metadata key, in this very spelling, for the time before which a message is not delivered.
pub const DELIVER_AT: &str = "deliverAt";

/// What a broker stores: a CloudEvent as JSON or a raw payload, and the publisher's metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub body: Bytes,
    pub metadata: Metadata,
}

impl Message {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), metadata: Metadata::new() }
    }

    pub fn deliver_at(&self) -> Option<jiff::Timestamp> {
        self.metadata.get(DELIVER_AT)?.parse().ok()
    }
}
