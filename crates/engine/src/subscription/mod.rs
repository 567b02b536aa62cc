//! One subscription in one replica. A message passes through these in order:
//!
//! - `pump` fetches it when `pace` and `ration` allow, and starts it when a slot is free;
//! - `attempt` decodes, expires, routes and calls, under a claim if `once` applies;
//! - `verdict` decides what follows;
//! - `burial` stores it if it is a dead letter;
//! - `leases` keeps it ours throughout, and settles it at the end.

mod attempt;
mod burial;
mod leases;
mod news;
mod once;
mod pace;
mod plan;
mod pump;
mod ration;
mod recent;
mod tenancy;
mod verdict;
mod widening;

use std::sync::Arc;

use pillion_config::Subscription;
use pillion_core::{Consumer, Loan, Message, Queue};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use self::leases::Leases;
pub use self::plan::Plan;
use self::pump::Pump;
pub use self::tenancy::Tenancies;
use self::tenancy::Tenancy;
use crate::Trouble;
use crate::backoff::Backoff;
use crate::component::Component;
use crate::tally::Share;

/// A message in hand.
struct Job {
    loan: Loan,
    message: Message,
    id: Uuid,
    /// When it became ready to start.
    since: Instant,
    _share: Option<Share>,
}

/// The handle on a subscription's task. Dropped, the task takes no more and ends after its calls.
pub struct Running {
    plan: watch::Sender<Arc<Plan>>,
    live: watch::Receiver<bool>,
}

impl Running {
    pub fn start(plan: Plan, tasks: &TaskTracker) -> Self {
        let (plan, plans) = watch::channel(Arc::new(plan));
        let (announce, live) = watch::channel(false);
        tasks.spawn(run(plans, announce));
        Self { plan, live }
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.plan.borrow().clone()
    }

    /// Turns true when the subscription has joined its group.
    pub fn live(&self) -> watch::Receiver<bool> {
        self.live.clone()
    }

    pub fn follows(&self, subscription: &Subscription, component: &Arc<Component>) -> bool {
        let plan = self.plan.borrow();
        *plan.subscription == *subscription && Arc::ptr_eq(&plan.component, component)
    }

    /// Stays in the group if it can; otherwise a new task starts while the old one ends its calls.
    pub fn change(self, plan: Plan, tasks: &TaskTracker) -> Self {
        let old = self.plan();
        if old.group != plan.group || !Arc::ptr_eq(&old.component.link, &plan.component.link) {
            return Self::start(plan, tasks);
        }
        self.plan.send_replace(Arc::new(plan));
        self
    }
}

async fn run(mut plans: watch::Receiver<Arc<Plan>>, live: watch::Sender<bool>) {
    let Some(consumer) = join(&mut plans).await else { return };
    live.send_replace(true);
    let plan = plans.borrow().clone();
    plan.shared.problems.clear(Trouble::Consuming, &plan.labels());
    let (leases, tenancy) = (Leases::new(consumer.clone()), plan.group.per_process.then(|| Tenancy::begin(&plan)));
    tokio::select! {
        biased;
        () = Pump::new(&*consumer, &leases, plans).run() => {}
        () = leases.keep(&plan) => {}
    }
    consumer.close().await;
    drop((plan, live));
    if let Some(tenancy) = tenancy
        && tenancy.end().await
    {
        consumer.dissolve().await;
    }
}

/// Tries until the broker lets us in, or the subscription is no longer wanted.
async fn join(plans: &mut watch::Receiver<Arc<Plan>>) -> Option<Arc<dyn Consumer>> {
    let plan = plans.borrow().clone();
    let joined = async {
        for failures in 1.. {
            match plan.component.broker().consume(&plan.group, Queue::Live).await {
                Ok(consumer) => return Some(consumer),
                Err(error) => {
                    let cause = format!("{plan} cannot start, and keeps trying: {error}");
                    plan.shared.problems.raise(Trouble::Consuming, &plan.labels(), cause);
                }
            }
            sleep(Backoff::RECONNECT.after(failures)).await;
        }
        None
    };
    tokio::select! {
        consumer = joined => consumer,
        _ = plans.wait_for(|_| false) => None,
    }
}
