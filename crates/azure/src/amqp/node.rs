//! Requests to `$cbs` and `$management`. Any number may be out at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp_types::messaging::MessageId;
use parking_lot::Mutex;
use pillion_core::random_id;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::connection::Connection;
use super::link::{Links, receiving, sending};
use super::tokens::Permit;
use super::{Fault, Message, Payload, Source, number_of, text_of};

const REPLY_CREDIT: usize = 1000;

type Waiting = Mutex<HashMap<String, oneshot::Sender<Result<Message, Fault>>>>;

pub struct Node {
    links: Arc<Links>,
    reply_to: String,
    waiting: Arc<Waiting>,
    sorter: AbortHandle,
}

impl Node {
    pub async fn attach(
        connection: Arc<Connection>,
        permit: Option<Arc<Permit>>,
        address: &str,
        patience: Duration,
    ) -> Result<Arc<Self>, Fault> {
        let pair = [sending(address), receiving(&Source { address: address.to_owned(), ..Source::default() })];
        let links = Arc::new(Links::attach(connection, permit, &pair, patience, Duration::ZERO).await?);
        links.top_up(REPLY_CREDIT);
        let waiting = Arc::<Waiting>::default();
        let sorter = tokio::spawn(sort_replies(links.clone(), waiting.clone())).abort_handle();
        let [_, replies] = pair;
        Ok(Arc::new(Self { links, reply_to: replies.name, waiting, sorter }))
    }

    pub fn is_open(&self) -> bool {
        self.links.is_open()
    }

    pub async fn request(&self, mut request: Message) -> Result<Message, Fault> {
        let (id, (answer, answered)) = (random_id().to_string(), oneshot::channel());
        request.properties.message_id = Some(MessageId::String(id.clone()));
        request.properties.reply_to = Some(self.reply_to.clone());
        let _place = Place(&self.waiting, &id);
        self.waiting.lock().insert(id.clone(), answer);
        self.links.send(Payload::single(&request)).await?;
        let reply = async { answered.await.unwrap_or_else(|_| Err(Fault::unavailable("the link was closed"))) };
        check_status(self.links.patiently(reply).await?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.sorter.abort();
    }
}

/// A request's entry among those that wait, which goes when the request does.
struct Place<'a>(&'a Waiting, &'a str);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(self.1);
    }
}

async fn sort_replies(links: Arc<Links>, waiting: Arc<Waiting>) {
    let fault = loop {
        let arrivals = match links.arrivals().await {
            Ok(arrivals) => arrivals,
            Err(fault) => break fault,
        };
        links.top_up(REPLY_CREDIT);
        for arrival in arrivals {
            links.acknowledge(&arrival);
            if let Ok(reply) = Message::decode(arrival.payload)
                && let Some(MessageId::String(id)) = &reply.properties.correlation_id
                && let Some(answer) = waiting.lock().remove(id)
            {
                answer.send(Ok(reply)).ok();
            }
        }
    };
    for (_, answer) in waiting.lock().drain() {
        answer.send(Err(fault.clone())).ok();
    }
}

/// Service Bus spells these properties one way, `$cbs` and Event Hubs the other.
fn check_status(reply: Message) -> Result<Message, Fault> {
    let property = |names: [&str; 2]| names.into_iter().find_map(|name| reply.application.get(name));
    let status = property(["statusCode", "status-code"]).and_then(number_of).unwrap_or(0);
    if (200..300).contains(&status) {
        return Ok(reply);
    }
    let condition = property(["errorCondition", "error-condition"]).and_then(text_of);
    let description = property(["statusDescription", "status-description"]).and_then(text_of);
    let description = description.unwrap_or_else(|| format!("the broker answered with status {status}"));
    Err(Fault::new(condition.as_deref().unwrap_or(Fault::condition_of(status)), &description))
}
