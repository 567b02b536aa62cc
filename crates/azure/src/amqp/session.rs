//! The state of one AMQP session. As in Microsoft's clients, each has one link, or one pair for requests and replies,
//! and ends with it. Nothing here waits or does I/O: frames come in, and frames are added to `out`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use fe2o3_amqp_types::definitions::{Handle, Role};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Attach, Begin, Disposition, End, Flow, Performative, Transfer};
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use super::{Fault, Payload, frame};

pub const SENDER: Handle = Handle(0);
pub const RECEIVER: Handle = Handle(1);
/// Credit is what limits transfers, so the session's window is wide.
const WINDOW: u32 = 1 << 16;
/// More than a frame's header and a transfer performative take.
const TRANSFER_OVERHEAD: usize = 64;

type Answer = oneshot::Sender<Result<(), Fault>>;

/// A message as it came from the broker.
pub struct Arrival {
    /// Names it in a settlement on the same link.
    pub id: u32,
    pub tag: Vec<u8>,
    pub settled: bool,
    pub payload: Bytes,
}

#[derive(Default)]
pub struct Session {
    channel: u16,
    /// Wakes those who wait for a change other than an answer.
    pub changed: Arc<Notify>,
    /// Why it has ended.
    pub fault: Option<Fault>,
    /// The broker's side of each link that it has accepted.
    pub attached: Vec<Attach>,
    next_outgoing: u32,
    next_incoming: u32,
    /// How many more frames the broker takes, and how many we have taken since we last said so.
    broker_window: u32,
    taken: u32,
    outgoing: Outgoing,
    pub incoming: Incoming,
}

#[derive(Default)]
struct Outgoing {
    credit: u32,
    /// The number of deliveries so far, which is also the next one's id.
    count: u32,
    waiting: VecDeque<(Payload, Answer)>,
    /// What is left of the delivery that has begun.
    rest: Option<Bytes>,
    unconfirmed: BTreeMap<u32, Answer>,
}

#[derive(Default)]
pub struct Incoming {
    pub credit: u32,
    count: u32,
    partial: Option<(Arrival, Vec<u8>)>,
    pub unread: Vec<Arrival>,
    settling: BTreeMap<u32, Answer>,
}

