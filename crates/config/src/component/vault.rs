//! A secret store on a vault, as the reading of files uses it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pillion_core::{BrokerError, OptionError, Options, Vault, VaultDescriptor, Vaults};

pub(crate) fn vault_kind(vaults: Vaults, type_name: &str) -> Option<&'static VaultDescriptor> {
    vaults.iter().copied().find(|kind| kind.type_name.eq_ignore_ascii_case(type_name))
}

pub(super) struct Remote {
    pub vault: Arc<dyn Vault>,
    options: Options,
    /// Its component has `ignoreErrors`, so nothing waits for it.
    is_optional: bool,
    answers: Mutex<Answers>,
}

/// Those of one reading, which asks for a secret once and waits for a vault that is down once.
#[derive(Default)]
struct Answers {
    secrets: HashMap<String, Result<Option<String>, BrokerError>>,
    outage: Option<BrokerError>,
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        self.options == other.options
    }
}

impl Remote {
    /// With unchanged options the `earlier` client is kept, and so is its token.
    pub fn open(
        kind: &VaultDescriptor,
        options: Options,
        is_optional: bool,
        earlier: Option<&Self>,
    ) -> Result<Self, Vec<OptionError>> {
        let vault = match earlier.filter(|earlier| earlier.options == options) {
            Some(earlier) => earlier.vault.clone(),
            None => (kind.open)(&options)?,
        };
        Ok(Self { vault, options, is_optional, answers: Mutex::default() })
    }

    pub fn ask(&self, name: &str) -> Result<Option<String>, BrokerError> {
        let Answers { secrets, outage } = &mut *self.answers();
        let ask = || match outage.clone() {
            Some(error) => Err(error),
            None => {
                self.vault.get_blocking(name).inspect_err(|error| *outage = error.is_transient().then(|| error.clone()))
            }
        };
        secrets.entry(name.to_owned()).or_insert_with(ask).clone()
    }

    pub fn is_awaited(&self) -> bool {
        !self.is_optional && self.answers().outage.is_some()
    }

    pub fn forget_answers(&self) {
        *self.answers() = Answers::default();
    }

    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
