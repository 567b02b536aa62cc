//! The loop that moves one subscription's messages: what to fetch, what to start, what to give back.

mod calling;
mod fetching;

use std::collections::{BTreeMap, VecDeque};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use pillion_core::{BrokerError, Consumer, Delivery, Receipt};
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::attempt::Outcome;
use super::leases::Leases;
use super::news::{Inputs, News};
use super::pace::Pace;
use super::ration::Ration;
use super::recent::Recent;
use super::widening::{Sent, Widening};
use super::{Job, Plan};
use crate::slots::Slot;

/// A message that has not started after this long goes back to the broker, for another replica.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long a slot that we queued for is kept for the fetch that is to fill it.
const TURN: Duration = Duration::from_millis(100);
/// How long an ending subscription waits for a broker that does not take its last answers.
const LAST_SETTLEMENT: Duration = Duration::from_secs(10);

pub struct Pump<'a> {
    consumer: &'a dyn Consumer,
    leases: &'a Leases,
    plan: Arc<Plan>,
    news: BoxFuture<'static, Option<(News, Inputs)>>,
    app_present: bool,
    /// By an operator or a supervisor.
    held: bool,
    /// The subscription takes nothing more, and ends once its messages have.
    closing: bool,
    paused_until: Instant,
    pace: Pace,
    widening: Widening,
    ration: Option<Ration>,
    recent: Recent,

    fetch: Option<Fetch<'a>>,
    fetch_failures: u32,
    next_fetch: Instant,
    waiting: VecDeque<Job>,
    /// Our place in the queue for a slot, and then that slot until it is used.
    queued: Option<BoxFuture<'static, Slot>>,
    turn: Option<(Slot, Instant)>,
    calls: FuturesUnordered<BoxFuture<'static, Report>>,
    backing_off: BTreeMap<(Instant, Receipt), Job>,
    burials: FuturesUnordered<BoxFuture<'a, ()>>,
}

struct Fetch<'a> {
    result: BoxFuture<'a, Result<Vec<Delivery>, BrokerError>>,
    stop: CancellationToken,
    /// When its credit no longer matches the pace that it was given for.
    stale_at: Option<Instant>,
    /// What it brings goes straight back.
    unwanted: bool,
}

struct Report {
    jobs: Vec<Job>,
    outcomes: Vec<Outcome>,
    sent: Sent,
    ticket: Option<Instant>,
    took: Duration,
}

impl<'a> Pump<'a> {
    pub fn new(consumer: &'a dyn Consumer, leases: &'a Leases, mut plans: watch::Receiver<Arc<Plan>>) -> Self {
        let (plan, now) = (plans.borrow_and_update().clone(), Instant::now());
        let mut presence = plan.handler.presence();
        let app_present = *presence.borrow_and_update();
        let (holds, stopping) = (plan.shared.board.holds.subscribe(), plan.shared.stopping.clone());
        Self {
            held: plan.is_held(),
            consumer,
            leases,
            news: Inputs { plans: Some(plans), presence, holds, stopping }.next().boxed(),
            ration: plan.rate.clone().map(|rate| Ration::new(&plan, rate, now)),
            recent: Recent::new(now),
            plan,
            app_present,
            closing: false,
            paused_until: now,
            pace: Pace::new(now),
            widening: Widening::new(),
            fetch: None,
            fetch_failures: 0,
            next_fetch: now,
            waiting: VecDeque::new(),
            queued: None,
            turn: None,
            calls: FuturesUnordered::new(),
            backing_off: BTreeMap::new(),
            burials: FuturesUnordered::new(),
        }
    }

    pub async fn run(mut self) {
        let mut alarm = pin!(sleep_until(Instant::now()));
        std::future::poll_fn(|cx| self.poll(cx, alarm.as_mut())).await;
        if timeout(LAST_SETTLEMENT, self.leases.all_settled()).await.is_err() {
            tracing::error!(
                "{} ended before the broker took its last answers; those messages will come again",
                self.plan
            );
        }
    }

