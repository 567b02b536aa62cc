//! Sends each command to the server that has its keys, and follows a cluster's redirections.

use std::sync::Arc;

use parking_lot::Mutex;
use pillion_core::BrokerError;
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use tokio::task::coop::unconstrained;

use crate::errors;
use crate::keys::{self, Slot};
use crate::link::Link;
use crate::locator::Locator;
use crate::server::{Address, Server, parse_port};
use crate::topology::Topology;

const MOST_REDIRECTIONS: usize = 4;

/// One connection to each server that is used.
pub struct Router {
    locator: Arc<Locator>,
    links: Mutex<Vec<Arc<Link>>>,
}

/// The way to one key, and to the keys that share its hash tag.
pub struct Route {
    router: Arc<Router>,
    slot: Slot,
}

pub struct Redirection {
    to: Address,
    /// The slot has moved for good, and is not just on its way.
    pub moved: bool,
}

impl Router {
    pub fn new(locator: Arc<Locator>) -> Arc<Self> {
        Arc::new(Self { locator, links: Mutex::default() })
    }

    pub fn to(self: &Arc<Self>, key: &str) -> Route {
        Route { router: self.clone(), slot: if self.locator.topology().is_cluster() { keys::slot(key) } else { 0 } }
    }

    fn link(&self, address: &Address) -> Arc<Link> {
        let mut links = self.links.lock();
        if let Some(link) = links.iter().find(|link| link.server.address == *address) {
            return link.clone();
        }
        links.retain(|link| self.locator.is_primary(&link.server.address));
        let access = self.locator.topology().access.clone();
        let link = Arc::new(Link::new(Server { address: address.clone(), access }));
        links.push(link.clone());
        link
    }
}

impl Route {
    pub fn topology(&self) -> &Topology {
        self.router.locator.topology()
    }

    pub async fn server(&self) -> Result<Server, BrokerError> {
        Ok(Server { address: self.router.locator.locate(self.slot).await?, access: self.topology().access.clone() })
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, BrokerError> {
        self.decode(self.send(command).await?)
    }

    pub fn decode<T: FromRedisValue>(&self, reply: Value) -> Result<T, BrokerError> {
        errors::decode(self.topology(), reply)
    }

    pub fn unexpected(&self) -> BrokerError {
        errors::unexpected(self.topology())
    }

    /// The reply may be an error reply.
    pub async fn send(&self, command: &Cmd) -> Result<Value, BrokerError> {
        let link = self.link().await?;
        let reply = link.send(command).await.inspect_err(|_| self.doubt())?;
        match self.redirection(&link.server.address, &reply) {
            None => Ok(reply),
            Some(redirection) => Box::pin(self.follow(redirection, command)).await,
        }
    }

    /// One reply for each command, error replies included.
    pub async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, BrokerError> {
        let link = self.link().await?;
        let mut replies = link.send_all(commands).await.inspect_err(|_| self.doubt())?;
        for (command, reply) in commands.cmd_iter().zip(&mut replies) {
            if let Some(redirection) = self.redirection(&link.server.address, reply) {
                *reply = self.follow(redirection, command).await?;
            }
        }
        Ok(replies)
    }

    pub fn doubt(&self) {
        self.router.locator.doubt();
    }

    /// Takes note of what a reply says about where the slot is.
    pub fn redirection(&self, from: &Address, reply: &Value) -> Option<Redirection> {
        let refusal = errors::refusal(reply)?;
        if matches!(refusal.code(), "READONLY" | "CLUSTERDOWN") {
            self.doubt();
        }
        if !matches!(refusal.code(), "MOVED" | "ASK") || !self.topology().is_cluster() {
            return None;
        }
        let (host, port) = refusal.details()?.split_once(' ')?.1.rsplit_once(':')?;
        let (to, moved) = (from.neighbour(host, parse_port(port)?), refusal.code() == "MOVED");
        if moved {
            self.router.locator.moved(self.slot, to.clone());
        }
        Some(Redirection { to, moved })
    }

    async fn follow(&self, mut redirection: Redirection, command: &Cmd) -> Result<Value, BrokerError> {
        for _ in 0..MOST_REDIRECTIONS {
            let mut commands = redis::pipe();
            if !redirection.moved {
                commands.cmd("ASKING");
            }
            let replies = self.router.link(&redirection.to).send_all(commands.add_command(command.clone())).await;
            let reply = replies.inspect_err(|_| self.doubt())?.pop().ok_or_else(|| self.unexpected())?;
            match self.redirection(&redirection.to, &reply) {
                Some(next) => redirection = next,
                None => return Ok(reply),
            }
        }
        Err(BrokerError::unavailable(format!("the nodes of {} disagree about slot {}", self.topology(), self.slot)))
    }

    async fn link(&self) -> Result<Arc<Link>, BrokerError> {
        // Unconstrained, since a forced yield would let a later command overtake this one.
        Ok(self.router.link(&unconstrained(self.router.locator.locate(self.slot)).await?))
    }
}
