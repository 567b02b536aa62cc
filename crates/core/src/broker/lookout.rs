//! [`Broker::tail`](super::Broker::tail) for a broker that can show messages without lending them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::lock::Mutex;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;

use super::{Consumer, Credit, Delivery, Loan, Receipt};
use crate::{BrokerError, Message};

/// Sees a topic's new messages. Dropping it removes all that it has at the broker.
#[async_trait]
pub trait Lookout: Send + Sized + 'static {
    /// Waits for messages, and may return none. It is run to its end, and called again after an error.
    async fn next(&mut self) -> Result<Vec<Message>, BrokerError>;

    /// What to do on closing, before it is dropped. It ends in bounded time.
    fn farewell(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    fn into_consumer(self) -> Arc<dyn Consumer> {
        let farewell = self.farewell();
        let batches = stream::unfold(self, |mut lookout| async { Some((lookout.next().await, lookout)) }).boxed();
        Arc::new(Onlooker(Mutex::new(Some(Sights { batches, unfetched: VecDeque::new(), fetched: 0, farewell }))))
    }
}

/// It holds nothing, so settling does nothing. `None` once it is closed.
struct Onlooker(Mutex<Option<Sights>>);

struct Sights {
    batches: BoxStream<'static, Result<Vec<Message>, BrokerError>>,
    unfetched: VecDeque<Message>,
    fetched: u128,
    farewell: BoxFuture<'static, ()>,
}

#[async_trait]
impl Consumer for Onlooker {
    fn renew_every(&self) -> Option<Duration> {
        None
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let mut sights = self.0.lock().await;
        let Sights { batches, unfetched, fetched, .. } =
            sights.as_mut().ok_or_else(|| BrokerError::rejected("the tail has been closed"))?;
        if unfetched.is_empty()
            && let Some(Some(batch)) = stop.run_until_cancelled(batches.next()).await
        {
            unfetched.extend(batch?);
        }
        let deliver = |message| {
            *fetched += 1;
            Delivery { loan: Loan { receipt: Receipt(*fetched), failures: 0 }, message }
        };
        Ok(unfetched.drain(..credit.messages.min(unfetched.len())).map(deliver).collect())
    }

    async fn renew(&self, _loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        Ok(Vec::new())
    }

    async fn finish(&self, _receipts: &[Receipt]) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn hand_back(&self, _loans: &[Loan]) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn park(&self, _receipt: Receipt, _letter: &Message) -> Result<(), BrokerError> {
        Err(BrokerError::rejected("a tail has no place for dead letters"))
    }

    async fn close(&self) {
        if let Some(Sights { farewell, batches: _open_until_then, .. }) = self.0.lock().await.take() {
            farewell.await;
        }
    }
}
