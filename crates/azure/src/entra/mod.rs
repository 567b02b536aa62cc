//! Entra ID: Dapr's options, its chain of ways to sign in, and a cache of tokens.

mod certificate;
mod method;
mod options;
mod settings;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use method::{Method, Miss};
pub use options::{ENTRA_OPTIONS, with_entra_options};
use parking_lot::Mutex;
use pillion_core::{BrokerError, OptionReader};
pub use settings::Cloud;

use crate::{Http, Reopening};

/// It is a secret, so it has no `Debug`.
#[derive(Clone)]
pub struct Token {
    pub value: String,
    pub expires_at: SystemTime,
}

impl Token {
    pub fn time_left(&self) -> Duration {
        self.expires_at.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

/// An identity in Entra ID. Clones share their tokens.
#[derive(Clone)]
pub struct Credential(Arc<Chain>);

struct Chain {
    methods: Vec<Method>,
    /// Once a method has given a token it is the only one tried, so that the identity never changes.
    chosen: OnceLock<usize>,
    cloud: Cloud,
    http: Http,
    scopes: Mutex<HashMap<String, Arc<Cache>>>,
}

#[derive(Default)]
struct Cache {
    /// With the time at which to replace it.
    fresh: Reopening<(Token, SystemTime), BrokerError>,
    last: Mutex<Option<Token>>,
}

impl Credential {
    /// Mistakes are left with the reader. No file is read and nothing is asked until a token is needed.
    pub fn read(reader: &mut OptionReader) -> Self {
        Self::read_in(reader, &|name| std::env::var(name).ok())
    }

    /// As [`Self::read`], with these environment variables.
    pub fn read_in(reader: &mut OptionReader, environment: &dyn Fn(&str) -> Option<String>) -> Self {
        let (cloud, methods) = settings::read(reader, &|name| environment(name).filter(|value| !value.is_empty()));
        Self(Arc::new(Chain {
            methods,
            chosen: OnceLock::new(),
            cloud,
            http: Http::default(),
            scopes: Mutex::default(),
        }))
    }

    pub fn cloud(&self) -> Cloud {
        self.0.cloud
    }

    /// A token for a scope such as `https://vault.azure.net/.default`. One is kept for half of its life, and for the
    /// rest while no other can be had.
    pub async fn token(&self, scope: &str) -> Result<Token, BrokerError> {
        let cache = self.0.scopes.lock().entry(scope.to_owned()).or_default().clone();
        let replace = || async {
            let token = match self.sign_in(scope).await {
                Ok(token) => cache.last.lock().insert(token).clone(),
                Err(error) => {
                    let last = cache.last.lock().clone().filter(|last| last.time_left() > Duration::from_secs(1));
                    last.inspect(|_| tracing::warn!("the Entra ID token in use cannot be replaced yet: {error}"))
                        .ok_or(error)?
                }
            };
            let replace_at = SystemTime::now() + token.time_left() / 2;
            Ok((token, replace_at))
        };
        Ok(cache.fresh.get(|(_, replace_at)| SystemTime::now() < *replace_at, replace).await?.0)
    }

    async fn sign_in(&self, scope: &str) -> Result<Token, BrokerError> {
        let Chain { methods, chosen, http, .. } = &*self.0;
        let mut absent = Vec::new();
        for (index, method) in methods.iter().enumerate() {
            let is_chosen = chosen.get().map(|chosen| *chosen == index);
            if is_chosen == Some(false) {
                continue;
            }
            let may_be_absent = is_chosen.is_none() && index + 1 < methods.len();
            let describe = |cause| format!("cannot sign in to Entra ID with {}: {cause}", method.name());
            match method.token(http, scope, may_be_absent).await {
                Ok(token) => {
                    chosen.get_or_init(|| index);
                    return Ok(token);
                }
                Err(Miss::Failed(error)) => return Err(BrokerError { cause: describe(error.cause), ..error }),
                Err(Miss::Absent(cause)) if is_chosen.is_some() => {
                    return Err(BrokerError::unavailable(describe(cause)));
                }
                Err(Miss::Absent(cause)) => absent.push(format!("{}: {cause}", method.name())),
            }
        }
        Err(BrokerError::denied(format!(
            "found no way to sign in to Entra ID ({}); write azureTenantId, azureClientId and azureClientSecret, \
             give the app a managed or workload identity, or run `az login`",
            absent.join("; ")
        )))
    }
}
