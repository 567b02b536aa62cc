//! A streaming subscription: events go down the stream, and answers come back by the event's id.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use pillion_config::{Origin, SubscriptionSpec};
use pillion_core::Metadata;
use pillion_engine::{Answer, Call, Handler, SubscribeError};
use pillion_proto::runtime::subscribe_topic_events_request_alpha1::SubscribeTopicEventsRequestType as Sent;
use pillion_proto::runtime::subscribe_topic_events_response_alpha1::SubscribeTopicEventsResponseType as Said;
use pillion_proto::runtime::*;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tonic::{Status, Streaming};

use super::event;
use crate::app::ATTEMPT;
use crate::service::{Api, Target};

type Item = Result<SubscribeTopicEventsResponseAlpha1, Status>;
type Requests = Streaming<SubscribeTopicEventsRequestAlpha1>;

pub fn open(api: Arc<Api>, mut requests: Requests) -> BoxStream<'static, Item> {
    let (sender, mut receiver) = mpsc::channel(256);
    let (end, ended) = oneshot::channel();
    let subscriber = Arc::new(Subscriber {
        sender,
        state: Mutex::default(),
        freed: Notify::new(),
        listening: watch::Sender::new(false),
    });
    api.in_flight.clone().spawn(async move {
        // The subscription outlasts `serve`, so that it ends only after the unanswered events have their answers.
        let mut subscription = None;
        let result = tokio::select! {
            biased;
            result = serve(&api, &subscriber, &mut requests, &mut subscription) => result,
            () = subscriber.sender.closed() => Ok(()),
            () = api.engine.drained() => Err(closed()),
        };
        subscriber.close();
        let _client_may_be_gone = end.send(result);
    });
    let mut ended = Some(ended);
    Box::pin(futures_util::stream::poll_fn(move |cx| {
        use std::task::{Poll, ready};
        let Some(end) = &mut ended else { return Poll::Ready(None) };
        // Events that are still queued at the end have gone back to the broker, and must not be sent.
        if let Poll::Ready(result) = futures_util::FutureExt::poll_unpin(end, cx) {
            ended = None;
            return Poll::Ready(result.ok().and_then(Result::err).map(Err));
        }
        let said = ready!(receiver.poll_recv(cx));
        Poll::Ready(
            said.map(|said| {
                Ok(SubscribeTopicEventsResponseAlpha1 { subscribe_topic_events_response_type: Some(said) })
            }),
        )
    }))
}

fn closed() -> Status {
    Status::unknown("stream closed")
}

async fn serve(
    api: &Api,
    subscriber: &Arc<Subscriber>,
    requests: &mut Requests,
    subscription: &mut Option<pillion_engine::Stream>,
) -> Result<(), Status> {
    let first = requests.message().await?.and_then(|request| request.subscribe_topic_events_request_type);
    let Some(Sent::InitialRequest(initial)) = first else { return Err(Status::unknown("initial request is required")) };
    *subscription = Some(subscribe(api, initial, subscriber.clone()).await?);
    // SDKs insist that this comes before any event.
    let _client_may_be_gone = subscriber.sender.send(Said::InitialResponse(Default::default())).await;
    subscriber.listening.send_replace(true);

    while let Some(request) = requests.message().await? {
        match request.subscribe_topic_events_request_type {
            Some(Sent::EventProcessed(processed)) => subscriber.answer(processed),
            Some(Sent::InitialRequest(_)) => return Err(Status::unknown("duplicate initial request received")),
            None => {}
        }
    }
    Ok(())
}

async fn subscribe(
    api: &Api,
    initial: SubscribeTopicEventsRequestInitialAlpha1,
    subscriber: Arc<Subscriber>,
) -> Result<pillion_engine::Stream, Status> {
    let SubscribeTopicEventsRequestInitialAlpha1 { pubsub_name, topic, metadata, dead_letter_topic } = initial;
    if let Some((field, _)) =
        [("pubsubName", &pubsub_name), ("topic", &topic)].iter().find(|(_, value)| value.is_empty())
    {
        return Err(Status::unknown(format!("{field} is required")));
    }
    let target = Target { app_id: &api.settings.app_id, pubsub: &pubsub_name, topic: &topic };
    let refused = |cause: String| {
        tracing::error!("a stream cannot subscribe to {topic:?} on {pubsub_name:?}: {cause}");
        Status::unknown(format!("failed to create subscription for {pubsub_name}: {cause}"))
    };
    let spec = SubscriptionSpec {
        pubsub: pubsub_name.clone(),
        topic: topic.clone(),
        metadata,
        routes: vec![(String::new(), "/".into())],
        dead_letter_topic: dead_letter_topic.unwrap_or_default(),
        bulk: None,
    };
    let subscription = spec.check(Origin::Streaming).map_err(|mistakes| refused(mistakes[0].to_line()))?;
    let checked = [Arc::new(subscription.clone())];
    let stream = api.engine.subscribe(subscription, subscriber).await.map_err(|error| match error {
        SubscribeError::UnknownPubSub => target.not_found(&Metadata::new()).into(),
        SubscribeError::Forbidden => refused(target.forbidden().message),
        SubscribeError::Unusable(cause) => refused(cause),
        SubscribeError::Draining => closed(),
    })?;
    api.resources().diagnose(&checked).iter().for_each(pillion_telemetry::log_diagnostic);
    Ok(stream)
}

