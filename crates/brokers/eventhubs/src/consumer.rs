//! The consumer contract: a member's partitions together with the replayed messages, or the dead letters alone.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_azure_blob::Only;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Queue, Receipt};
use pillion_partitions::Holdings;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::member::Member;
use crate::shelf::{Shelf, is_shelved, new_receipt};
use crate::site::Site;

const PATIENCE: Duration = Duration::from_secs(15);

pub struct HubConsumer {
    site: Site,
    /// `None` for the dead letters.
    member: Option<Arc<Member>>,
    shelf: Arc<Shelf>,
    /// The shelf has something to take.
    stocked: Arc<Notify>,
    watcher: AbortOnDropHandle<()>,
    dead: Shelf,
    /// The name that a letter was given, so that parking it again after an error does not store it twice.
    parking: Mutex<HashMap<Receipt, Receipt>>,
}

impl HubConsumer {
    pub async fn open(site: Site, queue: Queue, holdings: Holdings) -> Result<Self, BrokerError> {
        let (shelf, stocked) = (Arc::new(Shelf::new(&site, queue)), Arc::<Notify>::default());
        shelf.look().await?;
        let member = if queue == Queue::Live { Some(Member::join(site.clone(), holdings).await?) } else { None };
        let watcher = AbortOnDropHandle::new(tokio::spawn(watch(shelf.clone(), stocked.clone(), site.period())));
        Ok(Self {
            dead: Shelf::new(&site, Queue::Dead),
            site,
            member,
            shelf,
            stocked,
            watcher,
            parking: Mutex::default(),
        })
    }

    /// The member, if this is a receipt of its partitions.
    fn member_for(&self, receipt: Receipt) -> Option<&Member> {
        self.member.as_deref().filter(|_| !is_shelved(receipt))
    }

    /// Deletes all that a group of one process has left.
    async fn erase(&self) -> Result<(), BrokerError> {
        let Site { shared, own, settings, hub, group, .. } = &self.site;
        for folder in [shared, own] {
            for blob in folder.list().await? {
                folder.delete(&blob.name, Only::Always).await?;
            }
        }
        match &settings.manager {
            Some(manager) => manager.delete_group(&hub.name, group).await,
            None => Ok(()),
        }
    }
}

/// Blob storage tells of nothing new by itself. Its failures are the member's to report.
async fn watch(shelf: Arc<Shelf>, stocked: Arc<Notify>, period: Duration) {
    loop {
        sleep(period).await;
        if !shelf.has_free() && shelf.look().await.is_ok() && shelf.has_free() {
            stocked.notify_one();
        }
    }
}

impl Drop for HubConsumer {
    fn drop(&mut self) {
        self.member.iter().for_each(|member| member.signals.close.cancel());
    }
}

#[async_trait]
impl Consumer for HubConsumer {
    /// The member keeps its partitions and claims by itself. This is for the shelf, and to tell what was lost.
    fn renew_every(&self) -> Option<Duration> {
        Some(Duration::from_millis(500))
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        while !stop.is_cancelled() {
            if self.shelf.has_free() {
                return self.shelf.take(credit.messages).await;
            }
            let events = async {
                let Some(member) = &self.member else { return pending().await };
                member.holdings.fetch(credit.messages, &member.feeds, stop).await
            };
            tokio::select! {
                biased;
                events = events => return Ok(events),
                () = self.stocked.notified() => {}
                () = stop.cancelled() => {}
            }
        }
        Ok(Vec::new())
    }

    fn call_starts(&self, receipt: Receipt, call: Receipt) -> bool {
        self.member_for(receipt)
            .map_or_else(|| self.shelf.holds(receipt), |member| member.holdings.call_starts(receipt, call))
    }

    fn call_failed(&self, loan: Loan) {
        self.member_for(loan.receipt).inspect(|member| member.holdings.call_failed(loan));
    }

    fn call_succeeded(&self, receipt: Receipt) {
        self.member_for(receipt).inspect(|member| member.holdings.call_succeeded(receipt));
    }

    fn retire(&self) {
        self.watcher.abort();
        self.member.iter().for_each(|member| member.signals.retire.cancel());
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let mut lost = self.shelf.renew(loans).await?;
        lost.extend(self.member.iter().flat_map(|member| member.holdings.take_lost()));
        Ok(lost)
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        self.shelf.finish(receipts).await?;
        match &self.member {
            Some(member) => member.holdings.finish(receipts, PATIENCE).await,
            None => Ok(()),
        }
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.member.iter().for_each(|member| member.holdings.hand_back(loans));
        self.shelf.hand_back(loans).await?;
        self.stocked.notify_one();
        Ok(())
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        let member = self.member_for(receipt);
        if member.map_or_else(|| self.shelf.holds(receipt), |member| !member.holdings.is_finished(receipt)) {
            let name = *self.parking.lock().entry(receipt).or_insert_with(new_receipt);
            self.dead.add(name, letter).await?;
        } else if member.is_none() {
            return Ok(());
        }
        self.finish(&[receipt]).await?;
        self.parking.lock().remove(&receipt);
        Ok(())
    }

    async fn close(&self) {
        self.retire();
        let _or_their_leases_lapse = self.shelf.hand_back_all().await;
        let Some(member) = &self.member else { return };
        member.signals.close.cancel();
        member.signals.ended.cancelled().await;
    }

    async fn dissolve(&self) {
        if self.site.per_process
            && self.member.is_some()
            && let Err(error) = self.erase().await
        {
            tracing::warn!("{} is this process's alone, but cannot be deleted: {error}", self.site);
        }
    }
}
