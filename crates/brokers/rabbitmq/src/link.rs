//! A connection that is made when first needed, and again after it is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::amqp::{Connection, Fault, Result, Server};

/// A caller sits out this much of the wait after a loss. If more is left, it is told of the loss.
const BRIEF: Duration = Duration::from_millis(200);

pub struct Link {
    server: Arc<Server>,
    last: Mutex<Option<Dialled>>,
}

enum Dialled {
    Connected(Arc<Connection>),
    Failed(Fault, Instant),
}

impl Link {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, last: Mutex::new(None) }
    }

    /// Callers that come together share one attempt, and its failure.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        let (asked, wait) = (Instant::now(), self.server.reconnect_wait);
        let mut last = self.last.lock().await;
        let failure = match &*last {
            Some(Dialled::Connected(connection)) => match connection.loss() {
                None => return Ok(connection.clone()),
                loss => loss,
            },
            Some(Dialled::Failed(fault, at)) if *at >= asked => return Err(fault.clone()),
            Some(Dialled::Failed(fault, at)) => Some((fault.clone(), *at)),
            None => None,
        };
        if let Some((fault, at)) = failure {
            if at + wait > Instant::now() + BRIEF {
                return Err(fault);
            }
            sleep_until(at + wait).await;
        }
        let result = Connection::open(&self.server).await;
        *last = Some(result.clone().map_or_else(|fault| Dialled::Failed(fault, Instant::now()), Dialled::Connected));
        result
    }
}
