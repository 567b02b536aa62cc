//! Storing progress, and taking partitions on and giving them up without repeating work.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::BrokerError;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};

use crate::hand_over::QUICK;
use crate::partition::{State, Tenure};
use crate::{Checkpoint, HandOver, Holdings};

/// The least time between two stores, and so about how much finished work a crash repeats.
const PACE: Duration = Duration::from_millis(100);
/// How often claims are looked after, and unannounced changes stored.
const ROUND: Duration = Duration::from_millis(400);

#[async_trait]
pub trait CheckpointStore: Send + Sync {
    /// Stores checkpoints of partitions that are ours. It ends in bounded time.
    async fn store(&self, checkpoints: &[(u32, Checkpoint)]) -> Result<(), BrokerError>;
}

pub struct Keeper<S> {
    holdings: Arc<Holdings>,
    /// Locked while in use, so that an older checkpoint never overtakes a newer one.
    store: Mutex<S>,
    /// `None` where there is no claim store. A job that is running when its partition moves is then repeated.
    hand_over: Option<Mutex<HandOver>>,
    news_for_claims: Notify,
}

impl<S: CheckpointStore> Keeper<S> {
    pub fn new(holdings: Arc<Holdings>, store: S, hand_over: Option<HandOver>) -> Self {
        Self {
            holdings,
            store: Mutex::new(store),
            hand_over: hand_over.map(Mutex::new),
            news_for_claims: Notify::new(),
        }
    }

    pub fn hands_over(&self) -> bool {
        self.hand_over.is_some()
    }

    /// Runs until dropped. Claims have their own loop, as they matter most while checkpoints cannot be stored.
    pub async fn run(&self) {
        let storing = async {
            loop {
                let _or_the_round_is_over = timeout(ROUND, self.holdings.changed.notified()).await;
                if self.holdings.ledger().has_moved_work() {
                    self.news_for_claims.notify_one();
                }
                if self.save().await {
                    sleep(PACE).await;
                }
            }
        };
        let claiming = async {
            loop {
                let _or_the_round_is_over = timeout(ROUND, self.news_for_claims.notified()).await;
                self.tend_claims().await;
            }
        };
        tokio::join!(storing, claiming);
    }

    /// Takes on these partitions. `read_from` gets each one's first offset to read, and starts the source.
    pub async fn assign<E>(
        &self,
        stored: &[(u32, Checkpoint)],
        read_from: impl FnOnce(&[(u32, u64)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let positions = self.holdings.ledger().assign(stored);
        self.holdings.saved.notify_waiters();
        read_from(&positions)?;
        match &self.hand_over {
            Some(hand_over) if !stored.is_empty() => self.first_look(&mut *hand_over.lock().await).await,
            Some(_) => {}
            None => self.holdings.ledger().lose_moved(),
        }
        self.holdings.ledger().change_tenure(Tenure::Leaving, Tenure::Ours);
        self.holdings.wake();
        Ok(())
    }

    /// Gives up all partitions. It waits a second at most for quick calls, and never for slow ones.
    pub async fn revoke(&self) {
        self.holdings.ledger().change_tenure(Tenure::Ours, Tenure::Leaving);
        let start = Instant::now();
        while start.elapsed() < QUICK && self.holdings.ledger().busy().any(|(_, since)| since.elapsed() < QUICK) {
            sleep(Duration::from_millis(5)).await;
        }
        self.save().await;
        self.holdings.ledger().change_tenure(Tenure::Leaving, Tenure::Gone);
        self.tend_claims().await;
    }

    /// Gives up all partitions, and every message that is not finished.
    pub async fn close(&self) {
        self.holdings.ledger().partitions.values_mut().for_each(|it| it.discard(State::is_with_engine));
        self.revoke().await;
    }

    /// False if there was nothing to store.
    async fn save(&self) -> bool {
        let store = self.store.lock().await;
        let (changes, ticket) = {
            let ledger = self.holdings.ledger();
            (ledger.changes(|tenure| tenure != Tenure::Gone), ledger.tickets)
        };
        if changes.is_empty() {
            return false;
        }
        let result = store.store(&changes).await;
        if result.is_ok() {
            self.holdings.ledger().note_stored(changes, ticket);
            self.holdings.saved.notify_waiters();
        }
        *self.holdings.trouble.lock() = result.err();
        true
    }

    async fn tend_claims(&self) {
        let Some(hand_over) = &self.hand_over else {
            self.holdings.ledger().forget_unsaved_of_moved();
            return self.holdings.saved.notify_waiters();
        };
        let mut hand_over = hand_over.lock().await;
        let mut result = hand_over.tell(&self.holdings).await;
        if result.is_ok() && hand_over.is_waiting() {
            result = hand_over.look(&self.holdings).await;
        }
        if let Err(error) = result {
            tracing::warn!("running jobs cannot be claimed, so one may be repeated if its partition moves: {error}");
            *self.holdings.trouble.lock() = Some(error);
        }
    }

    /// After a whole lease without an answer, claims are taken to have lapsed, as their owners cannot renew them either.
    async fn first_look(&self, hand_over: &mut HandOver) {
        let start = Instant::now();
        while let Err(error) = hand_over.look(&self.holdings).await {
            if !error.is_transient() || start.elapsed() >= hand_over.lease() {
                return tracing::warn!("claims cannot be read, so jobs that run elsewhere may be repeated: {error}");
            }
            sleep(PACE).await;
        }
    }
}
