//! Pub/sub components.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Descriptor, Group, Metadata, OptionDoc, Options, Profile, Support, parse_flag};

use super::options::{Written, check_options, find, unfilled};
use super::{ClaimStore, Component, Surroundings, TopicScopes};
use crate::documents::{Document, Kind, SourceFile};
use crate::yaml::Node;
use crate::{DEFAULT_EMBEDDED_PATH, Policies, Scopes, Settings, Severity, container_apps};

const EMBEDDED_TYPE: &str = "pubsub.sqlite";
const EMBEDDED_PATH: &str = "path";
const CONSUMER_ID: &str = "consumerID";
/// Where a driver has this option, it names the group in place of `consumerID`.
const CONSUMER_GROUP: &str = "consumerGroup";

#[derive(Clone, Debug, PartialEq)]
pub struct PubSub {
    pub name: String,
    /// `spec.type` and `spec.version`, for the metadata API.
    pub type_name: String,
    pub version: String,
    pub driver: &'static Descriptor,
    /// Resolved, with `consumerID` always present.
    pub options: Options,
    pub consumer_id: String,
    pub per_process: bool,
    /// The consumer group or another option comes from the app's id.
    pub depends_on_app: bool,
    /// The namespace, if the component is namespace-scoped.
    pub topic_prefix: String,
    pub scopes: TopicScopes,
    pub defaults: Settings,
    /// The broker has a place of its own for claims.
    pub keeps_claims: bool,
    /// Those that its subscriptions may name.
    pub claim_stores: Vec<Arc<ClaimStore>>,
    pub inbound: Policies,
    pub outbound: Policies,
}

impl PubSub {
    /// `topic` as the app names it.
    pub fn group(&self, topic: &str, metadata: &Metadata) -> Group {
        Group {
            topic: format!("{}{topic}", self.topic_prefix),
            consumer_id: self.consumer_id.clone(),
            per_process: self.per_process,
            metadata: metadata.clone(),
        }
    }

