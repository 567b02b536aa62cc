//! The task that keeps one link to an entity without sessions, and fills the tray from it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_azure::amqp::{Fault, Receiver, Source};
use pillion_core::{BrokerError, ErrorKind};
use tokio::time::{Instant, sleep_until};

use crate::admin::Admin;
use crate::entity::Entity;
use crate::layout::Layout;
use crate::lock::{Ending, Origin};
use crate::publisher::missing;
use crate::tray::Tray;

/// A link that is closed sooner than this is a fault. Later, it is replaced without a word.
const SOUND_LINK: Duration = Duration::from_secs(1);
/// How soon to look again for a replay queue that is missing or forbidden.
const ABSENT_PAUSE: Duration = Duration::from_secs(30);

pub struct Feeder {
    pub entity: Arc<Entity>,
    /// 0 for the queue or subscription itself. The app can do without the replay queue that follows it.
    pub index: usize,
    pub tray: Arc<Tray>,
    pub layout: Layout,
    pub admin: Option<Arc<Admin>>,
}

impl Feeder {
    /// Makes the entity again if it has been deleted.
    pub async fn attach(&self, source: Source) -> Result<Origin, Fault> {
        let link = match (self.entity.client.receiver(source.clone()).await, &self.admin) {
            (Err(fault), Some(admin)) if fault.is(Fault::NOT_FOUND) => {
                match self.layout.replay.as_ref().filter(|_| self.index > 0) {
                    Some(replay) => admin.provide_replay(replay).await?,
                    None => admin.provide(&self.layout).await?,
                };
                self.entity.client.receiver(source).await
            }
            (Err(fault), None) if fault.is(Fault::NOT_FOUND) => {
                let (kind, path) = self.layout.entities().nth(self.index).expect("one of the layout's entities");
                Err(missing(kind, path).into())
            }
            (result, _) => result,
        };
        let link: Arc<Receiver> = Arc::new(link.map_err(|fault| self.place(fault))?);
        Ok(Origin { entity: self.entity.clone(), index: self.index, link })
    }

    /// Runs until the tray is retired.
    pub async fn run(self, mut origin: Option<Origin>) {
        let (mut round, mut attached, mut next_attach) = (0, Instant::now(), Instant::now());
        loop {
            let changed = self.tray.changed.notified();
            let orders = self.tray.orders();
            if orders.round != round {
                round = orders.round;
                self.give_back(origin.as_ref()).await;
            } else if orders.retired {
                return;
            } else if let Some(current) = &origin {
                current.link.top_up(orders.room);
                let arrivals = tokio::select! {
                    biased;
                    arrivals = current.link.arrivals() => arrivals,
                    () = changed => continue,
                };
                match arrivals {
                    Ok(arrivals) => self.tray.put(round, current.take(arrivals, None)),
                    Err(fault) => {
                        origin = None;
                        if attached.elapsed() < SOUND_LINK {
                            next_attach = self.fail(self.place(fault).error);
                        }
                    }
                }
            } else if orders.room == 0 {
                changed.await;
            } else if Instant::now() < next_attach {
                tokio::select! { () = changed => {}, () = sleep_until(next_attach) => {} }
            } else {
                match self.attach(self.entity.source()).await {
                    Ok(new) => (origin, attached) = (Some(new), Instant::now()),
                    Err(fault) => next_attach = self.fail(fault.error),
                }
            }
        }
    }

    /// No credit is given again until this is done, so the broker's order holds. What it fails to release lapses.
    async fn give_back(&self, origin: Option<&Origin>) {
        let mut locks = self.tray.take_returned(&self.entity);
        if let Some(origin) = origin {
            locks.extend(origin.take(origin.link.drain().await, None).into_iter().map(|taken| taken.lock));
        }
        join_all(locks.iter().map(|lock| lock.settle(&Ending::Release))).await;
    }

    /// Returns when to attach again.
    fn fail(&self, error: BrokerError) -> Instant {
        if self.index == 0 {
            self.tray.fail(error);
            return Instant::now();
        }
        tracing::debug!("{error}");
        Instant::now() + if error.kind == ErrorKind::Unavailable { SOUND_LINK } else { ABSENT_PAUSE }
    }

    fn place(&self, mut fault: Fault) -> Fault {
        fault.error.cause = format!("cannot receive from {:?}: {}", self.entity.address, fault.error);
        fault
    }
}
