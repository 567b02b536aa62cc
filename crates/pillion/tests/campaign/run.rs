//! One campaign: a steady load of jobs, faults in a seeded order, and the verdict.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::{Fault, Fleet};
use crate::history::{History, now};
use crate::{Arena, Contender};

const PUBLISHERS: u64 = 3;
const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const BETWEEN_FAULTS: Duration = Duration::from_secs(3);
/// A job counts as lost once no call has come for this long. daprd takes over Redis entries after 75 s.
const GIVE_UP_AFTER: Duration = Duration::from_secs(90);
/// Ends a campaign whose calls never stop coming.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Nine in ten are quick, one in a hundred takes 3 to 8 s, and one in twenty fails its first call.
fn job(id: u64, rng: &mut Rng) -> Value {
    let milliseconds = match rng.u32(..100) {
        0 => rng.u32(3000..8000),
        1..10 => rng.u32(200..1000),
        _ => rng.u32(5..50),
    };
    json!({ "id": id, "seconds": f64::from(milliseconds) / 1000.0, "failsOnce": rng.u32(..20) == 0 })
}

pub async fn campaign(mut arena: Arena, contender: Contender, rounds: usize) {
    let seed = std::env::var("PILLION_SEED").map_or(1, |seed| seed.parse().expect("PILLION_SEED to be a number"));
    if contender == Contender::ExpertDaprd {
        arena.broker = arena.expert.iter().fold(arena.broker, |broker, (name, value)| broker.with_option(name, value));
    }
    let keyed = contender == Contender::PillionWithKey;
    let mut fleet = Fleet::start(arena, contender).await;
    let (publisher, topic) = (fleet.sidecar("publisher").start().await, fleet.topic.clone());
    let (published, ended) = (RefCell::new(BTreeMap::new()), Cell::new(false));

    let publish = async |lane: u64| {
        let rng = &mut Rng::with_seed(seed * 100 + lane);
        for id in (lane..).step_by(PUBLISHERS as usize).take_while(|_| !ended.get()) {
            let (job, start) = (job(id, rng), now());
            // With a key, one job in ten is published twice.
            for _ in 0..1 + u32::from(rng.u32(..10) == 0 && keyed) {
                if publisher.try_publish(&topic, job.clone()).await.is_ok() {
                    published.borrow_mut().insert(id, start..now());
                }
            }
            sleep(PUBLISH_EVERY).await;
        }
    };
    let strike = async {
        use Fault::*;
        let mut faults = vec![Deploy, ScaleToZero, KillSidecar, KillApp, FreezeSidecar, FreezeApp];
        faults.extend([RestartBroker, CutConnections].iter().filter(|_| fleet.arena.broker.backend().has_server()));
        let (mut faults, rng) = (faults.repeat(rounds), &mut Rng::with_seed(seed));
        rng.shuffle(&mut faults);
        for fault in faults {
            sleep(BETWEEN_FAULTS).await;
            fleet.suffer(fault).await;
        }
        ended.set(true);
    };
    tokio::join!(join_all((0..PUBLISHERS).map(publish)), strike);

    let mut history = History { published: published.take(), calls: Vec::new(), blows: fleet.blows.clone(), keyed };
    let (load_ended, mut last_call) = (Instant::now(), Instant::now());
    let verdict = loop {
        sleep(Duration::from_secs(1)).await;
        if std::mem::replace(&mut history.calls, fleet.calls()).len() < history.calls.len() {
            last_call = Instant::now();
        }
        // A repeat may come as late as a lease lapses.
        let verdict = history.check();
        let quiet = if verdict.lost.is_empty() { fleet.arena.recovery() } else { GIVE_UP_AFTER };
        if last_call.elapsed() > quiet || load_ended.elapsed() > LONGEST_WAIT {
            break verdict;
        }
    };

    let (kind, jobs, declared) =
        (fleet.arena.broker.component_type(), history.published.len(), fleet.arena.recovery().as_secs_f64());
    let recovery = verdict.recovery.map_or("none running".into(), |seconds| format!("{seconds:.1} s"));
    println!(
        "| `{kind}` | {contender:?} | {jobs} | {} | {} | {} | {recovery} | {declared} s |",
        verdict.lost.len(),
        verdict.repeated,
        verdict.wasted.len()
    );
    if matches!(contender, Contender::Pillion | Contender::PillionWithKey) {
        assert!(
            jobs > 100 * rounds && verdict.lost.is_empty() && verdict.wasted.is_empty(),
            "seed {seed}: {verdict:?} after {:?}",
            history.blows
        );
        // The short form shares its machine with other tests, so it judges no times.
        assert!(
            rounds == 1 || verdict.recovery.is_none_or(|seconds| seconds <= declared),
            "seed {seed}: recovery took {recovery}"
        );
    }
}
