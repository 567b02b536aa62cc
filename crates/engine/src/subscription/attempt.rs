//! One attempt at the messages of one slot: decode, expire, route, call.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use pillion_core::envelope::{self, Event};
use pillion_core::{DeadLetter, duration};
use pillion_telemetry::{Span, SpanKind, TraceContext, TraceMode, Tracer};
use tokio::time::{Instant, timeout};

use super::{Job, Plan};
use crate::Trouble;
use crate::handler::{Answer, Call};
use crate::meter::Gauge;

/// What came of an attempt at one message.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Answered(Answer),
    Expired,
    Unmatched,
    RuleFailed(String),
    /// Its idempotency key cannot be computed.
    NoKey(String),
    /// A call with the same key is running.
    Twin,
    /// A call with the same key has succeeded.
    Duplicate,
    /// An operator gave up on its call.
    Cancelled,
    /// No call can be made for this long: the circuit breaker is open, or the claim store is down.
    Barred(Duration),
}

impl Outcome {
    pub fn reached_the_app(&self) -> bool {
        matches!(self, Self::Answered(answer) if answer.reached_the_app())
    }
}

/// One outcome for each job, in order.
pub async fn attempt(plan: &Plan, jobs: &[Job]) -> Vec<Outcome> {
    let [pubsub, topic] = plan.labels();
    let wrap = |job: &Job| envelope::wrap_raw(&job.message, job.id, pubsub, topic);
    let wrapped: Vec<Bytes> = jobs.iter().filter(|_| plan.subscription.raw_payload).map(wrap).collect();

    let mut outcomes = Vec::with_capacity(jobs.len());
    let mut routes: Vec<(Vec<usize>, Vec<Call>)> = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        match prepare(plan, job, wrapped.get(index).unwrap_or(&job.message.body)) {
            Ok(call) => {
                match routes.iter_mut().find(|(_, calls)| calls[0].path == call.path) {
                    Some((indexes, calls)) => {
                        indexes.push(index);
                        calls.push(call);
                    }
                    None => routes.push((vec![index], vec![call])),
                }
                outcomes.push(Outcome::Answered(Answer::NotDelivered));
            }
            Err(outcome) => {
                record(plan, &outcome, Duration::ZERO);
                outcomes.push(outcome);
            }
        }
    }
    for (indexes, mut calls) in routes {
        let answered = match &plan.once {
            Some(once) => Box::pin(once.deliver(plan, calls)).await,
            None => deliver(plan, &mut calls).await,
        };
        for (index, outcome) in indexes.into_iter().zip(answered) {
            outcomes[index] = outcome;
        }
    }
    outcomes
}

/// The error is the outcome of a message that the app is not to see.
fn prepare<'a>(plan: &'a Plan, job: &'a Job, body: &'a Bytes) -> Result<Call<'a>, Outcome> {
    let event = Event::parse(body)
        .map_err(|error| Outcome::Answered(Answer::Undecodable(format!("the message is no CloudEvent: {error}"))))?;
    // A message that was dead-lettered for its age must still reach the dead-letter topic's subscriber.
    if event.expiration().is_some_and(|end| end <= Timestamp::now())
        && DeadLetter::read(&job.message.metadata).is_none()
    {
        return Err(Outcome::Expired);
    }
    let path = plan.subscription.routes.choose(body).map_err(Outcome::RuleFailed)?.ok_or(Outcome::Unmatched)?;
    let [pubsub, topic] = plan.labels();
    let (raw, attempt) = (plan.subscription.raw_payload, job.loan.failures.saturating_add(1));
    Ok(Call {
        pubsub,
        topic,
        path,
        event,
        message: &job.message,
        raw,
        unwrap: plan.unwrap,
        id: job.id,
        attempt,
        trace: None,
    })
}

