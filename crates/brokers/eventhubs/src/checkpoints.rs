//! Checkpoint blobs: the last event of the finished run, as daprd writes it, and our note of what lies beyond.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pillion_azure_blob::{Blob, Container, Only};
use pillion_core::BrokerError;
use pillion_partitions::{Checkpoint, CheckpointStore};

use crate::hub::{Extent, Hub};
use crate::site::Site;

const SEQUENCE: &str = "sequencenumber";
const OFFSET: &str = "offset";
/// The first unfinished event. It can be past the one after [`SEQUENCE`], whose offset must be known.
const POSITION: &str = "pillionposition";
const NOTE: &str = "pillionnote";
/// How often a write is tried while others keep writing first.
const TRIES: usize = 4;

#[derive(Clone)]
pub struct Checkpoints {
    hub: Hub,
    folder: Container,
    marks: Arc<Mutex<HashMap<u32, Mark>>>,
}

/// What is known of one partition's blob.
#[derive(Default)]
struct Mark {
    etag: Option<String>,
    /// As last read. Every write includes it, so a checkpoint never moves back.
    found: Checkpoint,
    /// For each position that may yet be stored, the offset of the event before it.
    offsets: BTreeMap<u64, String>,
}

impl Checkpoints {
    pub fn new(site: &Site) -> Self {
        Self { hub: site.hub.clone(), folder: site.shared.folder("checkpoint"), marks: Arc::default() }
    }

    /// By partition. One that has none starts at its oldest event.
    pub async fn read(&self) -> Result<HashMap<u32, Checkpoint>, BrokerError> {
        let blobs = self.folder.list().await?;
        let ours = blobs.iter().filter_map(|blob| Some((blob.name.parse().ok()?, blob)));
        ours.map(|(id, blob)| Ok((id, self.take_in(id, blob)?))).collect()
    }

    /// Gives every partition a checkpoint, since daprd before 1.18.5 skips to the end of one that has none.
    pub async fn begin(&self, start: impl Fn(&Extent) -> u64) -> Result<(), BrokerError> {
        let stored = self.read().await?;
        for id in self.hub.partitions().await?.into_iter().filter(|id| !stored.contains_key(id)) {
            let extent = self.hub.extent(id).await?;
            let position = start(&extent);
            let (sequence, offset) = (sequence_before(position), extent.offset_before(position).unwrap_or("-1"));
            self.folder.mark(&id.to_string(), &[(SEQUENCE, &sequence), (OFFSET, offset)], Only::IfAbsent).await?;
        }
        Ok(())
    }

    /// Takes each event's sequence number and offset.
    pub fn note_offsets(&self, id: u32, offsets: impl IntoIterator<Item = (u64, String)>) {
        let after = offsets.into_iter().map(|(sequence, offset)| (sequence + 1, offset));
        self.marks.lock().entry(id).or_default().offsets.extend(after);
    }

    /// The partition is not the one that its checkpoint was written for.
    pub fn forget(&self, id: u32) {
        self.marks.lock().entry(id).and_modify(|mark| *mark = Mark { etag: mark.etag.take(), ..Mark::default() });
    }

    fn take_in(&self, id: u32, blob: &Blob) -> Result<Checkpoint, BrokerError> {
        let after = blob.number::<i64>(SEQUENCE).and_then(|last| u64::try_from(last.checked_add(1)?).ok());
        let after = after.ok_or_else(|| {
            let name = format!("{}{id}", self.folder.prefix);
            BrokerError::rejected(format!(
                "the checkpoint {name:?} has no number as its {SEQUENCE}; repair or delete it"
            ))
        })?;
        // Our keys count only while they are for this sequence number, which an operator may have changed.
        let position = blob.text(POSITION).split_once(':').filter(|(last, _)| *last == blob.text(SEQUENCE));
        let checkpoint = match position.and_then(|(_, position)| position.parse().ok()) {
            Some(position) => Checkpoint::read(position, blob.text(NOTE)),
            None => Checkpoint::at(after),
        };
        let mut marks = self.marks.lock();
        let mark = marks.entry(id).or_default();
        (mark.etag, mark.found) = (Some(blob.etag.clone()), checkpoint.clone());
        mark.offsets.extend(blob.metadata.get(OFFSET).map(|offset| (after, offset.clone())));
        Ok(checkpoint)
    }

    async fn write(&self, id: u32, ours: &Checkpoint) -> Result<(), BrokerError> {
        let name = id.to_string();
        for _ in 0..TRIES {
            let mut checkpoint = ours.clone();
            let etag = self.marks.lock().get(&id).and_then(|mark| {
                checkpoint.merge(&mark.found);
                mark.etag.clone()
            });
            let (after, offset) = self.resume_point(id, &checkpoint).await;
            let sequence = sequence_before(after);
            let (position, note) = (format!("{sequence}:{}", checkpoint.position()), checkpoint.note());
            let metadata = [(SEQUENCE, &*sequence), (OFFSET, &offset), (POSITION, &position), (NOTE, &note)];
            let written = self.folder.mark(&name, &metadata, Only::as_seen(etag.as_deref())).await?;
            self.marks.lock().entry(id).or_default().etag.clone_from(&written);
            if written.is_some() {
                return Ok(());
            }
            if let Some((blob, _)) = self.folder.get(&name).await? {
                self.take_in(id, &blob)?;
            }
        }
        Err(BrokerError::unavailable(format!("another reader keeps writing the checkpoint of partition {id}")))
    }

    /// The latest position up to the checkpoint's for which the offset is known, and that offset.
    async fn resume_point(&self, id: u32, checkpoint: &Checkpoint) -> (u64, String) {
        let position = checkpoint.position();
        let latest = {
            let mut marks = self.marks.lock();
            let offsets = &mut marks.entry(id).or_default().offsets;
            let latest = offsets.range(..=position).next_back().map(|(after, offset)| (*after, offset.clone()));
            offsets.retain(|after, _| !checkpoint.is_finished(*after));
            offsets.extend(latest.clone());
            latest.unwrap_or_else(|| (0, "-1".to_owned()))
        };
        // Events that an earlier owner finished are passed without being read.
        if latest.0 < position
            && let Ok(extent) = self.hub.extent(id).await
            && let Some(offset) = extent.offset_before(position)
        {
            return (position, offset.to_owned());
        }
        latest
    }
}

#[async_trait]
impl CheckpointStore for Checkpoints {
    async fn store(&self, checkpoints: &[(u32, Checkpoint)]) -> Result<(), BrokerError> {
        let writes = Vec::from_iter(checkpoints.iter().map(|(id, checkpoint)| self.write(*id, checkpoint)));
        join_all(writes).await.into_iter().collect()
    }
}

fn sequence_before(position: u64) -> String {
    (i128::from(position) - 1).to_string()
}
