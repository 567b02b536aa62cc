//! The loop that moves one subscription's messages: what to fetch, what to start, what to give back.

use std::collections::{BTreeMap, VecDeque};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Receipt, duration, random_id};
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::attempt::{Outcome, attempt};
use super::burial::bury;
use super::leases::Leases;
use super::news::{Inputs, News};
use super::pace::{HORIZON, Pace, TRIAL_PERIOD};
use super::ration::Ration;
use super::recent::Recent;
use super::verdict::{Verdict, decide};
use super::widening::{Sent, Widening};
use super::{Job, Plan};
use crate::backoff::Backoff;
use crate::handler::Answer;
use crate::slots::Slot;
use crate::tally::Tally;

/// A message that has not started after this long goes back to the broker, for another replica.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long a slot that we queued for is kept for the fetch that is to fill it.
const TURN: Duration = Duration::from_millis(100);
/// The most messages that may be in back-off or being buried.
const MOST_SET_ASIDE: usize = 1000;
const MOST_IN_A_FETCH: usize = 4096;
/// How long an ending subscription waits for a broker that does not take its last answers.
const LAST_SETTLEMENT: Duration = Duration::from_secs(10);

pub struct Pump<'a> {
    consumer: &'a dyn Consumer,
    leases: &'a Leases,
    plan: Arc<Plan>,
    news: BoxFuture<'static, Option<(News, Inputs)>>,
    app_present: bool,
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
        Self {
            consumer,
            leases,
            news: Inputs { plans: Some(plans), presence, stopping: plan.shared.stopping.clone() }.next().boxed(),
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
            News::Closing => self.begin_closing(),
        }
    }

    fn begin_closing(&mut self) {
        self.closing = true;
        self.consumer.retire();
    }

    fn on_fetched(&mut self, result: Result<Vec<Delivery>, BrokerError>, unwanted: bool, now: Instant) {
        let deliveries = match result {
            Ok(deliveries) => deliveries,
            Err(error) => {
                self.fetch_failures += 1;
                self.next_fetch = now + Backoff::RECONNECT.after(self.fetch_failures);
                return tracing::error!("{} cannot fetch, and keeps trying: {error}", self.plan);
            }
        };
        self.fetch_failures = 0;
        for Delivery { loan, message } in deliveries.into_iter().filter(|delivery| self.leases.hold(delivery.loan)) {
            if self.recent.has(loan.receipt, &message, now) {
                self.consumer.call_succeeded(loan.receipt);
                self.leases.finish(loan.receipt);
                continue;
            }
            // Another subscription may have used up a job's quota while this fetch waited.
            let share = self.plan.shared.tally.as_ref().map(Tally::take);
            if unwanted || matches!(share, Some(None)) {
                self.leases.hand_back(loan);
            } else {
                self.pace.fetched(message.body.len(), now);
                self.waiting.push_back(Job { loan, message, id: random_id(), since: now, _share: share.flatten() });
            }
        }
    }

    fn on_report(&mut self, Report { jobs, outcomes, sent, ticket, took }: Report, now: Instant) {
        // Duplicates and the like end at once, which says nothing of how fast the app is.
        if outcomes.iter().any(Outcome::reached_the_app) {
            self.pace.finished(jobs.len(), took, now);
            self.widening.answered(sent, took);
        } else if let (Some(ration), Some(ticket)) = (&mut self.ration, ticket) {
            ration.restore(ticket);
        }
        let (mut worked, mut failed, mut untouched) = (false, false, Vec::new());
        for (mut job, outcome) in jobs.into_iter().zip(outcomes) {
            worked |= matches!(outcome, Outcome::Answered(Answer::Success | Answer::Drop));
            let faulted = matches!(
                outcome,
                Outcome::Answered(Answer::Failed(_) | Answer::UnknownStatus(_) | Answer::NoHandler(_))
            );
            match decide(&self.plan, job.loan.failures, outcome) {
                Verdict::Finish(ending) => {
                    self.consumer.call_succeeded(job.loan.receipt);
                    self.leases.finish(job.loan.receipt);
                    self.recent.add(job.loan.receipt, &job.message, now);
                    self.plan.count_ending(ending, "");
                }
                // Another consumer has it now, and will decide.
                _ if self.leases.forget_if_lost(job.loan.receipt) => {}
                Verdict::Pause(wait) => {
                    if faulted && now >= self.paused_until {
                        tracing::warn!("{} waits {}, as the app asked", self.plan, duration::format(wait));
                    }
                    self.paused_until = self.paused_until.max(now + wait);
                    self.consumer.call_failed(job.loan);
                    untouched.push(job);
                }
                Verdict::Wait(wait) => {
                    self.consumer.call_failed(job.loan);
                    self.backing_off.insert((now + wait, job.loan.receipt), job);
                }
                Verdict::Retry { after, response } => {
                    failed = true;
                    job.loan.failures = job.loan.failures.saturating_add(1);
                    self.on_retry(job, after, &response, now);
                }
                Verdict::Bury(cause) => {
                    failed |= faulted;
                    self.burials.push(bury(self.plan.clone(), self.consumer, self.leases, job, cause).boxed());
                }
            }
        }
        untouched.into_iter().rev().for_each(|job| self.waiting.push_front(job));
        if worked {
            self.pace.succeeded();
        } else if failed && self.pace.failed(now) {
            let period = duration::format(TRIAL_PERIOD);
            tracing::error!(
                "every recent call of {} failed, so it takes one new message every {period} until one succeeds",
                self.plan
            );
            self.give_back(|job| job.loan.failures == 0);
        }
    }

    fn on_retry(&mut self, job: Job, after: Duration, response: &str, now: Instant) {
        let attempt = job.loan.failures;
        tracing::warn!(attempt, retry_in = duration::format(after), response, "a call of {} failed", self.plan);
        if self.plan.component.spec.inbound.retry.is_some() {
            self.plan.component.inbound.meter.activated("retry", "");
        }
        self.consumer.call_failed(job.loan);
        self.leases.note_failure(job.loan);
        self.backing_off.insert((now + after, job.loan.receipt), job);
    }

    fn act(&mut self, now: Instant) {
        // A closed stream still sees its pauses through, or the next one would retry at once.
        let stopping = self.closing && self.plan.shared.stopping.is_cancelled();
        while let Some(due) = self.backing_off.first_entry().filter(|entry| stopping || entry.key().0 <= now) {
            self.waiting.push_back(Job { since: now, ..due.remove() });
        }
        if self.closing || self.give_back_at().is_some_and(|deadline| deadline <= now) {
            self.give_back(|_| true);
        }
        if self.closing || !self.app_present || now < self.paused_until {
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

    /// Hands back waiting messages, and with them whatever is on its way, which would jump the queue.
    fn give_back(&mut self, chosen: impl Fn(&Job) -> bool) {
        self.waiting.iter().filter(|job| chosen(job)).for_each(|job| self.leases.hand_back(job.loan));
        self.waiting.retain(|job| !chosen(job));
        if let Some(fetch) = &mut self.fetch {
            fetch.unwanted = true;
            fetch.stop.cancel();
        }
    }

    fn start_calls(&mut self, now: Instant) {
        let has_ticket = |ration: &Ration| ration.next_ticket().is_some_and(|ticket| ticket <= now);
        while self.call_is_due(now) && self.width_left() > 0 && self.ration.as_ref().is_none_or(has_ticket) {
            let Some(slot) = self.turn.take().map(|(slot, _)| slot).or_else(|| self.plan.slots.try_take()) else {
                return self.queue_for_slot();
            };
            let (jobs, ticket) = (self.next_batch(), self.ration.as_mut().and_then(Ration::take));
            let (plan, sent) = (self.plan.clone(), self.widening.send(self.calls.len()));
            self.calls.push(Box::pin(async move {
                let outcomes = attempt(&plan, &jobs).await;
                drop(slot);
                Report { jobs, outcomes, sent, ticket, took: now.elapsed() }
            }));
        }
    }

    /// The messages of the next call, less those that are no longer ours to start.
    fn next_batch(&mut self) -> Vec<Job> {
        let count = self.plan.per_call.min(self.waiting.len());
        let mut jobs: Vec<Job> = Vec::with_capacity(count);
        for job in self.waiting.drain(..count).filter(|job| !self.leases.forget_if_lost(job.loan.receipt)) {
            if self.consumer.call_starts(job.loan.receipt, jobs.first().unwrap_or(&job).loan.receipt) {
                jobs.push(job);
            } else {
                self.leases.forget(job.loan.receipt);
            }
        }
        jobs
    }

    fn start_fetch(&mut self, now: Instant) {
        let trial = self.pace.next_trial();
        let room = MOST_SET_ASIDE.saturating_sub(self.set_aside());
        if now < self.next_fetch || trial.is_some_and(|trial| now < trial) || room == 0 {
            self.turn = None;
            return;
        }
        let quota = self.plan.shared.tally.as_ref().map_or(usize::MAX, |tally| tally.room());
        if quota == 0 {
            (self.turn, self.next_fetch) = (None, now + TURN);
            return;
        }
        let free = (self.plan.slots.free() + usize::from(self.turn.is_some())).min(self.width_left());
        let allowed = self.ration.as_ref().map(|ration| ration.calls_allowed(now));
        let ahead = if trial.is_some() || allowed.is_some() { 0 } else { self.pace.ahead(now) };
        let wanted = free.min(allowed.unwrap_or(free)).saturating_mul(self.plan.per_call).saturating_add(ahead);
        // With plenty in hand, a later and larger fetch is cheaper than one now.
        if self.waiting.len() >= wanted - ahead / 2 {
            if free == 0 && self.width_left() > 0 {
                self.queue_for_slot();
            }
            return;
        }
        let most = match trial {
            Some(_) => 1,
            None if self.set_aside() > 0 => room,
            None => MOST_IN_A_FETCH,
        };
        let window = wanted.saturating_add(self.calls.len() * self.plan.per_call + self.set_aside());
        let credit = Credit { messages: (wanted - self.waiting.len()).min(most).min(quota), window };
        let (consumer, leases, stop) = (self.consumer, self.leases, CancellationToken::new());
        let stopped = stop.clone();
        let result = Box::pin(async move {
            match stopped.run_until_cancelled(leases.handed_back()).await {
                Some(()) => consumer.fetch(credit, &stopped).await,
                None => Ok(Vec::new()),
            }
        });
        self.fetch = Some(Fetch { result, stop, stale_at: (ahead > 1).then(|| now + 2 * HORIZON), unwanted: false });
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
