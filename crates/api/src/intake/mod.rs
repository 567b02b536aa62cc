//! Taking a publish in. A large body is read only when its topic has room for it, so that what a broker cannot
//! take yet waits with its sender, and neither a slow sender nor a stalled broker holds up the others.

mod budget;
mod upload;

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

pub use self::budget::Share;
use self::budget::{Budgets, SMALL};
pub use self::upload::Upload;
use crate::service::{Api, ApiError, Target};

/// A bulk counts this many times its size, as each entry gets an envelope and a place in the driver.
const BULK_WEIGHT: usize = 4;
/// A sender keeps its turn while it brings a stride of its body within each beat.
const STRIDE: usize = 64 << 10;
const BEAT: Duration = Duration::from_millis(25);
/// What the senders that have lost their turn may have brought, all together.
const MOST_SET_ASIDE: usize = 64 << 20;
/// How long a body may take while it holds up nobody, and how long in a turn that it cannot give up.
pub const UNHURRIED: Duration = Duration::from_secs(60);
const HURRIED: Duration = Duration::from_secs(5);

pub struct Intake {
    budgets: Budgets,
    aside: Semaphore,
}

impl Default for Intake {
    fn default() -> Self {
        Self { budgets: Budgets::default(), aside: Semaphore::new(MOST_SET_ASIDE) }
    }
}

impl Upload<'_> {
    /// Reads all of a small body, and the start of a large one.
    pub async fn begin(&mut self) -> Result<(), ApiError> {
        self.read_to(SMALL + 1).await
    }
}

impl Api {
    /// Reads the rest of an upload that has begun. The share is to be kept until the publish has ended.
    pub(crate) async fn take_in(
        &self,
        target: Target<'_>,
        upload: &mut Upload<'_>,
        bulk: bool,
    ) -> Result<Share, ApiError> {
        let weight = if bulk { BULK_WEIGHT } else { 1 };
        if upload.has_ended() {
            return self.wait_for_share(target, upload.size() * weight, Duration::ZERO).await;
        }
        // Boxed, so that the usual path carries a small future.
        Box::pin(self.take_in_rest(target, upload, weight)).await
    }

    async fn take_in_rest(
        &self,
        target: Target<'_>,
        upload: &mut Upload<'_>,
        weight: usize,
    ) -> Result<Share, ApiError> {
        let share = self.wait_for_share(target, upload.size().saturating_mul(weight), Duration::ZERO).await?;
        upload.make_room();
        while let Ok(read) = timeout(BEAT, upload.read_to(upload.received().len() + STRIDE)).await {
            read?;
            if upload.has_ended() {
                return Ok(share);
            }
        }

        let waited = share.waited;
        let room_for = |bytes: usize| self.intake.aside.try_acquire_many(bytes.try_into().ok()?).ok();
        let Some(mut place) = room_for(upload.received().len()) else {
            return upload.finish_within(HURRIED).await.map(|()| share);
        };
        drop(share);
        let aside = async {
            while !upload.has_ended() {
                let Some(more) = room_for(STRIDE) else { break };
                place.merge(more);
                upload.read_to(place.num_permits()).await?;
            }
            Ok(())
        };
        timeout(UNHURRIED, aside).await.unwrap_or_else(|_| Err(ApiError::body_too_slow(UNHURRIED)))?;
        let share = self.wait_for_share(target, upload.size().saturating_mul(weight), waited).await?;
        upload.finish_within(HURRIED).await.map(|()| share)
    }

    async fn wait_for_share(&self, target: Target<'_>, size: usize, waited: Duration) -> Result<Share, ApiError> {
        let Some(publisher) = self.engine.publisher(target.pubsub) else {
            // It is about to be refused. Such names share one budget, as there is no end of them.
            let mut share = self.intake.budgets.of("").enter(size).map_err(|error| target.not_published(error))?;
            share.wait_for_turn("", size).await;
            return Ok(share);
        };
        let share = self.intake.budgets.of(target.pubsub).enter(size);
        let mut share =
            share.map_err(|error| target.not_published(publisher.turn_away(target.topic, waited, error)))?;
        if size > SMALL {
            let start = Instant::now();
            let turn = publisher.in_time(target.topic, waited, share.wait_for_turn(target.topic, size));
            Box::pin(turn).await.map_err(|error| target.not_published(error))?;
            share.waited = waited + start.elapsed();
        }
        Ok(share)
    }
}

#[test]
fn the_docs_state_these_values() {
    let (aside, unhurried, hurried) = (MOST_SET_ASIDE >> 20, UNHURRIED.as_secs(), HURRIED.as_secs());
    crate::assert_stated(&[
        format!("a bulk counts {BULK_WEIGHT} times its size"),
        format!("less than {} KiB in {} ms", STRIDE >> 10, BEAT.as_millis()),
        format!("time for a large body | {unhurried} s |"),
        format!("have brought | {aside} MiB | The next keeps its turn, and has {hurried} s |"),
    ]);
}
