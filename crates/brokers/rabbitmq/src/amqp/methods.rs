//! The AMQP methods that the driver uses. Each is sent when it is called.

use amq_protocol::protocol::{AMQPClass, basic, exchange, queue, tx};
use amq_protocol::types::{FieldTable, ShortString};
use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryFutureExt};

use super::session::Reply;
use super::{Channel, Fault, Incoming, Result};

impl Channel {
    pub async fn declare_exchange(&self, declare: exchange::Declare) -> Result<()> {
        self.confirmed(AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))).await
    }

    pub async fn delete_exchange(&self, exchange: &ShortString) -> Result<()> {
        let delete = exchange::Delete { exchange: exchange.clone(), ..Default::default() };
        self.confirmed(AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete))).await
    }

    pub fn declare_queue(&self, declare: queue::Declare) -> impl Future<Output = Result<queue::DeclareOk>> + use<> {
        self.ask(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).map(|reply| match reply? {
            Reply::Method(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(counts))) => Ok(counts),
            _ => Err(Fault::passing("RabbitMQ answered out of turn")),
        })
    }

    /// With `if_idle`, a queue that has messages or consumers is refused. Quorum queues do not allow that.
    pub async fn delete_queue(&self, queue: &ShortString, if_idle: bool) -> Result<()> {
        let delete = queue::Delete { queue: queue.clone(), if_unused: if_idle, if_empty: if_idle, nowait: false };
        self.confirmed(AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).await
    }

    pub fn bind(&self, queue: &ShortString, exchange: &ShortString, key: &ShortString) -> impl Done + use<> {
        let (queue, exchange, routing_key) = (queue.clone(), exchange.clone(), key.clone());
        let bind = queue::Bind { queue, exchange, routing_key, ..Default::default() };
        self.confirmed(AMQPClass::Queue(queue::AMQPMethod::Bind(bind)))
    }

    pub fn unbind(&self, queue: &ShortString, exchange: &ShortString, key: &ShortString) -> impl Done + use<> {
        let (queue, exchange, routing_key) = (queue.clone(), exchange.clone(), key.clone());
        let unbind = queue::Unbind { queue, exchange, routing_key, ..Default::default() };
        self.confirmed(AMQPClass::Queue(queue::AMQPMethod::Unbind(unbind)))
    }

    /// Sets how many unacknowledged messages each consumer may have that starts from now on.
    pub fn prefetch(&self, prefetch_count: u16) -> impl Done + use<> {
        self.confirmed(AMQPClass::Basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global: false })))
    }

    /// Ends once the broker has read all that was sent on this channel.
    pub fn catch_up(&self) -> impl Done + use<> {
        self.prefetch(1)
    }

    pub fn consume(&self, queue: &ShortString, tag: ShortString, arguments: FieldTable) -> impl Done + use<> {
        let consume = basic::Consume { queue: queue.clone(), consumer_tag: tag, arguments, ..Default::default() };
        self.confirmed(AMQPClass::Basic(basic::AMQPMethod::Consume(consume)))
    }

    /// The channel goes on holding what the consumer was given.
    pub fn cancel(&self, consumer_tag: ShortString) {
        self.tell(AMQPClass::Basic(basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait: false })));
    }

    /// Takes up to `count` messages without becoming a consumer.
    pub fn get(&self, queue: &ShortString, count: usize) -> impl Future<Output = Result<Vec<Incoming>>> + use<> {
        let get = AMQPClass::Basic(basic::AMQPMethod::Get(basic::Get { queue: queue.clone(), no_ack: false }));
        let message = |reply| if let Reply::Message(message) = reply { Some(*message) } else { None };
        let replies = try_join_all(Vec::from_iter((0..count).map(|_| self.ask(get.clone()))));
        replies.map_ok(move |replies| replies.into_iter().filter_map(message).collect())
    }

    pub fn ack(&self, delivery_tag: u64, and_earlier: bool) {
        self.send(AMQPClass::Basic(basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: and_earlier })));
    }

    pub fn requeue(&self, delivery_tag: u64) {
        let nack = basic::Nack { delivery_tag, multiple: false, requeue: true };
        self.send(AMQPClass::Basic(basic::AMQPMethod::Nack(nack)));
    }

    /// From now on acknowledgements take effect only when they are committed.
    pub fn use_transactions(&self) {
        self.tell(AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {})));
    }

    pub fn commit(&self) {
        self.tell(AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})));
    }

    pub fn roll_back(&self) {
        self.tell(AMQPClass::Tx(tx::AMQPMethod::Rollback(tx::Rollback {})));
    }

    fn confirmed(&self, method: AMQPClass) -> impl Done + use<> {
        self.ask(method).map(|reply| reply.map(drop))
    }
}

/// The broker's word that it has done as asked.
pub trait Done: Future<Output = Result<()>> + Send {}
impl<T: Future<Output = Result<()>> + Send> Done for T {}