    /// The lower of those that the user wrote: in a Resiliency policy, and in the component's own options.
    pub fn call_deadline(&self, profile: &Profile) -> Option<Duration> {
        [self.inbound.timeout, profile.call_deadline].into_iter().flatten().min()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct LoadedPubSub {
    /// Still without its policies.
    pub pubsub: PubSub,
    /// Its options before `{uuid}` was filled in, which tell whether it changed.
    unfilled: Options,
}

/// The component that an app gets when the files have no pub/sub.
pub(crate) fn default_pubsub(path: &Path) -> Document {
    let name = "pubsub";
    let options = [serde_json::json!({"name": EMBEDDED_PATH, "value": path.to_string_lossy()})];
    let file = serde_json::json!({"componentType": EMBEDDED_TYPE, "version": "v1", "metadata": options});
    Document {
        file: SourceFile { source: usize::MAX, path: path.into() },
        node: container_apps::to_component(&Node::from_json(&file), name),
        kind: Kind::Component,
        name: name.into(),
        namespace: None,
        scopes: Scopes::default(),
        secret_options: Vec::new(),
    }
}

/// The options that the sidecar reads, whatever the driver.
pub(crate) fn sidecar_keys() -> impl Iterator<Item = &'static str> + Clone {
    let settings = Settings::KEYS.iter().copied();
    [CONSUMER_ID].into_iter().chain(TopicScopes::BY_APP_KEYS).chain(TopicScopes::LIST_KEYS).chain(settings)
}

pub(crate) fn read_pubsub(
    component: &Component,
    around: &Surroundings,
    earlier: Option<&LoadedPubSub>,
) -> Option<LoadedPubSub> {
    let (document, identity) = (component.document, around.identity);
    let embedded = around.sources.embed_all.as_deref();
    let type_name = if embedded.is_some() { EMBEDDED_TYPE } else { document.type_name() };
    let driver = around.drivers.iter().find(|driver| driver.types.iter().any(|t| t.eq_ignore_ascii_case(type_name)));
    let Some(&driver) = driver else {
        component.refuse_pubsub_type(around.drivers);
        return None;
    };
    if embedded.is_none() {
        component.check_version();
    }

    // On the embedded broker in its place, the real broker's options and secrets are not needed.
    let is_needed = |name: &str| embedded.is_none() || sidecar_keys().any(|key| key.eq_ignore_ascii_case(name));
    let mut written = component.options(around, is_needed);
    let is_complete = !component.report.failed();
    read_numbers_as_daprd(driver, &mut written);
    check_options(&written, driver.options.iter().map(|option| option.name).chain(sidecar_keys()));
    let mut values = component.fill_templates(&written, identity);
    let get = |values: &[(String, String)], key: &str| {
        let (_, value) = values.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let consumer_id = get(&values, CONSUMER_ID).unwrap_or_else(|| identity.app_id.clone());
    set(&mut values, CONSUMER_ID, &consumer_id);
    let group = get(&values, CONSUMER_GROUP).filter(|_| has_option(driver, CONSUMER_GROUP));
    let (group_key, consumer_id) = group.map_or((CONSUMER_ID, consumer_id), |group| (CONSUMER_GROUP, group));
    if driver.types.contains(&EMBEDDED_TYPE) {
        let written = get(&values, EMBEDDED_PATH);
        let path = embedded.unwrap_or(Path::new(written.as_deref().unwrap_or(DEFAULT_EMBEDDED_PATH)));
        set(&mut values, EMBEDDED_PATH, &around.sources.broker_path(path).to_string_lossy());
    }
    // JetStream has a `rateLimit` of its own, which is a bare number.
    let is_shared_name = |name: &str| name.eq_ignore_ascii_case(Settings::RATE_LIMIT) && has_option(driver, name);
    let for_side = |sidecar: bool| -> Options {
        values.iter().filter(|(name, value)| !is_shared_name(name) || value.contains('/') == sidecar).cloned().collect()
    };
    let options = for_side(false);

    let defaults = read_sidecar_options(component, &written, &for_side(true));
    let broker = match component.is_partial(around) {
        true => (driver.open)(&options).ok(),
        false => is_complete.then(|| check_with_driver(component, driver, &written, &options)).flatten(),
    };
    if component.report.failed() {
        return None;
    }
    let unfilled = unfilled(&written);
    let earlier = earlier.filter(|earlier| earlier.unfilled == unfilled && earlier.pubsub.driver == driver);
    let (options, consumer_id) =
        earlier.map_or((options, consumer_id), |old| (old.pubsub.options.clone(), old.pubsub.consumer_id.clone()));
    let is_namespaced = written.iter().any(|option| option.value.contains("{namespace}"));
    let pubsub = PubSub {
        name: document.name.clone(),
        type_name: type_name.to_owned(),
        version: document.version().to_owned(),
        driver,
        consumer_id,
        per_process: unfilled.get(group_key).is_some_and(|id| id.contains("{uuid}") || id.contains("{podName}")),
        depends_on_app: is_namespaced
            || unfilled.get(group_key).is_none_or(|id| id.trim().is_empty())
            || written.iter().any(|option| option.value.contains("{appID}")),
        topic_prefix: if is_namespaced { identity.namespace_or_default() } else { "" }.to_owned(),
        scopes: TopicScopes::read(&options, &identity.app_id),
        options,
        defaults,
        keeps_claims: broker.is_some_and(|broker| broker.ledger().is_some()),
        claim_stores: Vec::new(),
        inbound: Policies::default(),
        outbound: Policies::default(),
    };
    Some(LoadedPubSub { pubsub, unfilled })
}

/// Only the driver knows that `1e6` is a count and not a password: it refuses the former as typed.
fn read_numbers_as_daprd(driver: &Descriptor, written: &mut [Written]) {
    if written.iter().all(|option| option.as_number.is_none()) {
        return;
    }
    let errors = (driver.open)(&unfilled(written)).err().unwrap_or_default();
    for option in written {
        let is_refused = errors.iter().any(|error| error.option.eq_ignore_ascii_case(option.name));
        if let Some(number) = option.as_number.take_if(|_| is_refused) {
            option.value = number;
        }
    }
}

fn set(values: &mut Vec<(String, String)>, key: &str, value: &str) {
    values.retain(|(name, _)| !name.eq_ignore_ascii_case(key));
    values.push((key.to_owned(), value.to_owned()));
}

fn has_option(driver: &Descriptor, name: &str) -> bool {
    driver.options.iter().any(|option| option.name.eq_ignore_ascii_case(name))
}

fn read_sidecar_options<'a>(component: &Component<'a>, written: &[Written<'a>], options: &Options) -> Settings {
    for option in TopicScopes::BY_APP_KEYS.iter().filter_map(|key| find(written, key)) {
        if !TopicScopes::is_well_formed(&option.value) {
            let cause = format!("a part of {} is not `app=topics`, so an app may be left unrestricted", option.name);
            option.at.note(Severity::Error, cause, "write it as app1=topic1,topic2;app2=topic3");
        }
    }
    let mut reader = options.reader();
    let settings = Settings::read(&mut reader);
    component.refuse_options(written, reader.finish().err().unwrap_or_default(), Severity::Error);
    settings
}

fn check_with_driver<'a>(
    component: &Component<'a>,
    driver: &Descriptor,
    written: &[Written<'a>],
    options: &Options,
) -> Option<Arc<dyn Broker>> {
    let is_turned_on = |doc: &&OptionDoc| {
        let value = options.get(doc.name).map(str::trim);
        value.is_some_and(|value| parse_flag(value) != Some(false) && !value.eq_ignore_ascii_case(doc.default))
    };
    let refused: Vec<_> =
        driver.options.iter().filter(|doc| doc.support == Support::Refused).filter(is_turned_on).collect();
    for doc in &refused {
        let cause = format!("option {} is not supported: {}", doc.name, doc.meaning.trim_end_matches('.'));
        component.option_field(written, doc.name).fail(cause, "remove it");
    }
    match (driver.open)(options) {
        Ok(broker) => {
            let profile = broker.profile();
            for caveats in profile.caveats.chunk_by(|a, b| a.option == b.option) {
                let Some(option) = caveats[0].option else { continue };
                let instead: Vec<_> = caveats.iter().map(|caveat| caveat.instead.trim_end_matches('.')).collect();
                let cause = format!("with option {option}, {}", instead.join(", and "));
                component.option_field(written, option).warn(cause, "remove it, unless that is what you want");
            }
            Some(broker)
        }
        Err(mut errors) => {
            errors.retain(|error| !refused.iter().any(|doc| doc.name == error.option));
            component.refuse_options(written, errors, component.cannot_start);
            None
        }
    }
}
