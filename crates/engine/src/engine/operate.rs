//! What an operator sees of the engine, and may do to it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use pillion_activity::{Activity, AtBroker, Pauses, RunningCall, Scope, Subscribed};
use pillion_config::Subscription;
use pillion_core::{Backlog, Queue};
use tokio::time::timeout;

use super::{Engine, SETTLING};
use crate::Problems;
use crate::board::Desk;
use crate::subscription::Plan;

impl Engine {
    pub fn problems(&self) -> &Arc<Problems> {
        &self.shared.problems
    }

    /// It lists the subscriptions that cannot run too, and those that have ended but for their calls.
    pub async fn activity(&self, asks_brokers: bool) -> Activity {
        let plans = if asks_brokers { self.plans() } else { Vec::new() };
        let counted = join_all(plans.iter().map(async |plan| {
            let (live, dead) = backlogs(plan).await;
            let (Backlog { waiting, running, .. }, parked) = (live?, dead?);
            Some((plan.labels(), AtBroker { waiting, running, parked }))
        }));
        let counted: HashMap<_, _> = counted.await.into_iter().flatten().collect();
        let describe = |subscription: &Subscription, desk: Option<&Desk>| {
            let (running, calls) = desk.map(Desk::calls).unwrap_or_default();
            Subscribed {
                stated: subscription.into(),
                paused: self.shared.board.holds.borrow().pauses.cover(
                    &self.shared.app_id,
                    &subscription.pubsub,
                    &subscription.topic,
                ),
                running,
                calls,
                retrying: desk.map_or(0, |desk| desk.retrying.load(Ordering::Relaxed)),
                totals: desk.map(Desk::totals).unwrap_or_default(),
                at_broker: counted.get(&[&*subscription.pubsub, &*subscription.topic]).copied(),
            }
        };
        let desks = self.shared.board.desks();
        let mut subscriptions: Vec<_> =
            desks.iter().map(|desk| describe(&desk.subscription.lock().clone(), Some(desk))).collect();
        let running: HashSet<_> =
            subscriptions.iter().map(|it| (it.stated.pubsub.clone(), it.stated.topic.clone())).collect();
        let idle = self.listing().subscriptions.into_iter();
        let idle = idle.filter(|it| !running.contains(&(it.pubsub.clone(), it.topic.clone())));
        subscriptions.extend(idle.map(|subscription| describe(&subscription, None)));
        Activity {
            app_id: self.shared.app_id.clone(),
            subscribed: false,
            draining: self.shared.stopping.is_cancelled(),
            problems: self.shared.problems.list(),
            subscriptions,
            published: self.shared.board.published(),
        }
    }

    /// A paused subscription starts no call, and hands back what it has not started. False if too many scopes are set.
    #[must_use]
    pub fn set_paused(&self, scope: Scope, paused: bool) -> bool {
        self.shared.board.holds.send_if_modified(|holds| holds.pauses.set(scope, paused))
    }

    pub fn set_pauses(&self, pauses: Pauses) {
        self.shared.board.holds.send_modify(|holds| holds.pauses = pauses);
    }

    /// While held, the subscriptions exist and take nothing, whatever an operator pauses or resumes.
    pub fn set_held(&self, held: bool) {
        self.shared.board.holds.send_modify(|holds| holds.all = held);
    }

    /// Stops waiting for the calls with this id or event id. Their messages are parked.
    pub fn cancel(&self, id: &str) -> Vec<RunningCall> {
        self.shared.board.desks().iter().flat_map(|desk| desk.cancel(id)).collect()
    }

    /// Sets the metrics that are worked out only when they are asked for.
    pub async fn measure(&self) {
        let mut overdue = HashMap::<_, i64>::new();
        for desk in self.shared.board.desks() {
            let subscription = desk.subscription.lock().clone();
            *overdue.entry([subscription.pubsub.clone(), subscription.topic.clone()]).or_default() +=
                desk.overdue() as i64;
        }
        // A subscription that has ended has no desk, and its last count must not stand.
        self.shared.metrics.overdue_now.for_each(|gauge| gauge.set(0));
        for ([pubsub, topic], calls) in &overdue {
            self.shared.metrics.overdue_now.with([pubsub, topic], |gauge| gauge.set(*calls));
        }
        join_all(self.plans().iter().map(async |plan| {
            let ([pubsub, topic], (live, dead)) = (plan.labels(), backlogs(plan).await);
            let counts = [
                ("waiting", live.map(|live| live.waiting)),
                ("running", live.and_then(|live| live.running)),
                ("dead", dead),
            ];
            // A count that cannot be had must not read as zero, nor as the last one.
            let or_unknown = |count: Option<u64>| count.map_or(-1, |count| count as i64);
            for (state, count) in counts {
                self.shared.metrics.backlog.with([pubsub, topic, state], |gauge| gauge.set(or_unknown(count)));
            }
            let age = match live {
                Some(Backlog { waiting: 0, running: None | Some(0), .. }) => Some(0),
                Some(_) => oldest_seconds(plan).await,
                None => None,
            };
            self.shared.metrics.oldest.with([pubsub, topic], |gauge| gauge.set(or_unknown(age)));
        }))
        .await;
    }
}

/// The live backlog, and the number of parked letters.
async fn backlogs(plan: &Plan) -> (Option<Backlog>, Option<u64>) {
    let count = async |queue| timeout(SETTLING, plan.component.broker().backlog(&plan.group, queue)).await.ok()?.ok();
    let (live, dead) = tokio::join!(count(Queue::Live), count(Queue::Dead));
    (live, dead.map(|dead| dead.waiting + dead.running.unwrap_or(0)))
}

async fn oldest_seconds(plan: &Plan) -> Option<u64> {
    timeout(SETTLING, plan.component.broker().oldest_seconds(&plan.group)).await.ok()?
}
