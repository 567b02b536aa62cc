//! Replicas on a simulated log and clock, whose partitions move at random while calls run and fail.
//! A seed always gives the same run. `PILLION_SEEDS` says how many to try.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::{FutureExt, join_all};
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use pillion_core::{Acquired, BrokerError, Claim, ClaimStore, Lanes, Loan, Message, Receipt};
use pillion_partitions::{Checkpoint, CheckpointStore, HandOver, Holdings, Keeper, Place, Record, Source};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

const PARTITIONS: u32 = 3;
const END: u64 = 150;
const LEASE: Duration = Duration::from_secs(10);

/// Every seventh offset holds no record.
fn offsets() -> impl Iterator<Item = u64> {
    (0..END).filter(|offset| offset % 7 != 5)
}

fn key(offset: u64) -> u64 {
    offset * offset % 5
}

async fn latency() {
    sleep(Duration::from_millis(fastrand::u64(..30))).await;
}

#[derive(Default)]
struct Broker {
    /// Each partition's position and note.
    checkpoints: Mutex<BTreeMap<u32, (u64, String)>>,
    claims: Mutex<BTreeMap<(String, String), (bool, Instant)>>,
    handled: Mutex<Vec<Place>>,
}

struct Store(Arc<Broker>);

#[async_trait]
impl CheckpointStore for Store {
    async fn store(&self, checkpoints: &[(u32, Checkpoint)]) -> Result<(), BrokerError> {
        latency().await;
        if fastrand::u8(..5) == 0 {
            return Err(BrokerError::unavailable("not now"));
        }
        for (id, checkpoint) in checkpoints {
            let handled = self.0.handled.lock();
            let is_handled = |offset| handled.iter().any(|place| (place.partition, place.offset) == (*id, offset));
            assert!(offsets().filter(|&offset| checkpoint.is_finished(offset)).all(is_handled), "passed a message");
            self.0.checkpoints.lock().insert(*id, (checkpoint.position(), checkpoint.note()));
        }
        Ok(())
    }
}

#[async_trait]
impl ClaimStore for Broker {
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError> {
        if self.list(key).await?.iter().any(|claim| claim.key == key && claim.owner != owner) {
            return Ok(Acquired::Taken);
        }
        self.claims.lock().insert((key.into(), owner.into()), (false, Instant::now() + lease));
        Ok(Acquired::Ours)
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        latency().await;
        self.claims.lock().insert((key.into(), owner.into()), (true, Instant::now() + remember));
        Ok(())
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        latency().await;
        self.claims.lock().remove(&(key.into(), owner.into()));
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Claim>, BrokerError> {
        latency().await;
        let claims = self.claims.lock();
        let live = claims.iter().filter(|((key, _), (_, end))| key.starts_with(prefix) && Instant::now() < *end);
        Ok(live
            .map(|((key, owner), &(finished, _))| Claim { key: key.clone(), owner: owner.clone(), finished })
            .collect())
    }
}

struct Replica {
    holdings: Arc<Holdings>,
    keeper: Keeper<Store>,
    reading: RefCell<HashMap<u32, u64>>,
    /// As in the engine, a message that is lent again while it is in hand stays one job.
    in_hand: RefCell<HashSet<Receipt>>,
}

impl Source for Replica {
    fn next(&self, partition: u32) -> Option<Record> {
        let mut reading = self.reading.borrow_mut();
        let offset = offsets().find(|&offset| offset >= reading[&partition])?;
        reading.insert(partition, offset + 1);
        Some(Record { offset, timestamp: 7, key: Some(key(offset)), message: Message::default() })
    }
}

/// Checks each call against all others.
struct App<'a> {
    broker: &'a Broker,
    lanes: Lanes,
    running: RefCell<Vec<Place>>,
}

