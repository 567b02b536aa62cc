//! One replica's life in a consumer group: taking its share of the partitions, and giving them up in good order.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use pillion_azure_blob::BlobClaims;
use pillion_core::BrokerError;
use pillion_partitions::{CheckpointStore, HandOver, Holdings, Keeper};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::checkpoints::Checkpoints;
use crate::feeds::Feeds;
use crate::roster::Roster;
use crate::site::Site;

/// The time between rounds while partitions are on the move.
const SOON: Duration = Duration::from_millis(250);
/// How often the event hub is asked for new partitions.
const RECOUNT: Duration = Duration::from_secs(60);
const LEAVING: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Signals {
    /// Nothing more will start, so the partitions can go while calls run on.
    pub retire: CancellationToken,
    pub close: CancellationToken,
    pub ended: CancellationToken,
}

pub struct Member {
    pub site: Site,
    pub holdings: Arc<Holdings>,
    pub feeds: Feeds,
    pub signals: Signals,
    checkpoints: Checkpoints,
    roster: Roster,
    keeper: Keeper<Checkpoints>,
}

struct View {
    partitions: Vec<u32>,
    counted: Instant,
    /// In ascending order.
    reading: Vec<u32>,
}

impl Member {
    /// Returns once it has taken what is free of its share. A task then keeps it going until it is told to close.
    pub async fn join(site: Site, holdings: Holdings) -> Result<Arc<Self>, BrokerError> {
        let (holdings, checkpoints) = (Arc::new(holdings), Checkpoints::new(&site));
        let hand_over = HandOver::new(Arc::new(BlobClaims(site.own.clone())), "claims", site.settings.lease);
        let mut view = View { partitions: site.hub.partitions().await?, counted: Instant::now(), reading: Vec::new() };
        let member = Arc::new(Self {
            feeds: Feeds::new(site.clone(), holdings.clone(), checkpoints.clone()),
            keeper: Keeper::new(holdings.clone(), checkpoints.clone(), Some(hand_over)),
            roster: Roster::new(&site),
            signals: Signals::default(),
            site,
            holdings,
            checkpoints,
        });
        member.start_life().await?;
        let settled = match member.round(&mut view).await {
            Ok(settled) => settled,
            Err(error) => return member.roster.leave().await.and(Err(error)),
        };
        if view.reading.is_empty() {
            tracing::info!("{} has no partition for this replica yet, as others have them all", member.site);
        }
        tokio::spawn(member.clone().run(view, settled));
        Ok(member)
    }

    async fn run(self: Arc<Self>, mut view: View, settled: bool) {
        let _ended = self.signals.ended.drop_guard_ref();
        let life = async {
            // A round is not cut short, or a write of its could land after we have left.
            let leaving = CancellationToken::new();
            let told = async {
                tokio::select! {
                    () = self.signals.retire.cancelled() => {}
                    () = self.signals.close.cancelled() => {}
                }
                leaving.cancel();
            };
            tokio::join!(told, self.prove_life(&leaving), self.follow(&mut view, settled, &leaving));
            self.let_go(&mut view).await;
            if let Err(error) = self.roster.leave().await {
                tracing::warn!("{} keeps this replica's partitions until its lease ends: {error}", self.site);
            }
            self.signals.close.cancelled().await;
            self.keeper.close().await;
            // What ended after we left is in claims, which only a member reads. If there is none, the group would seem
            // to have work, and wake a replica for nothing.
            let _or_the_claims_tell = self.checkpoints.store(&self.holdings.unstored()).await;
        };
        let overdue = async {
            self.signals.close.cancelled().await;
            sleep(LEAVING).await;
        };
        tokio::select! {
            () = life => {}
            () = overdue => {}
            () = self.keeper.run() => {}
        }
        self.feeds.stop();
    }

    async fn start_life(&self) -> Result<(), BrokerError> {
        let ends = Instant::now() + self.site.settings.lease;
        self.roster.prove_life().await.map(|()| self.holdings.sure_until(ends))
    }

    async fn prove_life(&self, leaving: &CancellationToken) {
        while leaving.run_until_cancelled(sleep(self.site.period())).await.is_some() {
            let ends = Instant::now() + self.site.settings.lease;
            // A failure shows in the next round too, and only a round ends a doubt.
            let proof = timeout(2 * self.site.period(), self.roster.prove_life()).await;
            if matches!(proof, Ok(Ok(()))) && !self.holdings.is_in_doubt() {
                self.holdings.sure_until(ends);
            }
        }
    }

    async fn follow(&self, view: &mut View, mut settled: bool, leaving: &CancellationToken) {
        loop {
            let pause = timeout(if settled { self.site.period() } else { SOON }, self.feeds.evicted.notified());
            if leaving.run_until_cancelled(pause).await.is_none() {
                return;
            }
            settled = self.round(view).await.unwrap_or_else(|error| {
                tracing::error!("{} cannot look after its partitions, and keeps trying: {error}", self.site);
                true
            });
        }
    }

    /// Moves towards our share, and says whether we have it.
    async fn round(&self, view: &mut View) -> Result<bool, BrokerError> {
        // Our lease has lapsed, so others may have had our partitions, and we must read their checkpoints again.
        if self.holdings.is_in_doubt() {
            self.let_go(view).await;
            self.start_life().await?;
        }
        if view.counted.elapsed() > RECOUNT {
            view.counted = Instant::now();
            if let Ok(partitions) = self.site.hub.partitions().await {
                view.partitions = partitions;
            }
        }
        let evictions = self.feeds.evictions();
        let (standing, deeds) = self.roster.read(&view.partitions).await?;
        let moves = standing.moves(&self.roster.id);
        let wanted = [&moves.keep[..], &moves.take].concat();
        let mut ours = self.roster.own(&wanted, &deeds).await?;
        ours.sort_unstable();

        let changes = ours != view.reading || !evictions.is_empty();
        if changes {
            self.let_go(view).await;
        } else {
            self.holdings.skip_holes(|| self.feeds.positions());
        }
        self.roster.disown(&moves.give_up, &deeds).await?;
        if let Some(id) = evictions.iter().find(|id| ours.contains(id)) {
            tracing::warn!(
                "another reader took partition {id} of {} without owning it; if this repeats, see that every app in \
                 that group has the same storage container",
                self.site
            );
            sleep(self.site.period()).await;
            return Ok(false);
        }
        if changes && !ours.is_empty() {
            self.take_on(&ours).await?;
            view.reading.clone_from(&ours);
        }
        Ok(!moves.waits && ours.len() == wanted.len())
    }

    /// Stores what is finished and claims what is running, so that any next owner repeats neither.
    async fn let_go(&self, view: &mut View) {
        if !std::mem::take(&mut view.reading).is_empty() {
            self.keeper.revoke().await;
            self.feeds.stop();
        }
    }

    async fn take_on(&self, partitions: &[u32]) -> Result<(), BrokerError> {
        let mut stored = self.checkpoints.read().await?;
        let stored = Vec::from_iter(partitions.iter().map(|id| (*id, stored.remove(id).unwrap_or_default())));
        let start = |positions: &[(u32, u64)]| {
            self.feeds.start(positions);
            Ok::<_, Infallible>(())
        };
        let Ok(()) = self.keeper.assign(&stored, start).await;
        tracing::info!("{} reads the partitions {partitions:?} in this replica", self.site);
        Ok(())
    }
}