impl Session {
    pub fn begin(channel: u16, links: &[Attach], out: &mut Vec<u8>) -> Self {
        let session = Self { channel, ..Self::default() };
        let begin = Begin {
            remote_channel: None,
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: Handle::default(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        session.write(out, &begin);
        links.iter().for_each(|attach| session.write(out, attach));
        session
    }

    /// Fails all that waits. Only the first call counts.
    pub fn end(&mut self, fault: Fault, out: &mut Vec<u8>) {
        if self.fault.is_some() {
            return;
        }
        self.write(out, &End { error: None });
        let (outgoing, incoming) = (std::mem::take(&mut self.outgoing), std::mem::take(&mut self.incoming));
        let waiting = outgoing.waiting.into_iter().map(|(_, answer)| answer);
        for answer in outgoing.unconfirmed.into_values().chain(waiting).chain(incoming.settling.into_values()) {
            answer.send(Err(fault.clone())).ok();
        }
        // What has arrived is locked for us, and may still be settled by its token.
        self.incoming.unread = incoming.unread;
        self.fault = Some(fault);
        self.changed.notify_waiters();
    }

    pub fn receive(&mut self, performative: Performative, payload: Bytes, out: &mut Vec<u8>) {
        match performative {
            Performative::Begin(begin) => {
                (self.next_incoming, self.broker_window) = (begin.next_outgoing_id, begin.incoming_window);
            }
            Performative::Attach(attach) => self.on_attach(attach),
            Performative::Flow(flow) => self.on_flow(&flow),
            Performative::Transfer(transfer) => self.on_transfer(transfer, payload, out),
            Performative::Disposition(disposition) => return self.on_disposition(disposition, out),
            Performative::Detach(detach) => self.end(Fault::from_broker(detach.error, "the broker closed a link"), out),
            Performative::End(end) => self.end(Fault::from_broker(end.error, "the broker ended a session"), out),
            Performative::Open(_) | Performative::Close(_) => {}
        }
        self.changed.notify_waiters();
    }

    /// A refusal is an attach without the broker's own terminus, and the detach that follows has the reason.
    fn on_attach(&mut self, attach: Attach) {
        match attach.role {
            Role::Sender if attach.source.is_some() => self.incoming.count = attach.initial_delivery_count.unwrap_or(0),
            Role::Receiver if attach.target.is_some() => {}
            _ => return,
        }
        self.attached.push(attach);
    }

    fn on_flow(&mut self, flow: &Flow) {
        // Counters wrap, and what we have sent may not have reached the broker when it wrote this.
        let left =
            |granted: u32, seen: Option<u32>, sent: u32| granted.saturating_sub(sent.wrapping_sub(seen.unwrap_or(0)));
        self.broker_window = left(flow.incoming_window, flow.next_incoming_id, self.next_outgoing);
        match self.attached.iter().find(|link| Some(&link.handle) == flow.handle.as_ref()).map(|link| &link.role) {
            Some(Role::Receiver) => {
                self.outgoing.credit = left(flow.link_credit.unwrap_or(0), flow.delivery_count, self.outgoing.count);
            }
            // The end of a drain: the broker counts the credit that it gave up as deliveries.
            Some(Role::Sender) => {
                let incoming = &mut self.incoming;
                let count = flow.delivery_count.unwrap_or(incoming.count);
                incoming.credit = incoming.credit.saturating_sub(count.wrapping_sub(incoming.count));
                incoming.count = count;
            }
            None => {}
        }
    }

    fn on_transfer(&mut self, transfer: Transfer, payload: Bytes, out: &mut Vec<u8>) {
        self.next_incoming = self.next_incoming.wrapping_add(1);
        self.taken += 1;
        let incoming = &mut self.incoming;
        let (mut arrival, mut bytes) = incoming.partial.take().unwrap_or_else(|| {
            let tag = transfer.delivery_tag.map(|tag| tag.into_vec()).unwrap_or_default();
            (Arrival { id: transfer.delivery_id.unwrap_or(0), tag, settled: false, payload: Bytes::new() }, Vec::new())
        });
        arrival.settled |= transfer.settled == Some(true);
        // A copy, or a message that is held for hours would keep a whole read buffer alive.
        bytes.extend_from_slice(&payload);
        if transfer.more && !transfer.aborted {
            incoming.partial = Some((arrival, bytes));
        } else {
            (incoming.count, incoming.credit) = (incoming.count.wrapping_add(1), incoming.credit.saturating_sub(1));
            incoming.unread.extend((!transfer.aborted).then(|| Arrival { payload: bytes.into(), ..arrival }));
        }
        if self.taken >= WINDOW / 2 {
            let flow = self.flow();
            self.write(out, &flow);
        }
    }

    fn on_disposition(&mut self, disposition: Disposition, out: &mut Vec<u8>) {
        let Disposition { role, first, last, settled, state, .. } = disposition;
        let sent = role == Role::Receiver;
        let result = match state {
            Some(DeliveryState::Rejected(rejected)) if sent || rejected.error.is_some() => {
                Err(Fault::from_broker(rejected.error, "the broker refused a message"))
            }
            Some(DeliveryState::Accepted(_)) => Ok(()),
            Some(DeliveryState::Received(_)) | None if !settled => return,
            _ if sent => Err(Fault::unavailable("the broker did not take a message")),
            _ => Ok(()),
        };
        let waiting = if sent { &mut self.outgoing.unconfirmed } else { &mut self.incoming.settling };
        let end = last.unwrap_or(first);
        let ranges = if first <= end { [Some(first..=end), None] } else { [Some(first..=u32::MAX), Some(0..=end)] };
        for range in ranges.into_iter().flatten() {
            for (_, answer) in waiting.extract_if(range, |_, _| true) {
                answer.send(result.clone()).ok();
            }
        }
        if sent && !settled {
            let ours = Disposition { role: Role::Sender, first, last, settled: true, state: None, batchable: false };
            self.write(out, &ours);
        }
    }

    pub fn send(&mut self, payload: Payload, answer: Answer) {
        // A broker that gives no credit would otherwise have us keep every payload whose sender gave up.
        while self.outgoing.waiting.pop_front_if(|(_, answer)| answer.is_closed()).is_some() {}
        self.outgoing.waiting.push_back((payload, answer));
    }

    /// Writes as many waiting transfers as credit and window allow.
    pub fn transmit(&mut self, largest_frame: usize, out: &mut Vec<u8>) {
        let outgoing = &mut self.outgoing;
        while self.broker_window > 0 {
            let (mut bytes, format) = match outgoing.rest.take() {
                Some(rest) => (rest, None),
                None if outgoing.credit == 0 => return,
                None => match outgoing.waiting.pop_front() {
                    Some((_, answer)) if answer.is_closed() => continue,
                    Some((payload, answer)) => {
                        outgoing.unconfirmed.insert(outgoing.count, answer);
                        (outgoing.count, outgoing.credit) = (outgoing.count.wrapping_add(1), outgoing.credit - 1);
                        (payload.bytes, Some(payload.format))
                    }
                    None => return,
                },
            };
            let part = bytes.split_to(bytes.len().min(largest_frame - TRANSFER_OVERHEAD));
            let id = format.map(|_| outgoing.count.wrapping_sub(1));
            let transfer = Transfer {
                handle: SENDER,
                delivery_id: id,
                delivery_tag: id.map(|id| id.to_be_bytes().to_vec().into()),
                message_format: format,
                settled: Some(false),
                more: !bytes.is_empty(),
                rcv_settle_mode: None,
                state: None,
                resume: false,
                aborted: false,
                batchable: false,
            };
            frame::write(out, frame::AMQP, self.channel, &transfer, &part);
            outgoing.rest = transfer.more.then_some(bytes);
            (self.next_outgoing, self.broker_window) = (self.next_outgoing.wrapping_add(1), self.broker_window - 1);
        }
    }

    /// With `drain`, the broker gives up whatever credit it cannot use at once.
    pub fn grant(&mut self, credit: u32, drain: bool, out: &mut Vec<u8>) {
        self.incoming.credit = credit;
        let (handle, delivery_count, link_credit) = (Some(RECEIVER), Some(self.incoming.count), Some(credit));
        let flow = Flow { handle, delivery_count, link_credit, drain, ..self.flow() };
        self.write(out, &flow);
    }

    /// Asks for an outcome. With `answer`, the broker says whether it applied it.
    pub fn settle(&mut self, id: u32, state: DeliveryState, answer: Option<Answer>, out: &mut Vec<u8>) {
        let (settled, state) = (answer.is_none(), Some(state));
        self.write(out, &Disposition { role: Role::Receiver, first: id, last: None, settled, state, batchable: false });
        self.incoming.settling.extend(answer.map(|answer| (id, answer)));
    }

    fn flow(&mut self) -> Flow {
        self.taken = 0;
        Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing,
            outgoing_window: WINDOW,
            handle: None,
            delivery_count: None,
            link_credit: None,
            available: None,
            drain: false,
            echo: false,
            properties: None,
        }
    }

    fn write(&self, out: &mut Vec<u8>, performative: &impl Serialize) {
        frame::write(out, frame::AMQP, self.channel, performative, &[]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sends_that_gave_up_are_not_kept() {
        let mut session = Session::default();
        (0..100).for_each(|_| session.send(Payload::single(&Default::default()), oneshot::channel().0));
        assert_eq!(session.outgoing.waiting.len(), 1);
    }
}
