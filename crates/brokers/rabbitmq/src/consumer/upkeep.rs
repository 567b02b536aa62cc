//! What a consumer does by the clock, whether or not its caller is fetching.

use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Loan, Queue, Receipt};
use tokio::time::{Instant, sleep};

use super::{Manner, Member, State};
use crate::layout::EXPIRY_MILLIS;
use crate::topology::ensure_dead_queue;

const TICK: Duration = Duration::from_millis(200);
/// Far below the broker's shortest supported `consumer_timeout` of a minute, and far above a quick call.
const SHIELD_AFTER: Duration = Duration::from_secs(1);
/// How long an anchored consumer sits on the one message that it cannot help taking.
const OFFER_AGAIN: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_millis(EXPIRY_MILLIS as u64 / 5);

impl Member {
    /// Runs until it is aborted. What may take long gets a task, so that shielding is never late.
    pub async fn keep_up(self: Arc<Self>) {
        let (mut chores, mut kept_alive) = (tokio::task::JoinSet::new(), Instant::now());
        let mut resting = None::<tokio::task::AbortHandle>;
        loop {
            sleep(TICK).await;
            while chores.try_join_next().is_some() {}
            let (mut state, now) = (self.state.lock(), Instant::now());
            self.tend(&mut state, now);
            for receipt in std::mem::take(&mut state.holdings.worn) {
                chores.spawn(self.clone().refresh(receipt));
            }
            if state.takes_too_much(now) && resting.as_ref().is_none_or(|task| task.is_finished()) {
                resting = Some(chores.spawn(self.clone().rest()));
            }
            if self.layout.fleeting && now - kept_alive > KEEP_ALIVE {
                kept_alive = now;
                chores.spawn(self.clone().keep_dead_queue());
            }
        }
    }

    fn tend(&self, State { holdings, tally, backing_off, last_lent, .. }: &mut State, now: Instant) {
        holdings.collect();
        if !holdings.ready.is_empty() || holdings.loss.is_some() {
            self.bell.notify_one();
        }
        if self.opening.try_lock().is_ok() {
            holdings.cancel_superseded();
            holdings.holders.retain(|number, holder| holdings.current == Some(*number) || !holder.is_empty());
        }
        holdings.holders.values_mut().for_each(|holder| holder.shield(|arrived| now - arrived >= SHIELD_AFTER));
        backing_off.retain(|receipt| holdings.held.contains_key(receipt));
        if self.queue == Queue::Live {
            // Quick calls come and go too fast to be shown one by one.
            let slow = holdings.held.values().filter(|held| now - held.arrived >= TICK).count();
            let is_busy = !holdings.held.is_empty() || last_lent.is_some_and(|lent| now - lent < TICK);
            let shown = slow.max(usize::from(is_busy));
            tally.show(shown, holdings.current().map(|holder| holder.channel.connection()));
        }
    }

    /// Leaves to other replicas what the caller is not asking for.
    async fn rest(self: Arc<Self>) {
        let (anchored, prefetch) = {
            let state = self.state.lock();
            (state.manner == Manner::Anchored, state.holdings.tap.as_ref().map(|tap| tap.prefetch))
        };
        if anchored && prefetch != Some(1) && self.open_tap(1).await.is_err() {
            // The next fetch reports it.
            return;
        }
        self.give_back(&[]).await;
    }

    async fn refresh(self: Arc<Self>, receipt: Receipt) {
        let _refreshing = self.refreshing.read().await;
        let Some(failures) = self.state.lock().holdings.held.get(&receipt).map(|held| held.failures) else { return };
        let Err(error) = self.republish(Loan { receipt, failures }).await else { return };
        tracing::warn!("a message is near its queue's delivery limit, and cannot be published afresh: {error}");
        let holdings = &mut self.state.lock().holdings;
        holdings.ready.extend(holdings.held.contains_key(&receipt).then_some(receipt));
        self.bell.notify_one();
    }

    /// Declaring a queue restarts the time after which it expires.
    async fn keep_dead_queue(self: Arc<Self>) {
        if let Ok(connection) = self.host.link.connection().await {
            let _tried_again_soon = ensure_dead_queue(&connection, &self.layout).await;
        }
    }
}

impl State {
    fn takes_too_much(&self, now: Instant) -> bool {
        let holdings = &self.holdings;
        let waited = holdings.ready.front().map_or(Duration::ZERO, |first| now - holdings.held[first].arrived);
        let idle = self.idle_since.is_some_and(|since| now - since >= TICK);
        let invites = idle && holdings.tap.as_ref().is_some_and(|tap| tap.used < tap.prefetch);
        match (self.manner, holdings.tap.as_ref().map(|tap| tap.prefetch)) {
            (Manner::Fixed, _) => false,
            (Manner::Anchored, None) => idle,
            (Manner::Anchored, Some(1)) => waited >= OFFER_AGAIN,
            _ => invites || waited >= TICK,
        }
    }
}
