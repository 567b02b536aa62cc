//! What changes outside a subscription's loop.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Plan;
use crate::board::Holds;

pub struct Inputs {
    pub plans: Option<watch::Receiver<Arc<Plan>>>,
    pub presence: watch::Receiver<bool>,
    pub holds: watch::Receiver<Holds>,
    pub stopping: CancellationToken,
}

pub enum News {
    Plan(Arc<Plan>),
    Presence(bool),
    /// An operator has paused or resumed something.
    Holds,
    Closing,
}

impl Inputs {
    /// `None` once the sidecar is stopping, after which nothing else matters.
    pub async fn next(mut self) -> Option<(News, Self)> {
        let news = match &mut self.plans {
            Some(plans) => tokio::select! {
                () = self.stopping.cancelled() => return None,
                Ok(()) = self.presence.changed() => News::Presence(*self.presence.borrow()),
                Ok(()) = self.holds.changed() => News::Holds,
                changed = plans.changed() => changed.map_or(News::Closing, |()| News::Plan(plans.borrow().clone())),
            },
            None => return self.stopping.cancelled().map(|()| None).await,
        };
        self.plans.take_if(|_| matches!(news, News::Closing));
        Some((news, self))
    }
}
