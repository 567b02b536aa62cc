//! A bulk publish, whose entries succeed or fail one by one.

use std::pin::pin;
use std::sync::OnceLock;

use futures_util::future::select;

use super::{Broker, Stored};
use crate::{BrokerError, Message};

pub struct BulkEntry<'a> {
    pub message: &'a Message,
    result: OnceLock<Result<Stored, BrokerError>>,
}

impl BulkEntry<'_> {
    /// The first result stands.
    pub fn settle(&self, result: Result<Stored, BrokerError>) {
        self.result.get_or_init(|| result);
    }
}

impl dyn Broker + '_ {
    /// One result for each message, in order. When `give_up` ends, those that are not confirmed yet get its error.
    pub async fn publish_all(
        &self,
        topic: &str,
        messages: &[&Message],
        give_up: impl Future<Output = BrokerError>,
    ) -> Vec<Result<Stored, BrokerError>> {
        let entries = Vec::from_iter(messages.iter().map(|message| BulkEntry { message, result: OnceLock::new() }));
        let give_up = pin!(async { Err(give_up.await) });
        let (ended, _) = select(self.publish_entries(topic, &entries), give_up).await.factor_first();
        let unsettled = || Err(ended.clone().expect_err("a driver settles every entry unless it fails"));
        entries.into_iter().map(|entry| entry.result.into_inner().unwrap_or_else(unsettled)).collect()
    }
}
