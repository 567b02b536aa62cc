//! Storing a dead letter: on the dead-letter topic if there is one and it works, else parked.

use std::sync::Arc;

use jiff::Timestamp;
use pillion_core::{BrokerError, Consumer, DeadLetter, DeadReason, Message, Metadata};
use tokio::time::sleep;

use super::leases::Leases;
use super::verdict::Cause;
use super::{Job, Plan};
use crate::backoff::Backoff;
use crate::publish::Publisher;

/// A message that cannot be stored either way stays in hand until it can, or until the sidecar stops.
pub async fn bury(plan: Arc<Plan>, consumer: &dyn Consumer, leases: &Leases, job: Job, cause: Cause) {
    let Cause { reason, response, attempts } = cause;
    let remedy = remedy(reason);
    let record = DeadLetter {
        topic: plan.subscription.topic.clone(),
        consumer_id: plan.group.consumer_id.clone(),
        reason: reason.to_string(),
        response,
        attempts,
        time: Timestamp::now(),
    };
    let (letter, response) = (record.attach_to(&job.message), record.response.as_str());

    // A dead-letter topic may have a subscriber, and the operator who cancelled a call is the one to decide.
    if let Some(topic) = plan.dead_letter_topic.as_ref().filter(|_| reason != DeadReason::Cancelled) {
        match send_to_topic(&plan, topic, &letter).await {
            Ok(()) => {
                leases.finish(job.loan.receipt);
                plan.count_ending("dead_lettered", reason.as_str());
                return tracing::warn!(attempts, response, "{plan} sent a message to {topic:?} as {reason}{remedy}");
            }
            Err(error) => tracing::error!("{plan} cannot use its dead-letter topic {topic:?}, so it parks: {error}"),
        }
    }
    for failures in 1.. {
        match consumer.park(job.loan.receipt, &letter).await {
            Ok(()) => {
                leases.forget(job.loan.receipt);
                plan.count_ending("parked", reason.as_str());
                return tracing::error!(
                    attempts,
                    response,
                    "{plan} parked a message as {reason}{remedy}; see `pillion dead list`, then `pillion dead replay`"
                );
            }
            Err(error) => tracing::error!("{plan} cannot park a message, so it stays where it is: {error}"),
        }
        if plan.shared.stopping.run_until_cancelled(sleep(Backoff::RECONNECT.after(failures))).await.is_none() {
            return leases.hand_back(job.loan);
        }
    }
}

async fn send_to_topic(plan: &Plan, topic: &str, letter: &Message) -> Result<(), BrokerError> {
    let spec = &plan.component.spec;
    if !spec.scopes.may_publish(topic) {
        return Err(BrokerError::denied("this app's publishing scopes leave it out"));
    }
    // Most brokers discard what no subscription waits for.
    let provision = async || plan.component.broker().provision(&spec.group(topic, &Metadata::new())).await;
    plan.dead_letter_group_made.get_or_try_init(provision).await?;
    Publisher { shared: &plan.shared, component: plan.component.clone() }.store_one(topic, letter).await
}

fn remedy(reason: DeadReason) -> &'static str {
    match reason {
        DeadReason::UnknownStatus => {
            " (the work may well be done: have the app answer with no `status`, or with SUCCESS, RETRY or DROP)"
        }
        DeadReason::NoHandler => " (check that the app serves the subscription's route)",
        DeadReason::Undecodable => " (for producers that send no JSON, set rawPayload on the subscription)",
        DeadReason::RuleFailed => " (guard fields that may be missing with has())",
        DeadReason::NoKey => " (every message must have what idempotencyKey reads)",
        DeadReason::Cancelled => " (the app may still be at work on it)",
        DeadReason::Failed | DeadReason::Dropped | DeadReason::Expired | DeadReason::Unmatched => "",
    }
}
