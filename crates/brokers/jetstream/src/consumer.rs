//! One replica's place in a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::Request;
use async_trait::async_trait;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Receipt};
use tokio::sync::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::Api;
use crate::feed::{self, Feed};
use crate::intake::Intake;
use crate::layout::Layout;
use crate::loans::{AGAIN, Loans};
use crate::source::Source;

const TEND_EVERY: Duration = Duration::from_millis(100);
/// How long a hand-back waits for a stopped fetch to end. One that goes on wants messages anyway.
const FETCH_ENDS_WITHIN: Duration = Duration::from_millis(20);
/// How long closing waits for the server. What is left behind comes back when its lease lapses.
const CLOSE_GRACE: Duration = Duration::from_secs(2);

pub struct JetStreamConsumer {
    shared: Arc<Shared>,
    dead: Source,
    /// Ends the background tasks.
    running: DropGuard,
}

struct Shared {
    api: Arc<Api>,
    loans: Loans,
    intake: Mutex<Intake>,
    renew_every: parking_lot::Mutex<Duration>,
    retired: AtomicBool,
}

impl JetStreamConsumer {
    pub fn new(api: Arc<Api>, feeds: Vec<Feed>, layout: Layout) -> Self {
        let read: Vec<_> = feeds.iter().map(|feed| feed.source.clone()).collect();
        let (loans, intake) = (Loans::new(api.clone(), read.get(1).cloned()), Intake::new(feeds));
        let shared = Arc::new(Shared {
            api,
            loans,
            renew_every: intake.renew_every().into(),
            intake: intake.into(),
            retired: false.into(),
        });
        let running = CancellationToken::new();
        tokio::spawn(running.clone().run_until_cancelled_owned(shared.clone().tend()));
        if let Some(linger) = layout.linger {
            let keeping = shared.clone().keep_alive(read, layout.dead.clone(), linger);
            tokio::spawn(running.clone().run_until_cancelled_owned(keeping));
        }
        Self { shared, dead: layout.dead, running: running.drop_guard() }
    }
}

impl Shared {
    async fn tend(self: Arc<Self>) {
        loop {
            sleep(TEND_EVERY).await;
            let mut intake = self.intake.lock().await;
            *self.renew_every.lock() = intake.renew_every();
            let retired = self.retired.load(Ordering::Relaxed);
            // Unconstrained, so that it sees all of a flood.
            if let Err(error) = unconstrained(intake.tend(&self.api, &self.loans, retired)).await {
                tracing::debug!("surplus messages come back when their leases lapse: {error}");
            }
        }
    }

    /// The server deletes a per-process group's consumer that gets no pull, even while a job runs.
    async fn keep_alive(self: Arc<Self>, read: Vec<Source>, dead: Source, linger: Duration) {
        loop {
            sleep(linger / 4).await;
            let is_idle = self.intake.try_lock().is_ok_and(|intake| intake.last_fetch.elapsed() >= linger / 4);
            for source in read.iter().filter(|_| is_idle).chain([&dead]) {
                let request = Request::new().inbox(feed::new_inbox()).payload(r#"{"batch":1,"no_wait":true}"#.into());
                let answer = self.api.link.request(feed::pull_subject(&self.api, source), request).await;
                if let Some(reply) = answer.ok().flatten().and_then(|message| message.reply) {
                    let _or_it_lapses = self.api.link.send(reply, None, AGAIN.into()).await;
                }
            }
        }
    }
}

#[async_trait]
impl Consumer for JetStreamConsumer {
    fn renew_every(&self) -> Option<Duration> {
        Some(*self.shared.renew_every.lock())
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let Shared { api, loans, intake, .. } = &*self.shared;
        let fetching = async {
            let mut intake = intake.lock().await;
            intake.fill(api, credit.messages).await?;
            Ok(loans.lend(intake.take(credit.messages)))
        };
        stop.run_until_cancelled(fetching).await.unwrap_or(Ok(Vec::new()))
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        self.shared.loans.renew(loans).await
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        self.shared.loans.finish(receipts).await
    }

    async fn hand_back(&self, returned: &[Loan]) -> Result<(), BrokerError> {
        let Shared { api, loans, intake, .. } = &*self.shared;
        loans.note_failures(returned);
        let mut intake = timeout(FETCH_ENDS_WITHIN, intake.lock()).await;
        let unlent = match &mut intake {
            Ok(intake) => intake.pause(api).await,
            Err(_still_fetching) => Vec::new(),
        };
        loans.give_back(&Vec::from_iter(returned.iter().map(|loan| loan.receipt)), unlent).await
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        self.shared.loans.park(receipt, &self.dead, letter).await
    }

    fn retire(&self) {
        self.shared.retired.store(true, Ordering::Relaxed);
    }

    async fn close(&self) {
        let Shared { api, loans, intake, .. } = &*self.shared;
        let leaving = async {
            let unlent = intake.lock().await.leave(api).await;
            loans.give_back(&loans.all(), unlent).await
        };
        if !matches!(timeout(CLOSE_GRACE, leaving).await, Ok(Ok(()))) {
            tracing::debug!("could not give messages back on leaving; their leases will lapse");
        }
        self.running.token().cancel();
    }
}
