//! How much to ask the broker for, and what becomes of what it sends.

use pillion_core::{BrokerError, Credit, Delivery, random_id};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Fetch, Pump, TURN};
use crate::Trouble;
use crate::backoff::Backoff;
use crate::subscription::Job;
use crate::subscription::pace::HORIZON;
use crate::tally::Tally;

/// The most messages that may be in back-off or being buried.
const MOST_SET_ASIDE: usize = 1000;
const MOST_IN_A_FETCH: usize = 4096;

impl Pump<'_> {
    pub(super) fn start_fetch(&mut self, now: Instant) {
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
        let messages = (wanted - self.waiting.len()).min(most).min(quota).min(self.pace.most_in_a_fetch());
        let credit = Credit { messages, window };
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

    pub(super) fn on_fetched(&mut self, result: Result<Vec<Delivery>, BrokerError>, unwanted: bool, now: Instant) {
        let deliveries = match result {
            Ok(deliveries) => deliveries,
            Err(error) => {
                self.fetch_failures += 1;
                self.next_fetch = now + Backoff::RECONNECT.after(self.fetch_failures);
                let cause = format_args!("{} cannot fetch, and keeps trying: {error}", self.plan);
                return self.plan.shared.problems.raise(Trouble::Consuming, &self.plan.labels(), cause);
            }
        };
        if std::mem::take(&mut self.fetch_failures) > 0 {
            self.plan.shared.problems.clear(Trouble::Consuming, &self.plan.labels());
        }
        for Delivery { loan, message } in deliveries.into_iter().filter(|delivery| self.leases.hold(delivery.loan, now))
        {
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

    /// Hands back waiting messages, and with them whatever is on its way, which would jump the queue.
    pub(super) fn give_back(&mut self, chosen: impl Fn(&Job) -> bool) {
        self.waiting.iter().filter(|job| chosen(job)).for_each(|job| self.leases.hand_back(job.loan));
        self.waiting.retain(|job| !chosen(job));
        if let Some(fetch) = &mut self.fetch {
            fetch.unwanted = true;
            fetch.stop.cancel();
        }
    }
}