impl App<'_> {
    /// Returns how many of them succeed. The rest fail.
    async fn call(&self, places: &[Place]) -> usize {
        let has = |places: &[Place], other: Place| places.contains(&other);
        for (index, &place) in places.iter().enumerate() {
            let handled = self.broker.handled.lock();
            assert!(!has(&handled, place) && !has(&self.running.borrow(), place), "{place} was repeated");
            let in_lane =
                |offset: &u64| *offset < place.offset && (!self.lanes.by_key || key(*offset) == key(place.offset));
            let mut earlier = offsets().filter(in_lane).map(|offset| Place { offset, ..place });
            assert!(earlier.all(|it| has(&handled, it) || has(&places[..index], it)), "{place} is out of order");
        }
        self.running.borrow_mut().extend(places);
        sleep(Duration::from_millis(fastrand::choice([1, 1, 20, 300, 1500, 25_000]).unwrap())).await;
        self.running.borrow_mut().retain(|place| !has(places, *place));
        let succeeded = if fastrand::u8(..5) == 0 { fastrand::usize(..places.len()) } else { places.len() };
        self.broker.handled.lock().extend(&places[..succeeded]);
        succeeded
    }
}

impl Replica {
    fn new(broker: &Arc<Broker>, lanes: Lanes) -> Self {
        let (holdings, hand_over) = (Arc::new(Holdings::new(lanes)), HandOver::new(broker.clone(), "jobs", LEASE));
        let keeper = Keeper::new(holdings.clone(), Store(broker.clone()), Some(hand_over));
        Self { holdings, keeper, reading: RefCell::default(), in_hand: RefCell::default() }
    }

    async fn start_next(&self) -> Loan {
        let loan = self.holdings.fetch(1, self, &CancellationToken::new()).await[0].loan;
        assert!(self.holdings.call_starts(loan.receipt, loan.receipt));
        loan
    }

    /// Does what the engine does with one fetch.
    async fn work_on(&self, mut loans: Vec<Loan>, app: &App<'_>) {
        while !loans.is_empty() {
            latency().await;
            let call = Cell::new(None);
            loans.retain(|loan| {
                let first = call.get().unwrap_or(loan.receipt);
                let starts = self.holdings.call_starts(loan.receipt, first);
                if starts {
                    call.set(Some(first));
                } else {
                    self.let_go([loan.receipt]);
                }
                starts
            });
            if loans.is_empty() {
                return;
            }
            let succeeded = app.call(&Vec::from_iter(loans.iter().map(|loan| loan.receipt.into()))).await;
            let done = Vec::from_iter(loans.drain(..succeeded).map(|loan| loan.receipt));
            done.iter().for_each(|&receipt| self.holdings.call_succeeded(receipt));
            loans.iter().for_each(|&loan| self.holdings.call_failed(loan));
            self.holdings.finish(&done, 6 * LEASE).await.unwrap();
            self.let_go(done);
            if fastrand::bool() {
                self.let_go(loans.iter().map(|loan| loan.receipt));
                return self.holdings.hand_back(&loans);
            }
            sleep(Duration::from_millis(fastrand::u64(..3000))).await;
        }
    }

    fn let_go(&self, receipts: impl IntoIterator<Item = Receipt>) {
        for receipt in receipts {
            self.in_hand.borrow_mut().remove(&receipt);
        }
    }

    async fn work(&self, app: &App<'_>) {
        let (mut calls, never) = (FuturesUnordered::new(), CancellationToken::new());
        loop {
            tokio::select! {
                biased;
                Some(()) = calls.next() => {}
                lent = self.holdings.fetch(app.lanes.per_call, self, &never), if calls.len() < 4 => {
                    let new = lent.iter().map(|it| it.loan).filter(|it| self.in_hand.borrow_mut().insert(it.receipt));
                    calls.push(self.work_on(new.collect(), app));
                }
            }
        }
    }
}