/// Makes one call to the app, under the breaker, and accounts for it.
pub async fn deliver(plan: &Plan, calls: &mut [Call<'_>]) -> Vec<Outcome> {
    let guard = &plan.component.inbound;
    let pass = match guard.breaker.as_ref().map(|breaker| breaker.admit()).transpose() {
        Ok(pass) => pass,
        Err(wait) => return vec![Outcome::Barred(wait); calls.len()],
    };
    guard.count_use();
    let tracer = plan.shared.tracer();
    let spans: Vec<(usize, Span)> =
        calls.iter_mut().enumerate().filter_map(|(index, call)| Some((index, trace(&tracer, call)?))).collect();

    let (metrics, [pubsub, topic]) = (&plan.shared.metrics, plan.labels());
    let running = metrics.running.with([pubsub, topic], Gauge::clone);
    let start = Instant::now();
    running.inc();
    let answers = plan.desk.show(calls, plan.expected_duration, within_deadline(plan, calls)).await;
    running.dec();
    let Some(answers) = answers else { return vec![Outcome::Cancelled; calls.len()] };
    note_route(plan, calls[0].path, &answers[0]);
    let took = start.elapsed();

    let reached = answers.iter().filter(|answer| answer.reached_the_app()).count();
    if reached > 0 {
        metrics.attempts.with([pubsub, topic], |attempts| attempts.inc_by(reached as u64));
        if let Some(pass) = pass {
            pass.record(!answers.iter().any(|answer| matches!(answer, Answer::Failed(_) | Answer::UnknownStatus(_))));
        }
        if plan.subscription.bulk.is_some() {
            metrics.ingress_bulk.record([pubsub, topic, ""], took);
        }
    }
    for (index, span) in spans {
        let attributes = [("messaging.system", "pubsub"), ("messaging.destination.name", topic)];
        let error = match &answers[index] {
            Answer::Success | Answer::Drop => None,
            Answer::Failed(failure) => Some(failure.response.clone()),
            Answer::UnknownStatus(cause) | Answer::NoHandler(cause) | Answer::Undecodable(cause) => Some(cause.clone()),
            Answer::NotDelivered => Some("the app could not be reached".into()),
        };
        let attributes = attributes.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        span.finish(format!("pubsub/{topic}"), SpanKind::Client, attributes, error);
    }
    answers.into_iter().map(Outcome::Answered).inspect(|outcome| record(plan, outcome, took)).collect()
}

fn note_route(plan: &Plan, path: &str, answer: &Answer) {
    let ([pubsub, topic], problems) = (plan.labels(), &plan.shared.problems);
    match answer {
        Answer::NoHandler(response) => {
            let cause = format_args!(
                "the app has no handler at {path:?} for {plan}, so its messages become dead letters ({response}); \
                 correct the route or the app"
            );
            problems.raise(Trouble::NoHandler, &[pubsub, topic, path], cause);
        }
        answer if answer.reached_the_app() => problems.clear(Trouble::NoHandler, &[pubsub, topic, path]),
        _ => {}
    }
}

async fn within_deadline(plan: &Plan, calls: &[Call<'_>]) -> Vec<Answer> {
    let watched = async {
        let mut call = pin!(async {
            match calls {
                [call] if plan.subscription.bulk.is_none() => vec![plan.handler.call(call).await],
                _ => plan.handler.call_bulk(calls).await,
            }
        });
        if let Ok(answers) = timeout(plan.expected_duration, &mut call).await {
            return answers;
        }
        plan.shared.metrics.overdue.count(plan.labels());
        tracing::warn!(
            event_id = &*calls[0].event.text("id").unwrap_or_default(),
            "a call of {plan} is overdue after {}, and goes on; if such calls are normal, raise expectedDuration",
            duration::format(plan.expected_duration),
        );
        call.await
    };
    let Some(deadline) = plan.deadline else { return watched.await };
    timeout(deadline, watched).await.unwrap_or_else(|_| {
        plan.component.inbound.meter.activated("timeout", "");
        vec![Answer::failed(format!("no answer within the timeout of {}", duration::format(deadline))); calls.len()]
    })
}

/// Gives the call its trace context, and returns its span if that is to be exported.
fn trace(tracer: &Tracer, call: &mut Call) -> Option<Span> {
    let metadata = &call.message.metadata;
    let in_metadata = || TraceContext::parse(metadata.get("traceparent").or(metadata.get("traceid"))?);
    let parent = call.event.trace_parent().and_then(|text| TraceContext::parse(&text)).or_else(in_metadata);
    let span = (tracer.mode() == TraceMode::On).then(|| tracer.start(parent));
    call.trace = match tracer.mode() {
        TraceMode::PassThrough => Some(parent.unwrap_or(TraceContext::ZERO)),
        TraceMode::Off => parent,
        TraceMode::On => span.as_ref().map(Span::context),
    };
    span.filter(Span::is_recorded)
}

/// Counts an outcome under Dapr's names.
fn record(plan: &Plan, outcome: &Outcome, took: Duration) {
    let (process_status, status, bulk_status) = match outcome {
        Outcome::Answered(Answer::Success) => ("success", "success", "SUCCESS"),
        Outcome::Answered(Answer::Drop) | Outcome::Unmatched => ("drop", "success", "DROP"),
        Outcome::Answered(Answer::Failed(_) | Answer::UnknownStatus(_)) => ("retry", "retry", "RETRY"),
        Outcome::Answered(Answer::NoHandler(_) | Answer::Undecodable(_))
        | Outcome::Expired
        | Outcome::RuleFailed(_)
        | Outcome::Cancelled
        | Outcome::NoKey(_) => ("drop", "drop", "DROP"),
        Outcome::Answered(Answer::NotDelivered) | Outcome::Barred(_) | Outcome::Twin | Outcome::Duplicate => return,
    };
    let (metrics, [pubsub, topic]) = (&plan.shared.metrics, plan.labels());
    match plan.subscription.bulk {
        Some(_) => metrics.ingress_bulk_events.count([pubsub, topic, bulk_status]),
        None => metrics.ingress.record([pubsub, topic, process_status, status], took),
    }
}
