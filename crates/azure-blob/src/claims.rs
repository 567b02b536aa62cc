//! Claims as blobs, made atomic by their ETags.

use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{Acquired, BrokerError, Claim, ClaimStore};

use crate::{Blob, Container, LEASE, Only};

pub(crate) const OWNER: &str = "owner";
const FINISHED: &str = "finished";

pub struct BlobClaims(pub Container);

impl BlobClaims {
    async fn find(&self, key: &str) -> Result<Option<Blob>, BrokerError> {
        Ok(self.0.get(key).await?.map(|(blob, _)| blob))
    }
}

#[async_trait]
impl ClaimStore for BlobClaims {
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError> {
        let found = self.find(key).await?;
        match found.as_ref().filter(|blob| blob.is_leased()) {
            Some(blob) if is_finished(blob) => return Ok(Acquired::Finished),
            Some(blob) if blob.text(OWNER) != owner => return Ok(Acquired::Taken),
            _ => {}
        }
        let (only, lease) = (Only::as_seen(found.as_ref().map(|blob| &*blob.etag)), lease.as_millis().to_string());
        let written = self.0.mark(key, &[(OWNER, owner), (LEASE, &lease)], only).await?;
        Ok(if written.is_some() { Acquired::Ours } else { Acquired::Taken })
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        let lease = remember.as_millis().to_string();
        self.0.mark(key, &[(OWNER, owner), (LEASE, &lease), (FINISHED, "true")], Only::Always).await.map(drop)
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        match self.find(key).await? {
            Some(blob) if blob.text(OWNER) == owner => self.0.delete(key, Only::IfUnchanged(&blob.etag)).await,
            _ => Ok(()),
        }
    }

    /// It also deletes the lapsed ones, which nothing else would.
    async fn list(&self, prefix: &str) -> Result<Vec<Claim>, BrokerError> {
        let (mut folder, mut claims) = (self.0.clone(), Vec::new());
        folder.prefix += prefix;
        for blob in folder.list().await? {
            if blob.is_leased() {
                let (key, owner) = (format!("{prefix}{}", blob.name), blob.text(OWNER).to_owned());
                claims.push(Claim { key, owner, finished: is_finished(&blob) });
            } else {
                folder.delete(&blob.name, Only::IfUnchanged(&blob.etag)).await?;
            }
        }
        Ok(claims)
    }
}

fn is_finished(blob: &Blob) -> bool {
    blob.text(FINISHED) == "true"
}
