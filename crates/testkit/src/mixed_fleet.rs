//! Pillion and daprd on one broker, with one set of files. The tests are ignored unless asked for:
//!
//! ```sh
//! PILLION_PEER=/path/to/daprd cargo test --all-features -- --ignored mixed_fleet
//! ```

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{Sidecar, Signal, TestApp, TestBroker, eventually, subscription};

const WORKER: &str = "worker";
const LANES: usize = 4;
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Daprd,
    Pillion,
}

/// One topic of an empty broker. Its component must give each app id a group of its own.
pub struct Fleet {
    broker: TestBroker,
    topic: String,
    pillion: &'static str,
    next_number: Cell<u64>,
}

/// A sidecar whose app succeeds at everything after a moment.
struct Replica {
    sidecar: Sidecar,
    handled: Rc<RefCell<Handled>>,
}

#[derive(Default)]
struct Handled {
    probes: usize,
    numbers: Vec<u64>,
}

impl Fleet {
    pub async fn new(pillion: &'static str, broker: TestBroker) -> Self {
        Self { topic: broker.create_topic("jobs", 4).await, broker, pillion, next_number: Cell::new(0) }
    }

    /// Returns once the replica has been given a message, since a sidecar lists a subscription before it has joined.
    async fn start(&self, side: Side, app_id: &str) -> Replica {
        let builder = match side {
            Side::Daprd => Sidecar::peer(&self.broker.name(app_id)),
            Side::Pillion => Sidecar::builder(self.pillion, &self.broker.name(app_id)),
        };
        let app = TestApp::start([subscription(&self.topic)]).await;
        let sidecar = builder.broker(&self.broker).app(&app).start().await;
        let handled = Rc::<RefCell<Handled>>::default();
        tokio::task::spawn_local(handle(app, handled.clone()));
        eventually(&format!("{side:?} to be given a message"), async || {
            sidecar.publish(&self.topic, "probe").await;
            sleep(Duration::from_millis(50)).await;
            handled.borrow().probes > 0
        })
        .await;
        Replica { sidecar, handled }
    }

    /// Publishes `count` new numbers, several at once.
    async fn publish(&self, through: &Replica, count: u64) {
        let end = self.next_number.get() + count;
        let lane = async || {
            while self.next_number.get() < end {
                through.sidecar.publish(&self.topic, self.next_number.replace(self.next_number.get() + 1)).await;
            }
        };
        join_all((0..LANES).map(|_| lane())).await;
    }

    /// Waits until `replicas` have handled all that was published, and returns how many calls were repeats.
    async fn handled_by(&self, replicas: &[&Replica]) -> usize {
        let calls = || Vec::from_iter(replicas.iter().flat_map(|replica| replica.handled.borrow().numbers.clone()));
        let published = BTreeSet::from_iter(0..self.next_number.get());
        eventually("every message", async || BTreeSet::from_iter(calls()) == published).await;
        sleep(SETTLING).await;
        calls().len() - published.len()
    }
}

async fn handle(app: TestApp, handled: Rc<RefCell<Handled>>) {
    loop {
        let (call, handled) = (app.call().await, handled.clone());
        tokio::task::spawn_local(async move {
            sleep(Duration::from_millis(5)).await;
            // An answer that no sidecar hears does not count, so the message must come again.
            if call.is_abandoned() {
                return;
            }
            match call.data().as_u64() {
                Some(number) => handled.borrow_mut().numbers.push(number),
                None => handled.borrow_mut().probes += usize::from(call.data() == "probe"),
            }
            call.succeed();
        });
    }
}

pub async fn each_receives_what_both_publish(fleet: Fleet, first: Side, second: Side) {
    let apps = [fleet.start(first, "billing").await, fleet.start(second, "shipping").await];
    for app in &apps {
        fleet.publish(app, 100).await;
    }
    for app in &apps {
        assert_eq!(fleet.handled_by(&[app]).await, 0, "repeats");
    }
}

pub async fn they_share_one_group(fleet: Fleet, first: Side, second: Side) {
    let replicas = [&fleet.start(first, WORKER).await, &fleet.start(second, WORKER).await];
    for replica in replicas {
        fleet.publish(replica, 300).await;
    }
    assert_eq!(fleet.handled_by(&replicas).await, 0, "repeats");
    assert!(replicas.iter().all(|replica| !replica.handled.borrow().numbers.is_empty()), "one side got all");
}

/// Two replicas are replaced in turn, while a third sidecar publishes.
pub async fn a_rolling_swap_loses_nothing(fleet: Fleet, from: Side, to: Side) {
    let publisher = fleet.start(from, "publisher").await;
    let old = [fleet.start(from, WORKER).await, fleet.start(from, WORKER).await];
    let must_be_idle = matches!(from, Side::Daprd) && fleet.broker.backend().quirks().daprd_drops_when_stopped;
    let (swapped, paused) = (Cell::new(false), Cell::new(false));
    let swap = async {
        let mut new = Vec::new();
        for replica in &old {
            new.push(fleet.start(to, WORKER).await);
            sleep(SETTLING).await;
            if must_be_idle {
                paused.set(true);
                sleep(SETTLING).await;
                fleet.handled_by(&Vec::from_iter(old.iter().chain(&new))).await;
            }
            replica.sidecar.signal(Signal::TERM);
            replica.sidecar.exited().await;
            paused.set(false);
            sleep(SETTLING).await;
        }
        swapped.set(true);
        new
    };
    let load = async {
        while !swapped.get() {
            fleet.publish(&publisher, if paused.get() { 0 } else { 8 }).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let (new, ()) = tokio::join!(swap, load);
    fleet.publish(&new[0], 100).await;
    let repeats = fleet.handled_by(&Vec::from_iter(old.iter().chain(&new))).await;
    println!("{} messages, {repeats} repeated", fleet.next_number.get());
}

/// Declares every case, in both orders, as an ignored test. `$broker` makes a [`TestBroker`], and may await.
#[macro_export]
macro_rules! mixed_fleet_suite {
    ($broker:expr) => {
        mod mixed_fleet {
            use super::*;

            $crate::mixed_fleet_suite!(@daprd_first Daprd, Pillion, $broker);
            $crate::mixed_fleet_suite!(@pillion_first Pillion, Daprd, $broker);
        }
    };
    (@$order:ident $first:ident, $second:ident, $broker:expr) => {
        $crate::mixed_fleet_suite!(@$order $first, $second, $broker,
            each_receives_what_both_publish, they_share_one_group, a_rolling_swap_loses_nothing);
    };
    (@$order:ident $first:ident, $second:ident, $broker:expr, $($case:ident),+) => {
        mod $order {
            use super::*;
            $(
                #[tokio::test]
                #[ignore = "needs the path of a daprd in PILLION_PEER"]
                async fn $case() {
                    use $crate::mixed_fleet::{Fleet, Side, $case};
                    let fleet = Fleet::new(env!("CARGO_BIN_EXE_pillion"), $broker).await;
                    tokio::task::LocalSet::new().run_until($case(fleet, Side::$first, Side::$second)).await;
                }
            )+
        }
    };
}
