//! What follows an attempt. This is the one place that decides between done, retry and dead letter.

use std::time::Duration;

use pillion_core::DeadReason;

use super::Plan;
use super::attempt::Outcome;
use crate::handler::{Answer, Failure, Status};

/// Bounds on the pause that an app may ask for. The shorter one also follows a call that reached nobody.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How often a twin looks whether the call that it waits for has ended.
const TWIN_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The message has ended in this way.
    Finish(&'static str),
    /// An attempt is spent, and another comes after the pause.
    Retry {
        after: Duration,
        response: String,
    },
    /// Not the message's fault: no attempt is spent, and the whole subscription waits.
    Pause(Duration),
    /// This message alone waits, and spends no attempt.
    Wait(Duration),
    Bury(Cause),
}

#[derive(Debug, PartialEq)]
pub struct Cause {
    pub reason: DeadReason,
    pub response: String,
    pub attempts: u32,
}

/// `failures` counts the failed attempts before this one.
pub fn decide(plan: &Plan, failures: u32, outcome: Outcome) -> Verdict {
    let attempt = failures.saturating_add(1);
    let bury = |reason, response, attempts| Verdict::Bury(Cause { reason, response, attempts });
    // These endings are the user's or the app's own choice: kept only if a dead-letter topic asks for it.
    let discard = |ending, reason, attempts| match plan.dead_letter_topic {
        Some(_) => bury(reason, String::new(), attempts),
        None => Verdict::Finish(ending),
    };
    let policy = plan.component.spec.inbound.retry.as_ref();
    let failed = |reason, response, worth_retrying: bool| {
        // A failure in a drain may be the app's own shutdown, so the next replica has the last word.
        let spared = plan.shared.stopping.is_cancelled();
        if spared || worth_retrying && plan.attempts.is_none_or(|most| attempt < most) {
            Verdict::Retry { after: plan.backoff.after(attempt), response }
        } else {
            bury(reason, response, attempt)
        }
    };

    let answer = match outcome {
        Outcome::Answered(answer) => answer,
        Outcome::Expired => return discard("expired", DeadReason::Expired, failures),
        Outcome::Unmatched => return discard("filtered", DeadReason::Unmatched, failures),
        Outcome::RuleFailed(cause) => return bury(DeadReason::RuleFailed, cause, failures),
        Outcome::NoKey(cause) => return bury(DeadReason::NoKey, cause, failures),
        Outcome::Cancelled => return bury(DeadReason::Cancelled, String::new(), attempt),
        Outcome::Twin => return Verdict::Wait(TWIN_WAIT),
        Outcome::Duplicate => return Verdict::Finish("duplicate"),
        Outcome::Barred(wait) => return Verdict::Pause(wait),
    };
    match (answer, policy) {
        (Answer::Success, _) => Verdict::Finish("handled"),
        (Answer::Drop, _) => discard("dropped", DeadReason::Dropped, attempt),
        (Answer::NotDelivered, _) => Verdict::Pause(SHORTEST_PAUSE),
        (Answer::Undecodable(cause), _) => bury(DeadReason::Undecodable, cause, failures),
        (Answer::NoHandler(response), _) => bury(DeadReason::NoHandler, response, attempt),
        (Answer::UnknownStatus(response), None) => bury(DeadReason::UnknownStatus, response, attempt),
        (Answer::UnknownStatus(response), Some(_)) => failed(DeadReason::UnknownStatus, response, true),
        (Answer::Failed(Failure { retry_after: Some(wait), .. }), None) => {
            Verdict::Pause(wait.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
        }
        (Answer::Failed(Failure { status, response, .. }), policy) => {
            let matches = match (policy, status) {
                (Some(policy), Some(Status::Http(code))) => policy.matching.http(code),
                (Some(policy), Some(Status::Grpc(code))) => policy.matching.grpc(code),
                (None, _) | (_, None) => true,
            };
            failed(DeadReason::Failed, response, matches)
        }
    }
}
