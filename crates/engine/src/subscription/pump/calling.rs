//! Starting calls, and acting on how they end.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use pillion_core::duration;
use tokio::time::Instant;

use super::{Pump, Report};
use crate::handler::Answer;
use crate::subscription::Job;
use crate::subscription::attempt::{Outcome, attempt};
use crate::subscription::burial::bury;
use crate::subscription::leases::Standing;
use crate::subscription::pace::TRIAL_PERIOD;
use crate::subscription::ration::Ration;
use crate::subscription::verdict::{Verdict, decide};

/// How often a message whose lease is in doubt is looked at again.
const WHILE_IN_DOUBT: Duration = Duration::from_millis(200);

impl Pump<'_> {
    pub(super) fn start_calls(&mut self, now: Instant) {
        let has_ticket = |ration: &Ration| ration.next_ticket().is_some_and(|ticket| ticket <= now);
        while self.call_is_due(now) && self.width_left() > 0 && self.ration.as_ref().is_none_or(has_ticket) {
            let Some(slot) = self.turn.take().map(|(slot, _)| slot).or_else(|| self.plan.slots.try_take()) else {
                return self.queue_for_slot();
            };
            let (jobs, ticket) = (self.next_batch(now), self.ration.as_mut().and_then(Ration::take));
            let (plan, sent) = (self.plan.clone(), self.widening.send(self.calls.len()));
            self.calls.push(Box::pin(async move {
                let outcomes = attempt(&plan, &jobs).await;
                drop(slot);
                Report { jobs, outcomes, sent, ticket, took: now.elapsed() }
            }));
        }
    }

    /// The messages of the next call, less those that are no longer ours to start.
    fn next_batch(&mut self, now: Instant) -> Vec<Job> {
        let count = self.plan.per_call.min(self.waiting.len());
        let mut jobs: Vec<Job> = Vec::with_capacity(count);
        for job in self.waiting.drain(..count) {
            let (receipt, call) = (job.loan.receipt, jobs.first().unwrap_or(&job).loan.receipt);
            match self.leases.standing(receipt, now) {
                Standing::Ours if self.consumer.call_starts(receipt, call) => jobs.push(job),
                Standing::Ours => self.leases.forget(receipt),
                Standing::InDoubt => drop(self.backing_off.insert((now + WHILE_IN_DOUBT, receipt), job)),
                Standing::Lost => {}
            }
        }
        jobs
    }

    pub(super) fn on_report(&mut self, Report { jobs, outcomes, sent, ticket, took }: Report, now: Instant) {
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
                _ if self.leases.standing(job.loan.receipt, now) == Standing::Lost => {}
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
        self.plan.desk.retries.fetch_add(1, Ordering::Relaxed);
        self.backing_off.insert((now + after, job.loan.receipt), job);
    }
}
