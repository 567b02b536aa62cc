//! Sessions: each is locked as a whole on a link of its own, and gives its next message once the last is settled.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use pillion_azure::amqp::{Arrival, Fault, Value, number_of, text_of};
use pillion_core::Receipt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::feeder::Feeder;
use crate::layout::Sessions;
use crate::lock::{Origin, is_loss};
use crate::tray::Tray;

const FILTER: &str = "com.microsoft:session-filter";
/// How long Azure keeps a request for a session open.
const ACCEPT_WAIT: Duration = Duration::from_secs(30);
const RENEWAL_RETRY: Duration = Duration::from_secs(1);
/// .NET counts time in ticks of 100 ns from the year 1.
const TICKS_AT_1970: i64 = 621_355_968_000_000_000;

/// Takes free sessions while messages are wanted. Runs until dropped, which gives them all up.
pub async fn accept(feeder: Feeder, sessions: Sessions, renewal: Option<Duration>) {
    let mut source = feeder.entity.source();
    source.filter.insert(FILTER.into(), Value::Null);
    source.properties.insert("com.microsoft:timeout".into(), Value::Uint(ACCEPT_WAIT.as_millis() as u32));
    source.wait = ACCEPT_WAIT;
    let [working, resting] =
        [sessions.most, sessions.most_resting].map(|most| Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))));
    let mut held = JoinSet::new();
    loop {
        let place = working.clone().acquire_owned().await.expect("it is never closed");
        while held.try_join_next().is_some() {}
        feeder.tray.orders_when(|orders| orders.room > 0).await;
        match feeder.attach(source.clone()).await {
            Ok(origin) => {
                let session = Session { origin, tray: feeder.tray.clone(), sessions, resting: resting.clone() };
                held.spawn(session.run(place, renewal));
            }
            Err(fault) if fault.is(Fault::TIMEOUT) => {}
            Err(fault) => feeder.tray.fail(fault.error),
        }
    }
}

struct Session {
    origin: Origin,
    tray: Arc<Tray>,
    sessions: Sessions,
    resting: Arc<Semaphore>,
}

impl Session {
    async fn run(self, place: OwnedSemaphorePermit, renewal: Option<Duration>) {
        tokio::select! {
            () = self.deliver(place) => {}
            () = self.renew(renewal) => {}
            _ = self.origin.link.closed() => {}
        }
        // Azure unlocks what is unsettled, and counts no delivery for it.
        self.origin.link.close();
    }

    async fn deliver(&self, place: OwnedSemaphorePermit) {
        loop {
            let idle = async { if let Some(idle) = self.sessions.idle { sleep(idle).await } else { pending().await } };
            let next = tokio::select! { biased; next = self.next() => next, () = idle => None };
            let Some((round, mut arrivals)) = next else { return };
            arrivals.extend(self.origin.link.drain().await);
            let lane = Arc::new(Lane::default());
            self.tray.put(round, self.origin.take(arrivals, Some(&lane)));
            let failed = async {
                lane.has_failed().await;
                self.resting.acquire().await
            };
            tokio::select! {
                biased;
                all_settled = lane.all_ended() => if !all_settled { return },
                // Its place goes to another, or a few bad messages would stop every session.
                _resting = failed => {
                    drop(place);
                    lane.all_ended().await;
                    return;
                }
            }
        }
    }

    /// The next messages, with the round that asked for them. `None` gives the session up.
    async fn next(&self) -> Option<(u64, Vec<Arrival>)> {
        let link = &self.origin.link;
        loop {
            let orders = self.tray.orders_when(|orders| orders.room > 0 || orders.retired).await;
            if orders.retired {
                return None;
            }
            link.top_up(orders.room.min(self.sessions.per_call));
            tokio::select! {
                biased;
                arrivals = link.arrivals() => return Some((orders.round, arrivals.ok()?)),
                _ = self.tray.orders_when(|now| now.round != orders.round) => {}
            }
            if !link.drain().await.is_empty() {
                return None;
            }
        }
    }

    /// Returns once the session is lost.
    async fn renew(&self, longest: Option<Duration>) {
        let Origin { entity, link, .. } = &self.origin;
        let Some(longest) = longest else { return pending().await };
        if let Some(ticks) = link.property("com.microsoft:locked-until-utc").as_ref().and_then(number_of) {
            entity
                .note_lock(UNIX_EPOCH + Duration::from_micros((ticks.max(TICKS_AT_1970) - TICKS_AT_1970) as u64 / 10));
        }
        let (id, period) =
            (link.filter(FILTER).as_ref().and_then(text_of).unwrap_or_default(), entity.renewal_period(longest));
        let mut pause = period;
        loop {
            sleep(pause).await;
            pause = match entity.ask("renew-session-lock", Some(link), [("session-id", id.as_str().into())]).await {
                Ok(_) => period,
                Err(fault) if is_loss(&fault) => return,
                Err(Fault { error, .. }) => {
                    tracing::error!("cannot renew a session of {:?}, and keeps trying: {error}", entity.address);
                    RENEWAL_RETRY.min(period)
                }
            };
        }
    }
}

/// The messages of one session that are out together: one, or those for a bulk call.
#[derive(Default)]
pub struct Lane(watch::Sender<Vec<(Receipt, Stage)>>);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    InCall(Receipt),
    /// Between two calls.
    Resting,
    Ended,
    /// Let go unsettled, so none after it may start.
    Left,
}

impl Lane {
    pub fn join(&self, receipt: Receipt) {
        self.0.send_modify(|members| members.push((receipt, Stage::Waiting)));
    }

    /// False if the message would pass an earlier one.
    pub fn start(&self, receipt: Receipt, call: Receipt) -> bool {
        let is_next = (self.0.borrow().iter().take_while(|(member, _)| *member != receipt))
            .all(|(_, stage)| [Stage::Ended, Stage::InCall(call)].contains(stage));
        self.set(receipt, if is_next { Stage::InCall(call) } else { Stage::Left });
        is_next
    }

    pub fn pause(&self, receipt: Receipt) {
        self.set(receipt, Stage::Resting);
    }

    pub fn end(&self, receipt: Receipt) {
        self.set(receipt, Stage::Ended);
    }

    pub fn leave(&self, receipt: Receipt) {
        self.set(receipt, Stage::Left);
    }

    fn set(&self, receipt: Receipt, stage: Stage) {
        self.0.send_modify(|members| {
            let member = members.iter_mut().find(|member| member.0 == receipt && member.1 != Stage::Ended);
            member.into_iter().for_each(|member| member.1 = stage);
        });
    }

    async fn has_failed(&self) {
        drop(self.0.subscribe().wait_for(|members| members.iter().any(|(_, stage)| *stage == Stage::Resting)).await);
    }

    /// Waits until none is out, and says whether all were settled.
    async fn all_ended(&self) -> bool {
        let mut members = self.0.subscribe();
        let none_out =
            members.wait_for(|members| members.iter().all(|(_, stage)| matches!(stage, Stage::Ended | Stage::Left)));
        none_out.await.is_ok_and(|members| members.iter().all(|(_, stage)| *stage == Stage::Ended))
    }
}
