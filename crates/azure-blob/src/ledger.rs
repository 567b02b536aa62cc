//! The claim store for de-duplication and rate limits. No blob expires by itself, so it also clears those that have lapsed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use pillion_azure::Credential;
use pillion_core::{Acquired, BrokerError, ClaimStore, Ledger, OptionError, Options};
use tokio::sync::Mutex;

use crate::claims::OWNER;
use crate::{BlobClaims, Container, LEASE, Only, OptionNames};

const NAMES: OptionNames = OptionNames {
    connection_string: &["connectionString"],
    account: &["accountName", "storageAccount", "storageAccountName"],
    key: &["accountKey", "accessKey", "storageAccessKey", "storageAccountKey"],
    container: &["containerName", "container", "storageAccountContainer"],
    endpoint: &["endpoint", "storageEndpoint", "storageAccountEndpoint"],
};
/// A calendar's end, in microseconds since 1970.
const ENDS: &str = "ends";
/// A sweep covers a page of 5,000 blobs, so sweeping outruns finishing.
const FINISHES_PER_SWEEP: usize = 1000;
/// How often a booking is tried while others keep booking first.
const TRIES: usize = 32;

pub struct BlobLedger {
    claims: BlobClaims,
    finishes: AtomicUsize,
    /// The marker of the next page to sweep, locked by the sweep that runs.
    marker: Arc<Mutex<String>>,
}

impl BlobLedger {
    pub fn from_options(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let credential = Credential::read(&mut reader);
        NAMES.require(&mut reader);
        let creates = reader.flag("disableEntityManagement") != Some(true);
        let container = NAMES.read(&mut reader, &credential);
        reader.finish()?;
        let mut folder = container.expect("it is missing only after an error").folder("pillion/v1/claims");
        folder.creates = creates;
        Ok(Self { claims: BlobClaims(folder), finishes: AtomicUsize::new(0), marker: Arc::default() })
    }
}

async fn sweep(folder: &Container, marker: &mut String) -> Result<(), BrokerError> {
    let (blobs, next) = folder.page(&std::mem::take(marker)).await?;
    for blob in blobs.iter().filter(|blob| !blob.is_leased()) {
        folder.delete(&blob.name, Only::IfUnchanged(&blob.etag)).await?;
    }
    *marker = next;
    Ok(())
}

#[async_trait]
impl ClaimStore for BlobLedger {
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError> {
        self.claims.acquire(key, owner, lease).await
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        if self.finishes.fetch_add(1, Ordering::Relaxed).is_multiple_of(FINISHES_PER_SWEEP)
            && let Ok(mut marker) = self.marker.clone().try_lock_owned()
        {
            let folder = self.claims.0.clone();
            tokio::spawn(async move { sweep(&folder, &mut marker).await });
        }
        self.claims.finish(key, owner, remember).await
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        self.claims.release(key, owner).await
    }
}

#[async_trait]
impl Ledger for BlobLedger {
    /// The service's clock counts whole seconds, so a calendar goes by the replicas' own.
    async fn book(&self, key: &str, owner: &str, length: Duration, replace: bool) -> Result<Duration, BrokerError> {
        let (folder, now) = (&self.claims.0, || UNIX_EPOCH.elapsed().unwrap_or_default());
        for _ in 0..TRIES {
            let found = folder.get(key).await?.map(|(blob, _)| blob);
            let binding = found.as_ref().filter(|blob| !(replace && blob.text(OWNER) == owner));
            let start = now().max(Duration::from_micros(binding.and_then(|blob| blob.number(ENDS)).unwrap_or(0)));
            let (ends, lease) = (start + length, (start + length).saturating_sub(now()).as_millis() + 1);
            let metadata = [(OWNER, owner), (ENDS, &ends.as_micros().to_string()), (LEASE, &lease.to_string())];
            if folder.mark(key, &metadata, Only::as_seen(found.as_ref().map(|blob| &*blob.etag))).await?.is_some() {
                return Ok(start.saturating_sub(now()));
            }
        }
        Err(BrokerError::unavailable(
            "other replicas keep booking first; this rate needs a quicker store, such as Redis",
        ))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use pillion_testkit::azure::Azurite;
    use pillion_testkit::eventually;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn open(azurite: &Azurite, container: &str, more: &[(&str, &str)]) -> BlobLedger {
        let endpoint = format!("http://127.0.0.1:{}", azurite.port());
        let options = [("storageAccount", "test"), ("accessKey", "c3RhbmQtaW4="), ("container", container)];
        BlobLedger::from_options(&[&options, more, &[("endpoint", &endpoint)]].concat().into_iter().collect()).unwrap()
    }

    #[tokio::test]
    async fn one_of_many_gets_a_key_and_bookings_never_overlap() {
        let ledger = open(&*Azurite::shared().await, "races", &[]);
        let owners = ["a", "b", "c", "d", "e"];
        let answers = join_all(owners.map(|owner| ledger.acquire("key", owner, HOUR))).await;
        assert_eq!(answers.into_iter().map(Result::unwrap).filter(|answer| *answer == Acquired::Ours).count(), 1);
        ledger.release("key", "nobody").await.unwrap();
        assert_eq!(ledger.acquire("key", "f", HOUR).await.unwrap(), Acquired::Taken);

        let hours = |wait: Result<Duration, _>| wait.unwrap().div_duration_f64(HOUR).round() as u32;
        let mut waits = Vec::from_iter(
            join_all(owners.map(|it| ledger.book("rate", it, HOUR, false))).await.into_iter().map(hours),
        );
        waits.sort_unstable();
        assert_eq!(waits, [0, 1, 2, 3, 4]);
        assert_eq!(
            [ledger.book("rate", "f", HOUR, true).await, ledger.book("rate", "f", HOUR, true).await].map(hours),
            [5, 0]
        );
    }

    #[tokio::test]
    async fn a_lapsed_key_is_free_and_is_swept_away() {
        let azurite = Azurite::shared().await;
        let (first, later) = (open(&azurite, "sweeps", &[]), open(&azurite, "sweeps", &[]));
        for (key, remember) in [("kept", HOUR), ("lapses", Duration::from_secs(1)), ("reused", Duration::from_secs(1))]
        {
            first.finish(key, "a", remember).await.unwrap();
        }
        eventually("a lapse", async || later.acquire("reused", "b", HOUR).await.unwrap() == Acquired::Ours).await;
        assert_eq!(later.acquire("kept", "b", HOUR).await.unwrap(), Acquired::Finished);
        later.finish("reused", "b", HOUR).await.unwrap();
        let names = async || Vec::from_iter(first.claims.0.list().await.unwrap().into_iter().map(|blob| blob.name));
        eventually("a sweep", async || names().await == ["kept", "reused"]).await;
    }

    #[tokio::test]
    async fn a_container_that_may_not_be_made_is_an_error() {
        let ledger = open(&*Azurite::shared().await, "absent", &[("disableEntityManagement", "true")]);
        assert!(ledger.acquire("key", "a", HOUR).await.unwrap_err().cause.contains("ContainerNotFound"));
    }

    #[test]
    fn what_is_missing_or_unsafe_is_named() {
        let plain = [("accountName", "a"), ("containerName", "abc"), ("endpoint", "http://example.test")];
        for (options, named) in [(&[][..], &["accountName", "containerName"][..]), (&plain, &["endpoint"])] {
            let errors = BlobLedger::from_options(&options.iter().copied().collect()).err().unwrap();
            assert_eq!(Vec::from_iter(errors.iter().map(|error| error.option)), named);
        }
    }
}
