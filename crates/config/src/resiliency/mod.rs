//! Named policies, and which of them a component gets.

mod policies;
mod read;

use std::collections::BTreeMap;
use std::time::Duration;

pub use policies::{BreakerCounts, BreakerPolicy, Matching, Policies, RetryPause, RetryPolicy, Trip};
pub(crate) use read::{read_container_apps, read_policies, read_targets};

/// One resource, or several merged.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Resiliency {
    /// `None` is a timeout of 0, which means no timeout.
    timeouts: BTreeMap<String, Option<Duration>>,
    retries: BTreeMap<String, RetryPolicy>,
    breakers: BTreeMap<String, BreakerPolicy>,
    /// Inbound and outbound, by component.
    pub targets: BTreeMap<String, [Target; 2]>,
}

/// The names of the policies for one direction.
#[derive(Clone, PartialEq)]
pub(crate) struct Target {
    timeout: Option<String>,
    retry: Option<String>,
    breaker: Option<String>,
}

impl Resiliency {
    /// All resources share one set of names, and later definitions replace earlier ones.
    pub fn merged<'a>(resources: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for resource in resources.cloned() {
            all.timeouts.extend(resource.timeouts);
            all.retries.extend(resource.retries);
            all.breakers.extend(resource.breakers);
            all.targets.extend(resource.targets);
        }
        all
    }

    /// The inbound and outbound policies of a pub/sub component.
    pub fn of_pubsub(&self, name: &str) -> [Policies; 2] {
        let targets = self.targets.get(name).cloned();
        targets.unwrap_or_else(|| ["Inbound", "Outbound"].map(|direction| self.default_target(direction))).map(
            |names| Policies {
                timeout: names.timeout.and_then(|name| *self.timeouts.get(&name)?),
                retry: names.retry.and_then(|name| self.retries.get(&name).cloned()),
                breaker: names.breaker.and_then(|name| self.breakers.get(&name).cloned()),
            },
        )
    }

    fn default_target(&self, direction: &str) -> Target {
        Target {
            timeout: default_name(&self.timeouts, direction, "Timeout"),
            retry: default_name(&self.retries, direction, "Retry"),
            breaker: default_name(&self.breakers, direction, "CircuitBreaker"),
        }
    }
}

fn default_name<T>(policies: &BTreeMap<String, T>, direction: &str, kind: &str) -> Option<String> {
    if policies.is_empty() {
        return None;
    }
    [("PubsubComponent", direction), ("Component", direction), ("Component", ""), ("", "")]
        .into_iter()
        .map(|(scope, direction)| format!("Default{scope}{direction}{kind}Policy"))
        .find(|name| policies.contains_key(name))
}
