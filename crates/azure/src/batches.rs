//! A bulk as Azure's batches. A batch goes to one partition, so it holds the messages of one key or of none.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use pillion_core::BrokerError;

use crate::amqp::{Message, Payload};

pub struct Batches<T> {
    most_bytes: usize,
    most_items: usize,
    by_key: BTreeMap<Option<String>, Vec<Batch<T>>>,
}

pub struct Batch<T> {
    pub items: Vec<T>,
    envelope: Message,
    encoded: Vec<Vec<u8>>,
    bytes: usize,
}

impl<T> Batch<T> {
    pub fn payload(&self) -> Payload {
        Payload::batch(&self.envelope, self.encoded.iter().map(Vec::as_slice))
    }
}

impl<T> Batches<T> {
    pub fn new(most_bytes: usize, most_items: usize) -> Self {
        Self { most_bytes, most_items, by_key: BTreeMap::new() }
    }

    /// `envelope` is asked for if this starts a batch.
    pub fn add(&mut self, item: T, key: Option<String>, encoded: Vec<u8>, envelope: impl FnOnce() -> Message) {
        let (batches, bytes) = (self.by_key.entry(key).or_default(), encoded.len() + Payload::BATCH_OVERHEAD);
        let has_room = |last: &Batch<T>| last.bytes + bytes <= self.most_bytes && last.items.len() < self.most_items;
        if !batches.last().is_some_and(has_room) {
            let envelope = envelope();
            batches.push(Batch { bytes: envelope.encode().len(), envelope, items: Vec::new(), encoded: Vec::new() });
        }
        let batch = batches.last_mut().expect("there is one by now");
        batch.bytes += bytes;
        batch.items.push(item);
        batch.encoded.push(encoded);
    }

    /// All go side by side, except that those of one key go in turn and stop at an error: they would pass a batch
    /// that is to be sent again.
    pub async fn send<'a, F>(&'a self, send: impl Fn(&'a Batch<T>) -> F) -> Result<(), BrokerError>
    where
        F: Future<Output = Result<(), BrokerError>>,
    {
        let mut lanes = Vec::new();
        for (key, batches) in &self.by_key {
            let lane = if key.is_some() { batches.len() } else { 1 };
            lanes.extend(batches.chunks(lane));
        }
        let (send, mut turns) = (&send, Vec::new());
        for lane in lanes {
            turns.push(async move {
                for batch in lane {
                    send(batch).await?;
                }
                Ok(())
            });
        }
        join_all(turns).await.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn an_error_holds_back_the_later_batches_of_its_key_and_no_others() {
        let (mut batches, sent) = (Batches::new(1000, 2), RefCell::new(Vec::new()));
        for number in 0..12 {
            batches.add(
                number,
                [None, Some("a".into()), Some("b".into())][number % 3].clone(),
                vec![0],
                Message::default,
            );
        }
        let result = batches.send(async |batch| {
            sent.borrow_mut().push(batch.items.clone());
            if batch.items[0] < 2 { Err(BrokerError::unavailable("busy")) } else { Ok(()) }
        });
        assert!(result.await.is_err());
        assert_eq!(sent.take(), [[0, 3], [6, 9], [1, 4], [2, 5], [8, 11]]);
    }
}
