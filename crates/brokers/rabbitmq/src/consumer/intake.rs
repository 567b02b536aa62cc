//! Fetching by credit from a broker that pushes.

use std::time::Duration;

use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use pillion_core::{BrokerError, Credit, Delivery, Loan, Queue};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::holdings::Tap;
use super::window::{Fit, Window};
use super::{Manner, Member, State};
use crate::content;

/// How long a doubtful window is kept while nothing happens.
const DOUBT: Duration = Duration::from_millis(50);
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(100);
const MOST_IN_A_POLL: usize = 128;

enum Step {
    Lend,
    Open(usize),
    Wait,
    WaitBriefly,
    Poll,
}

impl Member {
    pub async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        {
            let mut state = self.state.lock();
            state.idle_since = None;
            state.flow.fetching(Instant::now());
        }
        let awaited = self.await_messages(credit, stop).await;
        let (lent, shown) = {
            let (state, now) = (&mut *self.state.lock(), Instant::now());
            state.idle_since = Some(now);
            awaited?;
            let lent = self.lend(state, credit.messages);
            if lent.is_empty() || self.queue == Queue::Dead {
                return Ok(lent);
            }
            state.last_lent = Some(now);
            (lent, state.tally.show_any(state.holdings.current().map(|holder| holder.channel.connection())))
        };
        // Or an autoscaler could count no work at all while a job runs.
        if let Some(shown) = shown {
            let _or_upkeep_shows_it = timeout(STOP_TIMEOUT, shown).await;
        }
        Ok(lent)
    }

    async fn await_messages(&self, credit: Credit, stop: &CancellationToken) -> Result<(), BrokerError> {
        let mut overdue = false;
        while !stop.is_cancelled() {
            let step = self.next_step(&mut self.state.lock(), credit, std::mem::take(&mut overdue))?;
            match step {
                Step::Lend => return Ok(()),
                Step::Open(prefetch) => stop.run_until_cancelled(self.open_tap(prefetch)).await.unwrap_or(Ok(()))?,
                Step::Wait => drop(stop.run_until_cancelled(self.bell.notified()).await),
                Step::WaitBriefly => overdue = timeout(DOUBT, self.bell.notified()).await.is_err(),
                Step::Poll => self.poll(credit.messages, stop).await?,
            }
        }
        self.state.lock().stop_taking();
        let _upkeep_returns_what_comes_later = timeout(STOP_TIMEOUT, self.catch_up()).await;
        Ok(())
    }

    fn next_step(&self, state: &mut State, mut credit: Credit, overdue: bool) -> Result<Step, BrokerError> {
        let State { holdings, manner, flow, backing_off, .. } = state;
        holdings.collect();
        if !holdings.ready.is_empty() {
            return Ok(Step::Lend);
        }
        match holdings.loss.take() {
            // A refusal may well come again, so the caller should pause.
            Some(fault) if fault.code != 0 => return Err(fault.into()),
            Some(fault) => tracing::warn!("joining queue {:?} again: {}", self.name.as_str(), fault.text),
            None => {}
        }
        if let Some(most) = self.host.consuming.prefetch {
            let most = most + backing_off.len();
            credit = Credit {
                messages: credit.messages.min(most.saturating_sub(holdings.lent())),
                window: credit.window.min(most),
            };
        }
        let now = Instant::now();
        let reopen = || match flow.prefetch_for(credit, now) {
            _ if credit.messages == 0 => Step::Wait,
            prefetch => Step::Open(prefetch),
        };
        Ok(match (*manner, &holdings.tap) {
            (Manner::Polling, _) => Step::Poll,
            (Manner::Fixed, Some(_)) => Step::Wait,
            (Manner::Fixed, None) => Step::Open(credit.window.max(1)),
            (_, Some(Tap { prefetch, used, .. })) if holdings.current().is_some_and(|holder| !holder.crowded) => {
                let window = Window { prefetch: *prefetch, used: *used, older: holdings.held.len() - used };
                match flow.fit(window, credit, now) {
                    Fit::Good => Step::Wait,
                    Fit::Doubtful if credit.messages > 0 && !overdue => Step::WaitBriefly,
                    Fit::Doubtful | Fit::TooSmall => reopen(),
                }
            }
            _ => reopen(),
        })
    }

    fn lend(&self, State { holdings, .. }: &mut State, most: usize) -> Vec<Delivery> {
        let (consuming, mut acknowledged) = (self.host.consuming, Vec::new());
        let lent = holdings.ready.drain(..most.min(holdings.ready.len())).map(|receipt| {
            let held = holdings.held.get_mut(&receipt).expect("a ready message is held");
            held.rejoining = false;
            acknowledged.extend(held.place.take_if(|_| consuming.ack_first));
            let message = content::decode(&held.content, consuming.show_properties);
            Delivery { loan: Loan { receipt, failures: held.failures }, message }
        });
        let lent = lent.collect();
        holdings.settle_places(acknowledged, Vec::new());
        lent
    }

    /// Starts a consumer in place of any that runs.
    pub async fn open_tap(&self, prefetch: usize) -> Result<(), BrokerError> {
        let _alone = self.opening.lock().await;
        if self.state.lock().manner == Manner::Free {
            // What the old one still brings uses up the credit.
            self.state.lock().stop_taking();
            self.catch_up().await;
            if !self.state.lock().holdings.ready.is_empty() {
                return Ok(());
            }
        }
        self.ensure_holder().await?;
        let started = {
            let holdings = &mut self.state.lock().holdings;
            let (number, Some(holder)) = (holdings.next_number(), holdings.current) else { return Ok(()) };
            let (channel, tag) = (&holdings.holders[&holder].channel, ShortString::from(format!("pillion-{number}")));
            drop(channel.prefetch(prefetch.try_into().unwrap_or(u16::MAX)));
            let started = channel.consume(&self.name, tag.clone(), no_timeout());
            let old = holdings.tap.replace(Tap { number, holder, tag, prefetch, used: 0 });
            holdings.superseded.extend(old);
            started
        };
        // A failure closes the channel, and is reported as its loss.
        if started.await.is_ok() {
            self.state.lock().holdings.cancel_superseded();
        }
        Ok(())
    }

    /// After a loss the queue may be gone or changed, so it is provisioned again.
    pub async fn ensure_holder(&self) -> Result<(), BrokerError> {
        let crowded = self.state.lock().holdings.current().map(|holder| holder.crowded);
        match crowded {
            Some(false) => return Ok(()),
            Some(true) => {}
            None => self.provision().await?,
        }
        let channel = self.host.link.connection().await?.channel()?;
        self.state.lock().holdings.add_holder(channel.ringing(self.bell.clone()));
        Ok(())
    }

    async fn provision(&self) -> Result<(), BrokerError> {
        let (shape, findings) = self.host.provision(&self.layout).await?;
        let mut state = self.state.lock();
        state.manner = match state.manner {
            Manner::Polling => return Ok(()),
            _ if shape.has_single_consumer() => Manner::Fixed,
            _ if shape.auto_delete => Manner::Anchored,
            _ => Manner::Free,
        };
        findings
            .iter()
            .filter(|finding| !state.findings.contains(finding))
            .for_each(|finding| tracing::warn!("{finding}"));
        state.findings = findings;
        Ok(())
    }

    async fn poll(&self, most: usize, stop: &CancellationToken) -> Result<(), BrokerError> {
        self.ensure_holder().await?;
        let (holder, got) = {
            let holdings = &self.state.lock().holdings;
            let Some(holder) = holdings.current else { return Ok(()) };
            (holder, holdings.holders[&holder].channel.get(&self.name, most.min(MOST_IN_A_POLL)))
        };
        match got.await {
            Ok(got) if got.is_empty() => drop(stop.run_until_cancelled(sleep(POLL_EVERY)).await),
            Ok(got) => self.state.lock().holdings.receive(holder, got),
            Err(fault) => self.state.lock().holdings.lose(holder, fault),
        }
        Ok(())
    }
}

/// From RabbitMQ 4.3 the timeout is the queue's, not the channel's, and a consumer may set its own. Earlier versions
/// ignore this. The value is about 24 days.
fn no_timeout() -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-consumer-timeout".into(), AMQPValue::LongInt(i32::MAX));
    arguments
}