struct Subscriber {
    sender: mpsc::Sender<Said>,
    state: Mutex<State>,
    /// An id has become free.
    freed: Notify,
    listening: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// By id, with its place in the order of sending.
    unanswered: HashMap<String, (u64, oneshot::Sender<Answer>)>,
    sent: u64,
    closed: bool,
}

/// Frees the id of a call that a deadline cut short.
struct Outstanding<'a> {
    subscriber: &'a Subscriber,
    id: String,
    number: u64,
}

impl Subscriber {
    fn answer(
        &self,
        SubscribeTopicEventsRequestProcessedAlpha1 { id, status }: SubscribeTopicEventsRequestProcessedAlpha1,
    ) {
        match self.state.lock().unanswered.remove(&id) {
            Some((_, waiting)) => drop(waiting.send(event::answer(status.unwrap_or_default().status))),
            None => tracing::warn!(event_id = id, "a stream answered an event that is not waiting for an answer"),
        }
    }

    /// SDKs that handle one event at a time close the stream when a handler raises, so only the oldest is to blame.
    fn close(&self) {
        self.listening.send_replace(false);
        let mut state = self.state.lock();
        state.closed = true;
        if let Some((_, oldest)) = state.unanswered.drain().map(|(_, entry)| entry).min_by_key(|(number, _)| *number) {
            drop(oldest.send(Answer::failed("the stream closed before the answer")));
        }
        self.freed.notify_waiters();
    }

    /// Answers name only the id, so events that share one go one at a time. `None` once the stream is closed.
    async fn reserve(&self, id: &str) -> Option<(Outstanding<'_>, oneshot::Receiver<Answer>)> {
        loop {
            let freed = self.freed.notified();
            {
                let state = &mut *self.state.lock();
                if state.closed {
                    return None;
                }
                if let Entry::Vacant(free) = state.unanswered.entry(id.to_owned()) {
                    let (answer, answered) = oneshot::channel();
                    state.sent += 1;
                    free.insert((state.sent, answer));
                    return Some((Outstanding { subscriber: self, id: id.to_owned(), number: state.sent }, answered));
                }
            }
            freed.await;
        }
    }
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        let unanswered = &mut self.subscriber.state.lock().unanswered;
        if unanswered.get(&self.id).is_some_and(|(number, _)| *number == self.number) {
            unanswered.remove(&self.id);
        }
        self.subscriber.freed.notify_waiters();
    }
}

#[async_trait]
impl Handler for Subscriber {
    async fn call(&self, call: &Call<'_>) -> Answer {
        let mut event = match event::topic_event(call) {
            Ok(event) => event,
            Err(answer) => return answer,
        };
        if event.id.is_empty() {
            event.id = call.id.to_string();
        }
        // A stream has no headers, so what Pillion has to say travels as extensions.
        let extensions = &mut event.extensions.get_or_insert_default().fields;
        let ours = call.message.metadata.iter().filter(|(key, _)| key.starts_with("pillion-dead-"));
        extensions.extend(ours.map(|(key, value)| (key.clone(), value.as_str().into())));
        extensions.insert(ATTEMPT.into(), call.attempt.to_string().into());

        let Some((_outstanding, answered)) = self.reserve(&event.id).await else { return Answer::NotDelivered };
        if self.sender.send(Said::EventMessage(event)).await.is_err() {
            return Answer::NotDelivered;
        }
        answered.await.unwrap_or(Answer::NotDelivered)
    }

    async fn call_bulk(&self, calls: &[Call<'_>]) -> Vec<Answer> {
        join_all(calls.iter().map(|call| self.call(call))).await
    }

    fn presence(&self) -> watch::Receiver<bool> {
        self.listening.subscribe()
    }
}
