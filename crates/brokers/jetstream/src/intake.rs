//! The messages that have come and that no fetch has taken yet.
//!
//! More can come than a fetch asked for: a push consumer takes no credit, and a pull may outlive its fetch. Whatever
//! is not taken soon goes back, for other replicas.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use pillion_core::{BrokerError, Receipt};
use tokio::time::{Instant, timeout_at};

use crate::api::Api;
use crate::feed::{Arrival, Feed};
use crate::loans::Loans;

/// How long after a fetch the replica counts as full. Joining a push consumer brings a flood, so that takes longer.
const PULL_REST: Duration = Duration::from_millis(100);
const PUSH_REST: Duration = Duration::from_millis(500);
/// How long a message may wait here while fetches go on.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Looks can be this far apart with no freeze.
const LEAST_FREEZE: Duration = Duration::from_secs(1);

pub struct Intake {
    /// The topic's or the dead letters' first.
    feeds: Vec<Feed>,
    waiting: BTreeMap<Receipt, Arrival>,
    pub last_fetch: Instant,
    last_look: Instant,
}

impl Intake {
    pub fn new(feeds: Vec<Feed>) -> Self {
        Self { feeds, waiting: BTreeMap::new(), last_fetch: Instant::now(), last_look: Instant::now() }
    }

    pub fn renew_every(&self) -> Duration {
        (self.shortest_lease() / 3).max(Duration::from_millis(10))
    }

    fn shortest_lease(&self) -> Duration {
        self.feeds.iter().map(|feed| feed.terms.shortest_lease).min().unwrap_or_default()
    }

    /// Returns once a message waits. Dropping it loses nothing.
    pub async fn fill(&mut self, api: &Api, count: usize) -> Result<(), BrokerError> {
        loop {
            let now = self.collect_ready().await;
            let short = count.saturating_sub(self.waiting.len());
            for (at, feed) in self.feeds.iter_mut().enumerate() {
                // A topic that never runs dry must not starve the replay queue.
                feed.ask(api, if at == 0 { short } else { short.max(1) }, now).await?;
            }
            if !self.waiting.is_empty() {
                return Ok(());
            }
            let next_look = now + self.renew_every().min(LONGEST_WAIT);
            let doubt_at = self.feeds.iter().filter_map(Feed::doubt_at).fold(next_look, Instant::min);
            let news = poll_fn(|cx| {
                self.collect(cx);
                let has_news = !self.waiting.is_empty() || self.feeds.iter().any(Feed::needs_asking);
                if has_news { Poll::Ready(()) } else { Poll::Pending }
            });
            let _or_doubt = timeout_at(doubt_at, news).await;
            if !self.waiting.is_empty() {
                return Ok(());
            }
        }
    }

    /// Leaves out what has lapsed, as after a freeze: that may be another replica's by now.
    pub fn take(&mut self, count: usize) -> impl Iterator<Item = Arrival> {
        let now = Instant::now();
        self.last_fetch = now;
        let oldest = std::iter::from_fn(|| self.waiting.pop_first()).map(|(_, arrival)| arrival);
        oldest.filter(move |arrival| !arrival.lease.is_lost(now)).take(count)
    }

    /// What must be done between fetches. `retired` says that none will follow.
    pub async fn tend(&mut self, api: &Api, loans: &Loans, retired: bool) -> Result<(), BrokerError> {
        if retired {
            return loans.give_back(&[], self.leave(api).await).await;
        }
        let now = self.collect_ready().await;
        let oldest = self.waiting.values().map(|arrival| now - arrival.lease.since).max();
        if self.feeds[0].is_exclusive() {
            return if oldest >= Some(self.renew_every()) { self.renew(loans, now).await } else { Ok(()) };
        }
        let is_pushed = self.feeds[0].terms.push.is_some();
        let is_full = now - self.last_fetch >= if is_pushed { PUSH_REST } else { PULL_REST };
        if is_full && (is_pushed || oldest.is_some()) || oldest >= Some(self.renew_every().min(LONGEST_WAIT)) {
            loans.give_back(&[], self.leave(api).await).await?;
        }
        Ok(())
    }

    /// Stops the flow, so that what is handed back next does not come straight here, and returns what waits.
    pub async fn pause(&mut self, api: &Api) -> Vec<Arrival> {
        if self.feeds[0].is_exclusive() { Vec::new() } else { self.leave(api).await }
    }

    pub async fn leave(&mut self, api: &Api) -> Vec<Arrival> {
        self.notice_freeze();
        for feed in &mut self.feeds {
            self.waiting.extend(feed.leave(api).await.into_iter().map(|arrival| (arrival.receipt, arrival)));
        }
        std::mem::take(&mut self.waiting).into_values().collect()
    }

    async fn renew(&mut self, loans: &Loans, now: Instant) -> Result<(), BrokerError> {
        self.waiting.retain(|_, arrival| !arrival.lease.is_lost(now));
        loans.extend(&Vec::from_iter(self.waiting.values().map(|it| (it.receipt, it.lease.clone())))).await?;
        self.waiting.values_mut().for_each(|arrival| arrival.lease.since = now);
        Ok(())
    }

    async fn collect_ready(&mut self) -> Instant {
        poll_fn(|cx| Poll::Ready(self.collect(cx))).await
    }

    /// A message does not say when it was sent. After a lease without a look, any that has come may be another's.
    fn notice_freeze(&mut self) -> Instant {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.last_look, now) > self.shortest_lease().max(LEAST_FREEZE) {
            self.feeds.iter_mut().for_each(Feed::hang_up);
        }
        now
    }

    fn collect(&mut self, cx: &mut Context) -> Instant {
        let now = self.notice_freeze();
        for feed in &mut self.feeds {
            while let Some(arrival) = feed.poll(cx, now) {
                self.waiting.insert(arrival.receipt, arrival);
            }
        }
        now
    }
}
