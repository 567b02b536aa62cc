//! A per-process group outlasts each of its consumers, as after a reload or a stream's reconnect, and goes with the sidecar.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Plan;

/// Tells of each consumer that joins.
type Arrivals = watch::Sender<()>;

/// By component, topic and consumer id.
#[derive(Default)]
pub struct Tenancies(Mutex<HashMap<[String; 3], Weak<Arrivals>>>);

/// One consumer's share in such a group.
pub struct Tenancy {
    group: Arc<Arrivals>,
    successors: watch::Receiver<()>,
    stopping: CancellationToken,
}

impl Tenancy {
    pub fn begin(plan: &Plan) -> Self {
        let key = [&plan.subscription.pubsub, &plan.group.topic, &plan.group.consumer_id].map(String::clone);
        let mut all = plan.shared.tenancies.0.lock();
        let group = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&group));
        group.send_replace(());
        Self { successors: group.subscribe(), group, stopping: plan.shared.stopping.clone() }
    }

    /// Waits for a successor or for the sidecar to stop. True if it falls to this one to dissolve the group.
    pub async fn end(mut self) -> bool {
        self.stopping.run_until_cancelled(self.successors.changed()).await;
        Arc::into_inner(self.group).is_some()
    }
}
