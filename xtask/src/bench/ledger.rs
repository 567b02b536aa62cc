//! What was published and what arrived. Each message must arrive once, unchanged.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use memchr::memmem;
use parking_lot::{Mutex, MutexGuard};

use super::payload::{PROBE, Payloads, excerpt};

pub struct Ledger {
    pub payloads: Payloads,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// By number, for every message that was issued.
    arrived: Vec<bool>,
    pub received: usize,
    pub first_arrival: Option<Instant>,
    pub last_arrival: Option<Instant>,
    /// In an open loop, when each message fell due, by number.
    pub due: Vec<Instant>,
    pub latencies: Vec<Duration>,
    pub spans: usize,
    fault: Option<String>,
}

impl State {
    pub fn issued(&self) -> usize {
        self.arrived.len()
    }
}

impl Ledger {
    pub fn new(size: usize) -> Self {
        Self { payloads: Payloads::new(size), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Numbers for `count` new messages, unless `limit` have been issued.
    pub fn issue(&self, count: usize, limit: usize) -> Option<Range<usize>> {
        let mut state = self.state();
        let first = state.issued();
        (first < limit).then(|| {
            state.arrived.resize(first + count, false);
            first..first + count
        })
    }

    /// Verifies and counts every payload in a delivery.
    pub fn receive(&self, body: &[u8]) {
        self.note(self.try_receive(body));
    }

    fn try_receive(&self, body: &[u8]) -> Result<()> {
        let (mut state, now) = (self.state(), Instant::now());
        state.first_arrival.get_or_insert(now);
        let mut rest = body;
        while let Some((number, after)) = self.payloads.find(rest)? {
            rest = after;
            match state.arrived.get_mut(number) {
                None => bail!("message {number} arrived, and was never published"),
                Some(true) => bail!("message {number} arrived twice"),
                Some(arrived) => *arrived = true,
            }
            state.received += 1;
            state.last_arrival = Some(now);
            if let Some(&due) = state.due.get(number) {
                state.latencies.push(now - due);
            }
        }
        let known = rest.len() < body.len() || memmem::find(body, PROBE).is_some();
        ensure!(known, "a delivery holds nothing that was published: {}", excerpt(body));
        Ok(())
    }

    /// Keeps the first fault, for [`Self::verdict`].
    pub fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.state().fault.get_or_insert(format!("{error:#}"));
        }
    }

    pub fn verdict(&self) -> Result<()> {
        self.state().fault.clone().map_or(Ok(()), |fault| Err(anyhow!(fault)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ledger after two messages were issued and `body` was delivered.
    fn deliver(body: impl Fn(String, String) -> String) -> Result<usize> {
        let ledger = Ledger::new(100);
        let [first, second] = [0, 1].map(|number| {
            assert_eq!(ledger.issue(1, 2), Some(number..number + 1));
            let mut payload = Vec::new();
            ledger.payloads.write(number, &mut payload);
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&payload).unwrap().to_string().as_bytes(), payload);
            assert_eq!(payload.len(), 100);
            String::from_utf8(payload).unwrap()
        });
        assert_eq!(ledger.issue(1, 2), None);
        ledger.receive(body(first, second).as_bytes());
        ledger.verdict().map(|()| ledger.state().received)
    }

    #[test]
    fn counts_intact_messages_and_notices_all_else() {
        assert_eq!(deliver(|a, b| format!(r#"[{{"data":{b}}},{{"data":{a}}}]"#)).unwrap(), 2);
        let fault = |body: fn(String, String) -> String| deliver(body).unwrap_err().to_string();
        assert!(fault(|a, _| a.repeat(2)).contains("twice"));
        assert!(fault(|a, _| a.replace("fox", "fix")).contains("changed"));
        assert!(fault(|a, _| a[..99].into()).contains("changed"));
        assert!(fault(|a, b| format!("{}{}", &a[..50], &b[50..])).contains("changed"));
        assert!(fault(|_, b| b.replace('1', "2")).contains("never published"));
        assert!(fault(|_, _| "{}".into()).contains("nothing that was published"));
    }
}
