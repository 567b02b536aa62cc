//! What a connection knows of one channel, and what each frame from the broker does to that.

use std::collections::VecDeque;
use std::sync::Arc;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::constants::REPLY_SUCCESS;
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic, channel};
use tokio::sync::{Notify, oneshot};

use super::confirms::Confirms;
use super::frames::put;
use super::{Content, Fault, Incoming, Result};

pub enum Reply {
    Method(AMQPClass),
    Message(Box<Incoming>),
}

#[derive(Default)]
pub struct Session {
    pub id: u16,
    /// The broker answers a channel's requests in order.
    pub callers: VecDeque<oneshot::Sender<Result<Reply>>>,
    pub confirms: Confirms,
    pub deliveries: Vec<Incoming>,
    /// Rung for a delivery, and when the channel fails.
    pub bell: Option<Arc<Notify>>,
    pub failure: Option<Fault>,
    /// We have asked to close it, and the broker has not answered yet.
    pub closing: bool,
    /// Its [`Channel`](super::Channel) is gone.
    pub dropped: bool,
    arriving: Option<Arriving>,
}

/// A message whose frames have not all come yet.
struct Arriving {
    method: basic::AMQPMethod,
    properties: BasicProperties,
    size: u64,
    body: Vec<u8>,
}

impl Session {
    pub fn new(id: u16) -> Self {
        Self { id, ..Self::default() }
    }

    /// Whether its id is free again.
    pub fn is_over(&self) -> bool {
        self.dropped && !self.closing
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        if self.failure.is_none() && !self.closing {
            let close = channel::Close { reply_code: REPLY_SUCCESS, ..channel::Close::default() };
            put(out, &AMQPFrame::Method(self.id, AMQPClass::Channel(channel::AMQPMethod::Close(close))));
            self.closing = true;
        }
    }

    pub fn fail(&mut self, fault: Fault) {
        let fault = self.failure.get_or_insert(fault);
        self.callers.drain(..).for_each(|caller| drop(caller.send(Err(fault.clone()))));
        self.confirms.fail(fault);
        self.deliveries.clear();
        self.ring();
    }

    pub fn receive(&mut self, frame: AMQPFrame, out: &mut Vec<u8>) {
        match (frame, &mut self.arriving) {
            (AMQPFrame::Method(_, method), _) => return self.on_method(method, out),
            (AMQPFrame::Header(_, header), Some(arriving)) => {
                (arriving.properties, arriving.size) = (header.properties, header.body_size);
            }
            (AMQPFrame::Body(_, part), Some(arriving)) if arriving.body.is_empty() => arriving.body = part,
            (AMQPFrame::Body(_, part), Some(arriving)) => arriving.body.extend_from_slice(&part),
            _ => return,
        }
        if let Some(whole) = self.arriving.take_if(|arriving| arriving.body.len() as u64 >= arriving.size) {
            self.on_message(whole.method, Content { properties: whole.properties, body: whole.body.into() });
        }
    }

    fn on_method(&mut self, method: AMQPClass, out: &mut Vec<u8>) {
        use basic::AMQPMethod as Basic;
        match method {
            AMQPClass::Basic(method @ (Basic::Deliver(_) | Basic::GetOk(_) | Basic::Return(_))) => {
                self.arriving = Some(Arriving { method, properties: Default::default(), size: 0, body: Vec::new() });
            }
            AMQPClass::Basic(Basic::Ack(ack)) => self.confirms.answer(ack.delivery_tag, ack.multiple, true),
            AMQPClass::Basic(Basic::Nack(nack)) => self.confirms.answer(nack.delivery_tag, nack.multiple, false),
            AMQPClass::Basic(Basic::Cancel(_)) => {
                self.close(out);
                self.fail(Fault::passing("RabbitMQ cancelled the consumer, as it does when a queue is deleted"));
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                let agreed = channel::AMQPMethod::CloseOk(channel::CloseOk {});
                put(out, &AMQPFrame::Method(self.id, AMQPClass::Channel(agreed)));
                self.fail(Fault { code: close.reply_code, text: close.reply_text.into() });
            }
            AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)) => {
                self.closing = false;
                self.fail(Fault::passing("the channel was closed"));
            }
            method => self.reply(Reply::Method(method)),
        }
    }

    fn on_message(&mut self, method: basic::AMQPMethod, content: Content) {
        match method {
            basic::AMQPMethod::Deliver(basic::Deliver { consumer_tag, delivery_tag, redelivered, .. }) => {
                self.deliveries.push(Incoming { tag: delivery_tag, consumer: consumer_tag, redelivered, content });
                self.ring();
            }
            basic::AMQPMethod::GetOk(basic::GetOk { delivery_tag: tag, redelivered, .. }) => {
                self.reply(Reply::Message(Box::new(Incoming {
                    tag,
                    consumer: Default::default(),
                    redelivered,
                    content,
                })));
            }
            basic::AMQPMethod::Return(returned) => self.confirms.unrouted(&returned.routing_key, &content.body),
            _ => {}
        }
    }

    fn reply(&mut self, reply: Reply) {
        if let Some(caller) = self.callers.pop_front() {
            let _may_not_be_waiting = caller.send(Ok(reply));
        }
    }

    fn ring(&self) {
        self.bell.iter().for_each(|bell| bell.notify_one());
    }
}
