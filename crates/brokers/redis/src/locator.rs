//! Keeps track of which server has which keys.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::BrokerError;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::keys::Slot;
use crate::link::Link;
use crate::server::Address;
use crate::topology::{Kind, SlotMap, Topology};

/// The least time between surveys, however many commands fail.
const SURVEY_PAUSE: Duration = Duration::from_millis(100);

pub struct Locator {
    shared: Arc<Shared>,
    /// Started on first use. The lock is fair, so commands that wait for the first survey keep their order.
    surveyor: Mutex<Option<AbortOnDropHandle<()>>>,
}

struct Shared {
    topology: Topology,
    /// The last good map, or why there has been none.
    map: watch::Sender<Option<Result<SlotMap, BrokerError>>>,
    doubt: Notify,
}

impl Locator {
    pub fn new(topology: Topology) -> Self {
        let shared = Shared { topology, map: watch::Sender::new(None), doubt: Notify::new() };
        Self { shared: Arc::new(shared), surveyor: Mutex::default() }
    }

    pub fn topology(&self) -> &Topology {
        &self.shared.topology
    }

    pub async fn locate(&self, slot: Slot) -> Result<Address, BrokerError> {
        match self.topology() {
            Topology { kind: Kind::Single, seeds, .. } => Ok(seeds[0].clone()),
            _ => Box::pin(self.look_up(slot)).await.inspect_err(|_| self.doubt()),
        }
    }

    async fn look_up(&self, slot: Slot) -> Result<Address, BrokerError> {
        let mut surveyor = self.surveyor.lock().await;
        surveyor.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(self.shared.clone().keep_surveying())));
        let mut maps = self.shared.map.subscribe();
        let owner = match maps.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Ok(map))) => map.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, owner)| owner.clone()),
            Ok(Some(Err(error))) => return Err(error.clone()),
            _ => None,
        };
        owner.ok_or_else(|| BrokerError::unavailable(format!("no node of {} serves slot {slot}", self.topology())))
    }

    pub fn is_primary(&self, address: &Address) -> bool {
        matches!(&*self.shared.map.borrow(), Some(Ok(map)) if map.iter().any(|(_, owner)| owner == address))
    }

    /// Something suggests that the map is out of date.
    pub fn doubt(&self) {
        self.shared.doubt.notify_one();
    }

    pub fn moved(&self, slot: Slot, to: Address) {
        self.shared.map.send_modify(|map| {
            if let Some(Ok(map)) = map {
                map.retain(|(slots, _)| *slots != (slot..=slot));
                map.insert(0, (slot..=slot, to));
            }
        });
        self.doubt();
    }
}

/// The servers that can be asked, and a connection to the first.
struct Guides {
    addresses: VecDeque<Address>,
    link: Option<Link>,
}

impl Guides {
    fn next(&mut self) {
        if self.addresses.len() > 1 {
            self.addresses.rotate_left(1);
            self.link = None;
        }
    }

    async fn survey(&mut self, topology: &Topology) -> Result<SlotMap, BrokerError> {
        let mut untried = self.addresses.len();
        loop {
            let link = self.link.get_or_insert_with(|| topology.guide(self.addresses[0].clone()));
            untried -= 1;
            match topology.survey(link).await {
                Err(_) if untried > 0 => self.next(),
                outcome => return outcome,
            }
        }
    }

    /// Any primary of a cluster can be asked too.
    fn learn(&mut self, topology: &Topology, map: &SlotMap) {
        let known = || topology.seeds.iter().chain(map.iter().map(|(_, owner)| owner));
        self.addresses.retain(|address| known().any(|known| known == address));
        for address in known() {
            if !self.addresses.contains(address) {
                self.addresses.push_back(address.clone());
            }
        }
    }
}

impl Shared {
    async fn keep_surveying(self: Arc<Self>) {
        let topology = &self.topology;
        let mut guides = Guides { addresses: topology.seeds.clone().into(), link: None };
        loop {
            let outcome = guides.survey(topology).await;
            if let (Ok(map), true) = (&outcome, topology.is_cluster()) {
                guides.learn(topology, map);
            }
            self.map.send_modify(|known| match (&*known, outcome) {
                (Some(Ok(_)), Err(error)) => tracing::warn!("cannot learn of a failover of {topology}: {error}"),
                (_, outcome) => *known = Some(outcome),
            });
            sleep(SURVEY_PAUSE).await;
            // The one that we asked may be cut off from the others.
            if timeout(topology.survey_every(), self.doubt.notified()).await.is_ok() {
                guides.next();
            }
        }
    }
}
