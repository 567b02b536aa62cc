//! One connection, and the task that moves its frames. All that is ready goes in one write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use fe2o3_amqp_types::performatives::{Attach, Close, Performative};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::{Instant, interval, timeout};

use super::Fault;
use super::frame::{self, Frame};
use super::session::Session;
use super::socket::{IDLE, Stream, dial, fill, send};
use crate::Namespace;

/// It closes when dropped, which ends its task.
pub struct Connection(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    has_output: Notify,
}

struct State {
    fault: Option<Fault>,
    last_heard: Instant,
    out: Vec<u8>,
    /// By our channel, which is free again once the broker has ended the session and its owner has let go.
    sessions: BTreeMap<u16, Slot>,
    /// Our channel by the broker's.
    channels: HashMap<u16, u16>,
    last_channel: u16,
    largest_frame: usize,
}

struct Slot {
    session: Session,
    owned: bool,
    ended: bool,
}

impl Connection {
    pub async fn open(namespace: &Namespace) -> Result<Self, Fault> {
        let (stream, input, theirs) = dial(namespace).await?;
        let state = State {
            fault: None,
            last_heard: Instant::now(),
            out: Vec::new(),
            sessions: BTreeMap::new(),
            channels: HashMap::new(),
            last_channel: theirs.channel_max.0,
            largest_frame: usize::from(theirs.max_frame_size).clamp(512, frame::LARGEST),
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), has_output: Notify::new() });
        let their_idle = theirs.idle_time_out.filter(|millis| *millis > 0).map(|ms| Duration::from_millis(ms.into()));
        tokio::spawn(shared.clone().run(stream, input, their_idle.map_or(IDLE, |idle| idle.min(IDLE)) / 2));
        Ok(Self(shared))
    }

    pub fn is_open(&self) -> bool {
        self.0.state.lock().fault.is_none()
    }

    pub fn heard_since(&self, time: Instant) -> bool {
        self.0.state.lock().last_heard > time
    }

    pub fn close(&self, fault: Fault) {
        self.0.state.lock().close(fault);
        self.0.has_output.notify_one();
    }

    /// Begins a session with these links, and returns its channel. The caller owns it until [`Self::release`].
    pub fn begin(&self, links: &[Attach]) -> Result<u16, Fault> {
        let state = &mut *self.0.state.lock();
        state.fault.clone().map_or(Ok(()), Err)?;
        let channel = (0..=state.last_channel).find(|channel| !state.sessions.contains_key(channel));
        let channel = channel.ok_or_else(|| Fault::unavailable("the broker allows no more links on a connection"))?;
        let session = Session::begin(channel, links, &mut state.out);
        state.sessions.insert(channel, Slot { session, owned: true, ended: false });
        self.0.has_output.notify_one();
        Ok(channel)
    }

    /// Acts on an owned session, and sends whatever frames that makes.
    pub fn with<T>(&self, channel: u16, act: impl FnOnce(&mut Session, &mut Vec<u8>) -> T) -> T {
        let state = &mut *self.0.state.lock();
        let session = &mut state.sessions.get_mut(&channel).expect("an owned session is kept").session;
        let result = act(session, &mut state.out);
        session.transmit(state.largest_frame, &mut state.out);
        if !state.out.is_empty() {
            self.0.has_output.notify_one();
        }
        result
    }

    pub fn release(&self, channel: u16) {
        self.with(channel, |session, out| session.end(Fault::unavailable("the link was closed"), out));
        self.0.state.lock().update(channel, |slot| slot.owned = false);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close(Fault::unavailable("the connection was closed"));
    }
}

impl Shared {
    async fn run(self: Arc<Self>, stream: Box<dyn Stream>, input: BytesMut, heartbeat: Duration) {
        let (reader, writer) = tokio::io::split(stream);
        let ending = tokio::select! {
            biased;
            ending = self.read(reader, input) => ending,
            ending = self.write(writer) => ending,
            ending = self.keep_alive(heartbeat) => ending,
        };
        if let Err(fault) = ending {
            self.state.lock().close(fault);
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin, mut input: BytesMut) -> Result<(), Fault> {
        loop {
            {
                let mut state = self.state.lock();
                state.last_heard = Instant::now();
                while let Some(frame) = Frame::take(&mut input)? {
                    state.receive(frame)?;
                }
                if !state.out.is_empty() {
                    self.has_output.notify_one();
                }
            }
            fill(&mut reader, &mut input).await?;
        }
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> Result<(), Fault> {
        let mut bytes = Vec::new();
        loop {
            self.has_output.notified().await;
            // Lets the other tasks that are ready add their frames.
            tokio::task::yield_now().await;
            let closed = {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.out, &mut bytes);
                state.fault.is_some()
            };
            if closed {
                timeout(Duration::from_secs(1), send(&mut writer, &bytes)).await.ok();
                return Ok(());
            }
            send(&mut writer, &bytes).await?;
            bytes.clear();
            bytes.shrink_to(frame::LARGEST);
        }
    }

    async fn keep_alive(&self, period: Duration) -> Result<(), Fault> {
        let mut ticks = interval(period);
        loop {
            ticks.tick().await;
            let mut state = self.state.lock();
            if state.last_heard.elapsed() > IDLE * 3 / 2 {
                return Err(Fault::unavailable("the broker has fallen silent"));
            }
            state.out.extend(frame::HEARTBEAT);
            self.has_output.notify_one();
        }
    }
}

impl State {
    fn receive(&mut self, mut frame: Frame) -> Result<(), Fault> {
        if frame.body.is_empty() {
            return Ok(());
        }
        let performative: Performative = frame.performative()?;
        match &performative {
            Performative::Close(close) => {
                return Err(Fault::from_broker(close.error.clone(), "the broker closed the connection"));
            }
            Performative::Begin(begin) => self.channels.extend(begin.remote_channel.map(|ours| (frame.channel, ours))),
            _ => {}
        }
        let Some(&channel) = self.channels.get(&frame.channel) else { return Ok(()) };
        let ends = matches!(performative, Performative::End(_));
        if let Some(Slot { session, .. }) = self.sessions.get_mut(&channel).filter(|slot| slot.session.fault.is_none())
        {
            session.receive(performative, frame.body, &mut self.out);
            session.transmit(self.largest_frame, &mut self.out);
        }
        if ends {
            self.channels.remove(&frame.channel);
            self.update(channel, |slot| slot.ended = true);
        }
        Ok(())
    }

    fn update(&mut self, channel: u16, change: impl FnOnce(&mut Slot)) {
        let Some(slot) = self.sessions.get_mut(&channel) else { return };
        change(slot);
        if slot.ended && !slot.owned {
            self.sessions.remove(&channel);
        }
    }

    fn close(&mut self, fault: Fault) {
        if self.fault.is_none() {
            self.sessions.values_mut().for_each(|slot| slot.session.end(fault.clone(), &mut self.out));
            frame::write(&mut self.out, frame::AMQP, 0, &Close { error: None }, &[]);
            self.fault = Some(fault);
        }
    }
}