    fn poll(&mut self, cx: &mut Context, mut alarm: Pin<&mut Sleep>) -> Poll<()> {
        self.gather(cx);
        loop {
            let now = Instant::now();
            self.act(now);
            if self.gather(cx) {
                continue;
            }
            let busy = self.fetch.is_some() || !self.calls.is_empty() || self.set_aside() > 0;
            if self.closing && !busy {
                return Poll::Ready(());
            }
            // An alarm that rings early costs one idle round; moving it for every message costs more.
            let Some(next) = self.next_deadline(now) else { return Poll::Pending };
            if alarm.is_elapsed() || next < alarm.deadline() {
                alarm.as_mut().reset(next);
            }
            if alarm.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    /// Takes in whatever has happened, and says whether anything had.
    fn gather(&mut self, cx: &mut Context) -> bool {
        let mut happened = false;
        while let Poll::Ready(news) = self.news.poll_unpin(cx) {
            self.on_news(news);
            happened = true;
        }
        while let Poll::Ready(Some(report)) = self.calls.poll_next_unpin(cx) {
            self.on_report(report, Instant::now());
            happened = true;
        }
        while let Poll::Ready(Some(())) = self.burials.poll_next_unpin(cx) {
            happened = true;
        }
        if let Some(Poll::Ready(result)) = self.fetch.as_mut().map(|fetch| fetch.result.poll_unpin(cx)) {
            let unwanted = self.fetch.take().is_some_and(|fetch| fetch.unwanted);
            self.on_fetched(result, unwanted, Instant::now());
            happened = true;
        }
        if let Some(Poll::Ready(slot)) = self.queued.as_mut().map(|queued| queued.poll_unpin(cx)) {
            (self.queued, self.turn) = (None, Some((slot, Instant::now() + TURN)));
            happened = true;
        }
        happened | self.ration.as_mut().is_some_and(|ration| ration.gather(&self.plan, cx))
    }

    fn on_news(&mut self, news: Option<(News, Inputs)>) {
        let Some((news, inputs)) = news else {
            self.news = std::future::pending().boxed();
            return self.begin_closing();
        };
        self.news = inputs.next().boxed();
        match news {
            News::Plan(plan) => {
                self.ration = plan.rate.clone().map(|rate| match self.ration.take() {
                    Some(ration) => ration.changed(rate),
                    None => Ration::new(&plan, rate, Instant::now()),
                });
                (self.plan, self.queued, self.turn) = (plan, None, None);
            }
            News::Presence(present) => self.app_present = present,
            News::Holds => self.held = self.plan.is_held(),
            News::Closing => self.begin_closing(),
        }
    }

    fn begin_closing(&mut self) {
        self.closing = true;
        self.consumer.retire();
    }

    fn act(&mut self, now: Instant) {
        // A closed stream still sees its pauses through, or the next one would retry at once.
        let stopping = self.closing && self.plan.shared.stopping.is_cancelled();
        while let Some(due) = self.backing_off.first_entry().filter(|entry| stopping || entry.key().0 <= now) {
            self.waiting.push_back(Job { since: now, ..due.remove() });
        }
        self.plan.desk.retrying.store(self.backing_off.len() as u64, Ordering::Relaxed);
        if self.closing || self.give_back_at().is_some_and(|deadline| deadline <= now) {
            self.give_back(|_| true);
        }
        if self.closing || self.held || !self.app_present || now < self.paused_until {
            (self.queued, self.turn) = (None, None);
            self.fetch.iter().for_each(|fetch| fetch.stop.cancel());
            return;
        }
        self.prepare_ration(now);
        self.start_calls(now);
        self.prepare_ration(now);
        self.turn.take_if(|(_, until)| *until <= now || !self.waiting.is_empty());
        match &mut self.fetch {
            Some(fetch) if fetch.stale_at.is_some_and(|stale| stale <= now) => {
                fetch.stale_at = None;
                fetch.stop.cancel();
            }
            Some(_) => {}
            None => self.start_fetch(now),
        }
    }

    fn prepare_ration(&mut self, now: Instant) {
        let Some(ration) = &mut self.ration else { return };
        let has_slot = self.turn.is_some() || self.plan.slots.free() > 0;
        ration.prepare(has_slot, !self.waiting.is_empty(), now);
        if !has_slot {
            self.queue_for_slot();
        }
    }

    fn queue_for_slot(&mut self) {
        if self.queued.is_none() && self.turn.is_none() {
            self.queued = Some(self.plan.slots.clone().take().boxed());
        }
    }

    fn width_left(&self) -> usize {
        if self.plan.widens { self.widening.width().saturating_sub(self.calls.len()) } else { usize::MAX }
    }

    fn set_aside(&self) -> usize {
        self.backing_off.len() + self.burials.len()
    }

    /// When the oldest waiting message should start: at once, unless a bulk is still filling.
    fn call_at(&self) -> Option<Instant> {
        let filling = self.plan.subscription.bulk.filter(|bulk| self.waiting.len() < bulk.max_messages);
        Some(self.waiting.front()?.since + filling.map_or(Duration::ZERO, |bulk| bulk.max_wait))
    }

    fn call_is_due(&self, now: Instant) -> bool {
        self.call_at().is_some_and(|due| due <= now)
    }

    fn give_back_at(&self) -> Option<Instant> {
        let filling = self.plan.subscription.bulk.map_or(Duration::ZERO, |bulk| bulk.max_wait);
        let ticket = self.ration.as_ref().and_then(Ration::next_ticket);
        Some(Some(self.waiting.front()?.since + filling).max(ticket)? + PATIENCE)
    }

    fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [
            self.backing_off.first_key_value().map(|((due, _), _)| *due),
            self.call_at(),
            self.give_back_at(),
            self.turn.as_ref().map(|(_, until)| *until),
            self.fetch.as_ref().and_then(|fetch| fetch.stale_at),
            self.pace.next_trial(),
            Some(self.paused_until),
            Some(self.next_fetch),
        ];
        let rationed = self.ration.iter().flat_map(|ration| ration.deadlines(now));
        deadlines.into_iter().chain(rationed).flatten().filter(|deadline| *deadline > now).min()
    }
}
