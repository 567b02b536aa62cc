//! State store components in the one use that Pillion has for them: as a subscription's `claimStore`.

use std::sync::Arc;

use pillion_core::{LedgerDescriptor, Ledgers, Options};

use super::{Component, PubSub, Surroundings};
use crate::diagnostic::{listed, suggest};
use crate::documents::Document;
use crate::{Settings, Severity};

const EMBEDDED_TYPE: &str = "state.sqlite";

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimStore {
    pub name: String,
    pub driver: &'static LedgerDescriptor,
    pub options: Options,
    /// Why it is unusable. That is a mistake only once a subscription names it.
    pub(crate) problem: Option<String>,
}

/// Where a subscription's replicas keep their claims.
#[derive(Debug, PartialEq)]
pub enum Claims<'a> {
    /// It needs none, or only a rate limit, which then holds for each replica.
    Nowhere,
    InItsBroker,
    In(&'a Arc<ClaimStore>),
}

/// `None` if claims cannot be kept in a component of this type.
pub(crate) fn read_claim_store(document: &Document, around: &Surroundings, ledgers: Ledgers) -> Option<ClaimStore> {
    let of_type = |name: &str| ledgers.iter().copied().find(|ledger| ledger.type_name.eq_ignore_ascii_case(name));
    let (name, driver) = (document.name.clone(), of_type(document.type_name())?);
    // `--embedded` means that there is no server to talk to.
    if let Some(broker) = &around.sources.embed_all {
        let path = around.sources.broker_path(broker).with_extension("claims.db");
        let options = [("connectionString", path.to_string_lossy())].into_iter().collect();
        return Some(ClaimStore { name, driver: of_type(EMBEDDED_TYPE)?, options, problem: None });
    }
    let report = document.report();
    let component = Component::read(document, &report);
    let written = component.options(around, |_| true);
    let options = component.fill_templates(&written, around.identity).into_iter().collect();
    let errors = (driver.open)(&options).err().filter(|_| !component.is_partial(around));
    component.refuse_options(&written, errors.unwrap_or_default(), Severity::Error);
    let problem =
        report.finish().into_iter().find(|found| found.severity >= Severity::Error).map(|found| found.to_line());
    Some(ClaimStore { name, driver, options, problem })
}

impl PubSub {
    /// For a subscription's own `settings`. The error is a cause and a remedy; such a subscription must not run.
    pub fn claims(&self, settings: &Settings) -> Result<Claims<'_>, (String, String)> {
        let Settings { claim_store, idempotency_key, call_interval, .. } = settings.or(&self.defaults);
        let names = self.claim_stores.iter().map(|store| store.name.as_str());
        let kinds = "a state.redis, state.sqlite or state.azure.blobstorage component";
        match claim_store {
            _ if idempotency_key.is_none() && call_interval.is_none() => Ok(Claims::Nowhere),
            Some(name) => {
                match self.claim_stores.iter().find(|store| store.name == name).map(|store| (store, &store.problem)) {
                    Some((store, None)) => Ok(Claims::In(store)),
                    Some((_, Some(problem))) => Err((format!("its claimStore {name:?} is unusable"), problem.clone())),
                    None => Err((
                        format!("its claimStore {name:?} is not a state store that this app loads and Pillion can use"),
                        suggest(&name, names, &format!("name {kinds}")),
                    )),
                }
            }
            None if self.keeps_claims => Ok(Claims::InItsBroker),
            None if idempotency_key.is_none() => Ok(Claims::Nowhere),
            None => Err((
                format!("it has an idempotencyKey, and {} cannot keep claims", self.type_name),
                format!("set claimStore to {kinds} (known: {})", listed(names)),
            )),
        }
    }
}
