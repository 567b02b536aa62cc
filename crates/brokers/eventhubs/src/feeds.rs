//! Reading ahead in the partitions that are ours, each on its own link.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_azure::amqp::{Fault, Receiver};
use pillion_partitions::{Holdings, Record, Source};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::checkpoints::Checkpoints;
use crate::event::Event;
use crate::hub::STOLEN;
use crate::site::Site;

/// A feed, and the task that fills it.
type Running = (Arc<Feed>, AbortOnDropHandle<()>);

/// For each partition, as daprd.
const MOST_AHEAD: usize = 300;
/// For all partitions together.
const MOST_BYTES_AHEAD: usize = 4_000_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Feeds {
    site: Site,
    holdings: Arc<Holdings>,
    checkpoints: Checkpoints,
    running: Mutex<HashMap<u32, Running>>,
    /// Another reader has taken a partition's link.
    pub evicted: Arc<Notify>,
}

struct Feed {
    site: Site,
    partition: u32,
    most_bytes: usize,
    buffer: Mutex<Buffer>,
    emptied: Notify,
}

#[derive(Default)]
struct Buffer {
    records: VecDeque<Record>,
    /// The sequence number after the last one read.
    next: u64,
    evicted: bool,
}

impl Feeds {
    pub fn new(site: Site, holdings: Arc<Holdings>, checkpoints: Checkpoints) -> Self {
        Self { site, holdings, checkpoints, running: Mutex::default(), evicted: Arc::default() }
    }

    /// Reads these partitions from these sequence numbers, and no others.
    pub fn start(&self, positions: &[(u32, u64)]) {
        let start = |&(partition, next): &(u32, u64)| {
            let feed = Arc::new(Feed {
                site: self.site.clone(),
                partition,
                most_bytes: MOST_BYTES_AHEAD / positions.len(),
                buffer: Mutex::new(Buffer { next, ..Buffer::default() }),
                emptied: Notify::new(),
            });
            let task = feed.clone().run(self.holdings.clone(), self.checkpoints.clone(), self.evicted.clone());
            (partition, (feed, AbortOnDropHandle::new(tokio::spawn(task))))
        };
        *self.running.lock() = positions.iter().map(start).collect();
    }

    pub fn stop(&self) {
        self.running.lock().clear();
    }

    pub fn evictions(&self) -> Vec<u32> {
        self.running.lock().iter().filter(|(_, (feed, _))| feed.buffer.lock().evicted).map(|(id, _)| *id).collect()
    }

    /// For each partition, a sequence number before which every retained event has been taken.
    pub fn positions(&self) -> Vec<(u32, u64)> {
        let position = |buffer: &Buffer| buffer.records.front().map_or(buffer.next, |record| record.offset);
        self.running.lock().iter().map(|(id, (feed, _))| (*id, position(&feed.buffer.lock()))).collect()
    }
}

impl Source for Feeds {
    fn next(&self, partition: u32) -> Option<Record> {
        let running = self.running.lock();
        let (feed, _) = running.get(&partition)?;
        let mut buffer = feed.buffer.lock();
        let record = if buffer.evicted { None } else { buffer.records.pop_front() };
        record.inspect(|_| feed.emptied.notify_one())
    }
}

impl Feed {
    async fn run(self: Arc<Self>, holdings: Arc<Holdings>, checkpoints: Checkpoints, evicted: Arc<Notify>) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let fault = match self.attach(&checkpoints).await {
                Ok(link) => {
                    let attached = Instant::now();
                    let Err(fault) = self.read(&link, &holdings, &checkpoints).await;
                    if attached.elapsed() > LONGEST_PAUSE {
                        pause = SHORTEST_PAUSE;
                    }
                    fault
                }
                Err(fault) => fault,
            };
            if fault.is(STOLEN) {
                self.buffer.lock().evicted = true;
                return evicted.notify_one();
            }
            // A link that ends once is routine: Azure detaches one that has had no credit for ten minutes.
            if pause > SHORTEST_PAUSE {
                let (site, id) = (&self.site, self.partition);
                tracing::error!("{site} cannot read partition {id}, and keeps trying: {}", fault.error);
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn read(&self, link: &Receiver, holdings: &Holdings, checkpoints: &Checkpoints) -> Result<Infallible, Fault> {
        let Site { all_properties, settings, .. } = &self.site;
        // Until an event has been seen, it may be of the largest size.
        let (mut credit, mut size) = (0, None::<usize>);
        loop {
            let window = (self.most_bytes / size.unwrap_or(1 << 20)).clamp(1, MOST_AHEAD);
            let buffered = self.buffer.lock().records.len();
            if credit + buffered <= window / 2 {
                credit = window - buffered;
                link.top_up(credit);
            }
            let arrivals = tokio::select! {
                arrivals = link.arrivals() => arrivals?,
                () = self.emptied.notified() => continue,
            };
            credit = credit.saturating_sub(arrivals.len());
            let (mut buffer, mut offsets) = (self.buffer.lock(), Vec::with_capacity(arrivals.len()));
            for arrival in arrivals {
                // It leans to the largest of the recent ones.
                size = Some(size.map_or(1, |size| size - size / 64).max(arrival.payload.len()));
                let Event { record, offset } =
                    Event::read(arrival.payload, buffer.next, *all_properties, settings.profile.ordered);
                offsets.extend(offset.map(|offset| (record.offset, offset)));
                buffer.next = record.offset + 1;
                buffer.records.push_back(record);
            }
            checkpoints.note_offsets(self.partition, offsets);
            holdings.wake();
        }
    }

    async fn attach(&self, checkpoints: &Checkpoints) -> Result<Receiver, Fault> {
        self.site.hub.receiver(&self.site.group, self.partition, self.find_start(checkpoints).await?, true).await
    }

    /// Where we are, unless the partition no longer has that event.
    async fn find_start(&self, checkpoints: &Checkpoints) -> Result<u64, Fault> {
        let (site, id) = (&self.site, self.partition);
        let (events, mut buffer) = (site.hub.extent(id).await?.events, self.buffer.lock());
        if buffer.next < events.start {
            let lost = events.start - buffer.next;
            tracing::error!("{lost} events of partition {id} passed their retention before {site} read them; raise it");
            buffer.next = events.start;
        } else if buffer.next > events.end {
            tracing::warn!("{site} is past the end of partition {id}, as if the hub was made anew, so it starts again");
            checkpoints.forget(id);
            *buffer = Buffer { next: events.start, ..Buffer::default() };
        }
        Ok(buffer.next)
    }
}