/// `owners` has the index of each partition's next replica.
async fn rebalance(broker: &Broker, replicas: &[Replica], owners: &[usize]) {
    join_all(replicas.iter().map(|replica| replica.keeper.revoke())).await;
    let assign = async |(index, replica): (usize, &Replica)| {
        latency().await;
        let read = |id| broker.checkpoints.lock().get(&id).map(|(position, note)| Checkpoint::read(*position, note));
        let ours = (0..).zip(owners).filter_map(|(id, &owner)| (owner == index).then_some(id));
        let stored = Vec::from_iter(ours.map(|id| (id, read(id).unwrap_or_default())));
        let start = |from: &[(u32, u64)]| {
            *replica.reading.borrow_mut() = from.iter().copied().collect();
            Ok::<_, ()>(())
        };
        replica.keeper.assign(&stored, start).await.unwrap();
    };
    join_all(replicas.iter().enumerate().map(assign)).await;
}

#[tokio::test(start_paused = true)]
async fn every_message_is_handled_once_and_in_order_however_partitions_move() {
    let seeds = std::env::var("PILLION_SEEDS").map_or(24, |seeds| seeds.parse().expect("PILLION_SEEDS to be a number"));
    for seed in 0..seeds {
        println!("seed {seed}");
        fastrand::seed(seed);
        let lanes = Lanes { by_key: seed % 2 == 1, per_call: if seed % 4 < 2 { 1 } else { 3 } };
        let longest_stay = if seed % 8 < 4 { 6000 } else { 1000 };
        let broker = Arc::new(Broker::default());
        let replicas = [(); 3].map(|()| Replica::new(&broker, lanes));
        let app = App { broker: &broker, lanes, running: RefCell::default() };
        let tasks = replicas.iter().flat_map(|it| [it.keeper.run().boxed_local(), it.work(&app).boxed_local()]);
        let is_done = || broker.checkpoints.lock().values().filter(|(at, _)| *at == END).count() == PARTITIONS as usize;
        let moving = async {
            // It ends without rebalances, which would hide a partition that is stuck.
            for _ in 0..40 {
                let owners = Vec::from_iter((0..PARTITIONS).map(|_| fastrand::usize(..replicas.len())));
                rebalance(&broker, &replicas, &owners).await;
                // Short stays bring a partition back while its messages still rest.
                sleep(Duration::from_millis(fastrand::u64(..longest_stay))).await;
            }
            while !is_done() {
                sleep(LEASE).await;
            }
            sleep(LEASE).await;
        };
        tokio::select! {
            biased;
            ended = timeout(Duration::from_secs(7200), moving) => ended.expect("the group is stuck"),
            _ = join_all(tasks) => unreachable!(),
        }
        assert_eq!(broker.handled.lock().len(), offsets().count() * PARTITIONS as usize);
        assert!(replicas.iter().all(|replica| replica.holdings.take_lost().is_empty()));
        assert_eq!(broker.list("").await.unwrap(), [], "claims are left over");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_replica_that_took_its_message_meanwhile() {
    let broker = Arc::new(Broker::default());
    let replicas = [(); 2].map(|()| Replica::new(&broker, Lanes { by_key: false, per_call: 1 }));
    let [first, second] = &replicas;
    let story = async {
        rebalance(&broker, &replicas, &[0]).await;
        let resting = first.start_next().await;
        rebalance(&broker, &replicas, &[1]).await;
        first.holdings.call_failed(resting);
        let running = second.start_next().await;
        assert_eq!(running.receipt, resting.receipt);
        rebalance(&broker, &replicas, &[0]).await;

        let mut next = pin!(first.start_next());
        assert!(timeout(LEASE, &mut next).await.is_err());
        assert!(!first.holdings.call_starts(resting.receipt, resting.receipt), "it runs in both replicas");
        assert!(timeout(3 * LEASE, &mut next).await.is_err(), "it was lent while it ran elsewhere");
        second.holdings.call_failed(running);
        assert_eq!(next.await.receipt, resting.receipt);
    };
    tokio::select! {
        ended = timeout(100 * LEASE, story) => ended.expect("the message is stuck"),
        _ = join_all(replicas.iter().map(|replica| replica.keeper.run())) => unreachable!(),
    }
}
