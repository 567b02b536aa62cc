//! Claims-based security: a link needs a token for its entity, and a new one before that expires.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use fe2o3_amqp_types::primitives::{Timestamp, Value};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::connection::Connection;
use super::node::Node;
use super::{Fault, Message};
use crate::{Namespace, Reopening};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// A connection, and the tokens that have been put on it.
pub struct Tokens {
    pub connection: Arc<Connection>,
    namespace: Arc<Namespace>,
    patience: Duration,
    cbs: Reopening<Arc<Node>, Fault>,
    permits: Mutex<HashMap<String, Weak<Permit>>>,
}

/// An entity's token is refreshed for as long as a link holds this.
pub struct Permit(AbortHandle);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Tokens {
    pub fn new(connection: Connection, namespace: Arc<Namespace>, patience: Duration) -> Arc<Self> {
        let (cbs, permits) = Default::default();
        Arc::new(Self { connection: Arc::new(connection), namespace, patience, cbs, permits })
    }

    pub async fn permit(self: &Arc<Self>, path: &str) -> Result<Arc<Permit>, Fault> {
        let standing = self.permits.lock().get(path).and_then(Weak::upgrade);
        if let Some(permit) = standing {
            return Ok(permit);
        }
        let pause = self.put(path).await?;
        let permit = Arc::new(Permit(tokio::spawn(self.clone().refresh(path.to_owned(), pause)).abort_handle()));
        let mut permits = self.permits.lock();
        permits.retain(|_, permit| permit.strong_count() > 0);
        permits.insert(path.to_owned(), Arc::downgrade(&permit));
        Ok(permit)
    }

    async fn refresh(self: Arc<Self>, path: String, mut pause: Duration) {
        loop {
            sleep(pause).await;
            if !self.connection.is_open() {
                return;
            }
            pause = self.put(&path).await.unwrap_or_else(|fault| {
                tracing::warn!("cannot refresh the token for {path:?}, and keeps trying: {}", fault.error);
                PAUSE_AFTER_FAILURE
            });
        }
    }

    /// Returns how soon to do it again.
    async fn put(&self, path: &str) -> Result<Duration, Fault> {
        let token = self.namespace.token(path).await?;
        let expiry = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let properties = [
            ("operation", "put-token".into()),
            ("type", self.namespace.token_type().into()),
            ("name", self.namespace.audience(path).into()),
            ("expiration", Value::Timestamp(Timestamp::from_milliseconds(expiry))),
        ];
        let attach = || Node::attach(self.connection.clone(), None, "$cbs", self.patience);
        let cbs = self.cbs.get(|node| node.is_open(), attach).await?;
        cbs.request(Message::request(properties, token.value.as_str().into())).await?;
        Ok((token.time_left() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}
