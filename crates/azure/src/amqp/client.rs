//! One component's connection to a namespace, with the links that it keeps open.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp_types::performatives::Attach;
use parking_lot::Mutex;
use pillion_core::duration;
use tokio::time::timeout;

use super::connection::Connection;
use super::link::{Links, receiving, sending};
use super::node::Node;
use super::tokens::Tokens;
use super::{Fault, Message, Payload, Receiver, Source};
use crate::{Namespace, Reopening};

/// Past this many addresses, links that are not in use are closed. Azure allows 5,000 on a connection.
const MOST_KEPT: usize = 1000;

/// Connects when first used, and again after any failure. Clones share the connection, which closes once they and
/// their receivers are gone.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    namespace: Arc<Namespace>,
    patience: Duration,
    connection: Reopening<Arc<Tokens>, Fault>,
    senders: Kept<Links>,
    nodes: Kept<Node>,
}

type Slot<T> = Arc<Reopening<Arc<T>, Fault>>;

struct Kept<T>(Mutex<HashMap<String, Slot<T>>>);

impl<T> Kept<T> {
    fn slot(&self, key: &str) -> Slot<T> {
        let mut slots = self.0.lock();
        if let Some(slot) = slots.get(key) {
            return slot.clone();
        }
        if slots.len() >= MOST_KEPT {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        slots.entry(key.to_owned()).or_default().clone()
    }
}

impl Client {
    /// `patience` bounds each wait for the broker. This does no I/O and needs no runtime.
    pub fn new(namespace: Namespace, patience: Duration) -> Self {
        let (senders, nodes) = (Kept(Mutex::default()), Kept(Mutex::default()));
        Self(Arc::new(Shared {
            namespace: Arc::new(namespace),
            patience,
            connection: Reopening::default(),
            senders,
            nodes,
        }))
    }

    pub fn namespace(&self) -> &Namespace {
        &self.0.namespace
    }

    /// Succeeds if there is a connection and a token to be had. Rights are for each entity, so it checks none.
    pub async fn ping(&self) -> Result<(), Fault> {
        self.connection().await?;
        self.namespace().token("").await?;
        Ok(())
    }

    /// Returns once the broker has accepted the payload. Sends to one address go in the order of their first poll.
    pub async fn send(&self, address: &str, payload: Payload) -> Result<(), Fault> {
        self.sender(address).await?.send(payload).await
    }

    /// The largest payload that the broker takes at this address.
    pub async fn size_limit(&self, address: &str) -> Result<usize, Fault> {
        Ok(self.sender(address).await?.size_limit())
    }

    /// Asks the management node at `address`, with a token for the entity at `path`. A status other than 2xx is an error.
    pub async fn request(&self, address: &str, path: &str, request: Message) -> Result<Message, Fault> {
        let attach = || async {
            let tokens = self.connection().await?;
            Node::attach(tokens.connection.clone(), Some(tokens.permit(path).await?), address, self.0.patience).await
        };
        let node = self.0.nodes.slot(&format!("{address} {path}")).get(|node| node.is_open(), attach).await?;
        node.request(request).await
    }

    /// A new link, without credit.
    pub async fn receiver(&self, source: Source) -> Result<Receiver, Fault> {
        let attach = receiving(&source);
        Ok(Receiver { name: attach.name.clone(), links: self.attach(&source.address, attach, source.wait).await? })
    }

    async fn sender(&self, address: &str) -> Result<Arc<Links>, Fault> {
        let attach = || async { Ok(Arc::new(self.attach(address, sending(address), Duration::ZERO).await?)) };
        self.0.senders.slot(address).get(|links| links.is_open(), attach).await
    }

    async fn attach(&self, address: &str, link: Attach, wait: Duration) -> Result<Links, Fault> {
        let tokens = self.connection().await?;
        let permit = tokens.permit(address).await?;
        Links::attach(tokens.connection.clone(), Some(permit), &[link], self.0.patience, wait).await
    }

    async fn connection(&self) -> Result<Arc<Tokens>, Fault> {
        let Shared { namespace, patience, connection, .. } = &*self.0;
        let open = || async {
            let cause = match timeout(*patience, Connection::open(namespace)).await {
                Ok(Ok(connection)) => return Ok(Tokens::new(connection, namespace.clone(), *patience)),
                Ok(Err(fault)) => fault.error.cause,
                Err(_) => format!("no answer within {}", duration::format(*patience)),
            };
            Err(Fault::unavailable(format!("cannot connect to {}: {cause}", namespace.host)))
        };
        connection.get(|tokens| tokens.connection.is_open(), open).await
    }
}
