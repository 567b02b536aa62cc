//! `rateLimit`: a call starts only on a ticket, and tickets are evenly spaced times booked on a shared calendar.
//!
//! While there is a backlog, the next ticket is booked first and its message fetched just in time. An idle
//! subscription books nothing: it waits for one message, and books for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pillion_core::{BrokerError, Ledger, random_id};
use tokio::time::Instant;

use super::Plan;

/// How long before its ticket a message is fetched. One booking covers twice this, where calls come that fast.
const LEAD: Duration = Duration::from_millis(20);
const STORE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Rate {
    pub interval: Duration,
    /// Without one the limit is this replica's own.
    pub ledger: Option<Arc<dyn Ledger>>,
}

pub struct Ration {
    rate: Rate,
    key: String,
    owner: String,
    tickets: VecDeque<Instant>,
    booking: Option<BoxFuture<'static, Result<Duration, BrokerError>>>,
    next_booking: Instant,
    /// The end of the calendar, if it is our own.
    booked_until: Instant,
    /// The latest ticket to go, if a call used it. Then more messages are likely.
    used: Option<Instant>,
    lapsed: bool,
}

impl Ration {
    pub fn new(plan: &Plan, rate: Rate, now: Instant) -> Self {
        let (key, owner) = (plan.ledger_key("rate", ""), random_id().to_string());
        Self {
            rate,
            key,
            owner,
            tickets: VecDeque::new(),
            booking: None,
            next_booking: now,
            booked_until: now,
            used: None,
            lapsed: false,
        }
    }

    /// A new limit takes over from the next booking.
    pub fn changed(self, rate: Rate) -> Self {
        Self { rate, ..self }
    }

    /// Lets late tickets lapse, and books more if a call could use them: `has_slot`, and a message or a backlog.
    pub fn prepare(&mut self, has_slot: bool, has_message: bool, now: Instant) {
        while self.tickets.front().is_some_and(|ticket| *ticket + self.slack() < now) {
            self.tickets.pop_front();
            (self.used, self.lapsed) = (None, true);
        }
        let is_wanted =
            has_slot && (has_message || self.used.is_some()) && self.tickets.len() <= self.per_booking() as usize / 2;
        if !is_wanted || self.booking.is_some() || now < self.next_booking {
            return;
        }
        let (length, replace) = (self.rate.interval * self.per_booking(), self.lapsed && self.tickets.is_empty());
        match self.rate.ledger.clone() {
            Some(ledger) => {
                let (key, owner) = (self.key.clone(), self.owner.clone());
                self.booking = Some(Box::pin(async move { ledger.book(&key, &owner, length, replace).await }));
            }
            None => {
                let start = if replace { now } else { self.booked_until.max(now) };
                self.booked_until = start + length;
                self.issue(start);
            }
        }
    }

    /// Says whether a booking has ended.
    pub fn gather(&mut self, plan: &Plan, cx: &mut Context) -> bool {
        let Some(Poll::Ready(result)) = self.booking.as_mut().map(|booking| booking.poll_unpin(cx)) else {
            return false;
        };
        self.booking = None;
        match result {
            Ok(wait) => self.issue(Instant::now() + wait),
            Err(error) => {
                self.next_booking = Instant::now() + STORE_PAUSE;
                tracing::error!("{plan} delivers nothing while the store of its rate limit is down: {error}");
            }
        }
        true
    }

    pub fn next_ticket(&self) -> Option<Instant> {
        self.tickets.front().copied()
    }

    pub fn take(&mut self) -> Option<Instant> {
        (self.used, self.lapsed) = (self.tickets.pop_front(), false);
        self.used
    }

    /// For an attempt that never reached the app, such as a duplicate's.
    pub fn restore(&mut self, ticket: Instant) {
        if self.used == Some(ticket) {
            self.tickets.push_front(ticket);
        }
    }

    /// The calls that messages may be in hand for.
    pub fn calls_allowed(&self, now: Instant) -> usize {
        let is_idle =
            self.tickets.is_empty() && self.used.is_none() && self.booking.is_none() && now >= self.next_booking;
        self.tickets.partition_point(|ticket| *ticket <= now + LEAD) + usize::from(is_idle)
    }

    pub fn deadlines(&self, now: Instant) -> [Option<Instant>; 4] {
        let to_fetch = self.tickets.iter().find(|ticket| **ticket > now + LEAD).map(|ticket| *ticket - LEAD);
        let lapses = self.next_ticket().map(|ticket| ticket + self.slack() + Duration::from_millis(1));
        [to_fetch, self.next_ticket(), lapses, Some(self.next_booking)]
    }

    fn issue(&mut self, start: Instant) {
        let (interval, count) = (self.rate.interval, self.per_booking());
        self.tickets.extend((0..count).map(|index| start + interval * index));
        self.lapsed = false;
    }

    fn per_booking(&self) -> u32 {
        (2 * LEAD).div_duration_f64(self.rate.interval).ceil().max(1.0) as u32
    }

    /// How late a call may start on its ticket, and so how much closer it may be to the next.
    fn slack(&self) -> Duration {
        (self.rate.interval / 10).clamp(LEAD, Duration::from_secs(1))
    }
}
