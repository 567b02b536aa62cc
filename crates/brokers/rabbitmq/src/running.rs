//! Counting the messages that replicas hold. AMQP reports only a queue's waiting messages and its consumers, so each
//! held message is shown as one consumer of an empty side queue. They vanish with their process, as its hold does.

use std::sync::Arc;

use amq_protocol::protocol::queue;
use amq_protocol::types::ShortString;

use crate::amqp::{ACCESS_REFUSED, Channel, Connection, NOT_FOUND, PRECONDITION_FAILED, Result};
use crate::layout::{EXPIRY_MILLIS, Layout};
use crate::shape::{self, EXPIRES, Shape};

const PURPOSE: &str = "running";
const WEEK_MILLIS: i64 = 7 * 24 * 3_600_000;
const UNCOUNTED: &str = "running jobs are left out of the backlog, so scaling may stop them";

/// One replica's part of the count.
pub struct Tally {
    declaration: queue::Declare,
    channel: Option<Channel>,
    shown: usize,
    /// The reply code that closed the last channel.
    refusal: u16,
}

impl Tally {
    pub fn new(layout: &Layout) -> Self {
        Self {
            declaration: side_shape(layout).declaration(&layout.side_queue(PURPOSE)),
            channel: None,
            shown: 0,
            refusal: 0,
        }
    }

    /// Shows one job if none is shown. The future ends once others can count it, or that has failed.
    pub fn show_any(&mut self, connection: Option<&Arc<Connection>>) -> Option<impl Future + Send + use<>> {
        (self.shown == 0).then(|| self.show(1, connection))?;
        self.channel.as_ref().map(Channel::catch_up)
    }

    /// Never waits. What fails is put right by a later call.
    pub fn show(&mut self, count: usize, connection: Option<&Arc<Connection>>) {
        if let Some(fault) = self.channel.as_ref().and_then(Channel::failure) {
            (self.channel, self.shown, self.refusal) = (None, 0, fault.code);
            if fault.code == ACCESS_REFUSED {
                tracing::warn!("{UNCOUNTED}: {}", fault.text);
            }
        }
        if self.channel.is_none() && count > 0 && self.refusal != ACCESS_REFUSED {
            self.channel = connection.and_then(|connection| connection.channel().ok());
            if let Some(channel) = self.channel.as_ref().filter(|_| self.refusal == NOT_FOUND) {
                drop(channel.declare_queue(self.declaration.clone()));
            }
        }
        let Some(channel) = &self.channel else { return };
        let (queue, tag) = (&self.declaration.queue, |number: usize| ShortString::from(format!("job-{number}")));
        (self.shown..count).for_each(|number| drop(channel.consume(queue, tag(number), Default::default())));
        (count..self.shown).for_each(|number| channel.cancel(tag(number)));
        self.shown = count;
    }
}

/// Says so if the side queue cannot be had.
pub async fn ensure_queue(connection: &Arc<Connection>, layout: &Layout) -> Result<Option<String>> {
    match side_shape(layout).ensure(connection, &layout.side_queue(PURPOSE)).await {
        Err(fault) if fault.code == ACCESS_REFUSED => Ok(Some(format!("{UNCOUNTED}: {}", fault.text))),
        ensured => ensured.map(|()| None),
    }
}

/// The finding of [`ensure_queue`], without making the queue.
pub async fn inspect(connection: &Arc<Connection>, layout: &Layout) -> Result<Option<String>> {
    let name = layout.side_queue(PURPOSE);
    let tried = match shape::count(connection, &name).await {
        // The broker checks the user's rights before it refuses an expiry of 0.
        Ok(None) => Shape::lasting().with_number(EXPIRES, Some(0)).declare(connection, &name).await.map(Some),
        counted => counted,
    };
    match tried {
        Err(fault) if fault.code == ACCESS_REFUSED => Ok(Some(format!("{UNCOUNTED}: {}", fault.text))),
        Err(fault) if fault.code != PRECONDITION_FAILED => Err(fault),
        _ => Ok(None),
    }
}

/// `None` if this user may not look.
pub async fn count(channel: &Channel, layout: &Layout) -> Result<Option<u64>> {
    match shape::count_on(channel, &layout.side_queue(PURPOSE)).await {
        Err(fault) if fault.code == ACCESS_REFUSED => Ok(None),
        counted => Ok(Some(counted?.map_or(0, |counts| counts.consumer_count.into()))),
    }
}

/// It expires, so that it does not outlive a subscription that was removed.
fn side_shape(layout: &Layout) -> Shape {
    Shape::lasting().with_number(EXPIRES, Some(if layout.fleeting { EXPIRY_MILLIS } else { WEEK_MILLIS }))
}
