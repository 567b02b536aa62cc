use std::collections::BTreeMap;

use bytes::Bytes;

/// Text pairs that travel beside a message, or that configure a subscription.
pub type Metadata = BTreeMap<String, String>;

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
}
