//! A per-process group outlasts each of its consumers, as after a reload or a stream's reconnect, and goes with the sidecar.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Plan;
use crate::engine::Shared;

/// How long a group that has lost its last consumer waits for another.
const LINGER: Duration = Duration::from_mins(5);

/// A component, a topic and a consumer id.
type Key = [String; 3];
/// Tells of each consumer that joins.
type Arrivals = watch::Sender<()>;

#[derive(Default)]
pub struct Tenancies(Mutex<HashMap<Key, Weak<Arrivals>>>);

/// One consumer's share in such a group.
pub struct Tenancy {
    shared: Arc<Shared>,
    key: Key,
    group: Arc<Arrivals>,
    successors: watch::Receiver<()>,
}

impl Tenancy {
    pub fn begin(plan: &Plan) -> Self {
        let key = [&plan.subscription.pubsub, &plan.group.topic, &plan.group.consumer_id].map(String::clone);
        let mut all = plan.shared.tenancies.0.lock();
        let group = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key.clone(), Arc::downgrade(&group));
        group.send_replace(());
        Self { shared: plan.shared.clone(), key, successors: group.subscribe(), group }
    }

    /// Waits for a successor, or for the sidecar to stop. True if it falls to this one to dissolve the group.
    pub async fn end(mut self) -> bool {
        self.shared.stopping.run_until_cancelled(timeout(LINGER, self.successors.changed())).await;
        let mut all = self.shared.tenancies.0.lock();
        Arc::into_inner(self.group).and_then(|_| all.remove(&self.key)).is_some()
    }
}
