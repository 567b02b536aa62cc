//! Deployment files, made from the resources that the sidecar reads.

mod container_app;
mod container_app_rules;
mod kubernetes;
mod pod;
mod write;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use pillion_config::{Blueprint, Claims, Origin, Scale};
use pillion_core::duration;

pub use self::container_app::{ContainerApp, Ingress};
pub use self::kubernetes::{Cluster, Existing};
use crate::apps::{Consumed, EXPORT, consumed};

/// Where the binary and the resources are, in a container.
const BINARY: &str = "/pillion";
const RESOURCES: &str = "/etc/pillion";
/// Without an `expectedDuration`, a call is overdue after this long.
const USUAL_LIMIT: Duration = Duration::from_secs(3600);
/// For the last acknowledgements, and for the app's own shutdown.
const AFTER_CALLS: Duration = Duration::from_secs(30);
const DEFAULT_APP_PORT: u16 = 8080;

/// What the user said of an app, whatever the platform.
#[derive(Default)]
pub struct Deployment {
    pub app_id: String,
    pub name: Option<String>,
    pub image: Option<String>,
    pub command: Vec<String>,
    pub app_port: Option<u16>,
    /// Whether it has a port, where that is known.
    pub listens: Option<bool>,
    pub scale: Scale,
    /// One job for each `message_count` messages, in place of lasting replicas.
    pub is_job: bool,
    /// More flags for the sidecar.
    pub sidecar_args: Vec<String>,
}

pub struct Manifest {
    pub text: String,
    /// What is left for the user to do or know. The text has them too, as comments.
    pub notes: Vec<String>,
}

/// What follows from the files, whatever the platform.
struct Plan<'a> {
    app: &'a Deployment,
    blueprint: &'a Blueprint,
    name: String,
    /// The subscriptions that can wake it. With none, it is not scaled.
    counted: Vec<Consumed<'a>>,
    min_replicas: u32,
    app_port: Option<u16>,
    /// The longest `expectedDuration`, if any is written.
    expected: Option<Duration>,
    /// Some subscription has none.
    is_open_ended: bool,
    notes: Vec<String>,
}

impl<'a> Plan<'a> {
    fn new(app: &'a Deployment, blueprint: &'a Blueprint, longest_name: usize) -> Result<Self> {
        let (id, scale, pubsubs) = (&app.app_id, app.scale, &blueprint.resources.pubsubs);
        ensure!(
            !id.contains(|c: char| c.is_control() || "./".contains(c)),
            "{id:?} cannot be an app id: it has a dot, a slash or a control character"
        );
        ensure!(
            scale.min_replicas <= scale.max_replicas,
            "the least replicas, {}, are more than the most, {}",
            scale.min_replicas,
            scale.max_replicas
        );
        ensure!(
            !pubsubs.is_empty(),
            "app {id:?} loads no pub/sub component; check the path, the app id and the scopes"
        );
        if let Some(local) = pubsubs.iter().find(|pubsub| pubsub.driver.types.contains(&"pubsub.sqlite")) {
            bail!(
                "pub/sub {:?} is the embedded broker, which replicas on several machines cannot share; give it the type of a real broker, or scale on one machine with `pillion run`",
                local.name
            );
        }
        let all = consumed(blueprint, app.listens);
        for it in &all {
            if let Ok(Claims::In(store)) = it.pubsub.claims(&it.subscription.settings) {
                let (name, is_shared) = (&store.name, store.driver.type_name != "state.sqlite");
                ensure!(is_shared, "the claimStore {name:?} is a file, which replicas cannot share; use state.redis");
            }
        }
        let durations = all.iter().map(|it| it.subscription.settings.or(&it.pubsub.defaults).expected_duration);
        let durations = match all.is_empty() {
            true => Vec::from_iter(pubsubs.iter().map(|pubsub| pubsub.defaults.expected_duration)),
            false => durations.collect(),
        };
        let is_called = all.iter().any(|it| it.subscription.origin != Origin::Streaming);
        let (counted, uncounted): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.scaling().is_some());

        let mut notes = Vec::new();
        if let Some(first) = uncounted.first() {
            notes.push(format!("Nothing of {first} lasts without a replica, so one always runs."));
        } else if counted.is_empty() {
            notes.push(format!("No subscription of app {id:?} is known, so it is not scaled by messages; {EXPORT}."));
        }
        ensure!(
            !app.is_job || !counted.is_empty(),
            "a job is started by waiting messages, and no subscription of app {id:?} can be counted; {EXPORT}"
        );
        if is_called && app.app_port.is_none() {
            notes.push(format!("The app is taken to listen on port {DEFAULT_APP_PORT}, which it gets as APP_PORT; --app-port names another."));
        }
        if !is_called && app.app_port.is_none() && app.listens.is_none() && counted.is_empty() {
            notes.push(
                "The app has no port, so it is never called; if it subscribes in its code, give --app-port.".into(),
            );
        }
        let must_stay = !app.is_job && (counted.is_empty() || !uncounted.is_empty());
        Ok(Self {
            app,
            blueprint,
            name: name_of(app, longest_name)?,
            min_replicas: scale.min_replicas.max(must_stay.into()),
            counted,
            app_port: app.app_port.or(is_called.then_some(DEFAULT_APP_PORT)),
            expected: durations.iter().flatten().max().copied(),
            is_open_ended: durations.contains(&None),
            notes,
        })
    }

    fn longest_call(&self) -> Duration {
        self.expected.max(self.is_open_ended.then_some(USUAL_LIMIT)).unwrap_or(USUAL_LIMIT)
    }

    /// A replica leaves as soon as it has drained, so a long grace period costs nothing.
    fn grace_seconds(&self) -> u64 {
        (self.longest_call() + AFTER_CALLS).as_secs()
    }

    /// Its messages may run one after another, and each has room for one retry. Five minutes are for starting.
    fn job_seconds(&self) -> u64 {
        let calls = 2 * u64::from(self.app.scale.message_count);
        (self.longest_call().as_secs().max(1).saturating_mul(calls).saturating_add(300)).min(i32::MAX as u64)
    }

    fn note_job_timeout(&mut self) {
        let limit = duration::format(Duration::from_secs(self.job_seconds()));
        self.notes.push(format!("A job is stopped after {limit}. That follows expectedDuration, which is taken as 1h where it is not written."));
    }

    fn image(&mut self, given: &Option<String>, placeholder: &str, flag: &str) -> String {
        given.clone().unwrap_or_else(|| {
            self.notes.push(format!("Replace the placeholder {placeholder}, or give {flag}."));
            placeholder.to_owned()
        })
    }

    /// Paths below [`RESOURCES`], with their text.
    fn files(&self) -> Vec<(String, String)> {
        let Blueprint { documents, component_policies, configurations, .. } = self.blueprint;
        let policies = component_policies.iter().map(|(name, policy)| (format!("{name}.yaml"), write::yaml([policy])));
        // With another ending, these are not read as resources.
        let configurations = configurations.iter().zip(1..).map(|(it, n)| (format!("{n}.config"), write::yaml([it])));
        [("pillion-resources.yaml".to_owned(), write::yaml(documents))]
            .into_iter()
            .chain(policies)
            .chain(configurations)
            .collect()
    }

    /// The flags that say which app it is and where its files are, for any of Pillion's commands.
    fn file_args(&self) -> Vec<String> {
        let mut args = flag("app-id", &self.app.app_id);
        args.extend(flag("resources-path", RESOURCES));
        (1..=self.blueprint.configurations.len())
            .for_each(|n| args.extend(flag("config", format!("{RESOURCES}/{n}.config"))));
        args
    }

    fn sidecar_args(&self) -> Vec<String> {
        let (mut args, count) = (self.file_args(), self.app.scale.message_count);
        args.extend(self.app_port.into_iter().flat_map(|port| flag("app-port", port)));
        if !self.counted.is_empty() {
            args.extend(flag("max-calls", count));
        }
        if self.app.is_job {
            // Another job may have taken the messages that this one was started for.
            args.extend([flag("max-messages", count), flag("exit-when-idle", "30s")].concat());
        }
        args.extend(self.app.sidecar_args.iter().cloned());
        args
    }

    fn note_roles(&mut self, whose: &str) -> bool {
        let Blueprint { resources, options, documents, .. } = self.blueprint;
        let mut roles = Vec::new();
        for pubsub in &resources.pubsubs {
            let own = pubsub.driver.scaling.zip(options.get(&pubsub.name));
            roles.extend(own.into_iter().flat_map(|(scaling, options)| (scaling.azure_roles)(options)));
        }
        for document in documents {
            let Some(options) = document["metadata"]["name"].as_str().and_then(|name| options.get(name)) else {
                continue;
            };
            let is = |kind: &str| document["spec"]["type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(kind));
            let has_key = ["accountKey", "connectionString"].into_iter().any(|key| options.has(key));
            if is("secretstores.azure.keyvault") {
                roles.push(format!("Key Vault Secrets User on {}", options.text("vaultName").unwrap_or("the vault")));
            } else if is("state.azure.blobstorage") && !has_key {
                roles.push(format!(
                    "Storage Blob Data Contributor on {}",
                    options.text("accountName").unwrap_or("the claims' account")
                ));
            }
        }
        roles.dedup();
        self.notes.extend(roles.iter().map(|role| format!("Give {whose} the role {role}.")));
        !roles.is_empty()
    }
}

/// A value that starts with a dash would be taken for a flag.
fn flag(name: &str, value: impl ToString) -> Vec<String> {
    let value = value.to_string();
    if value.starts_with('-') { vec![format!("--{name}={value}")] } else { vec![format!("--{name}"), value] }
}

/// Lower-case letters and digits, with single hyphens between.
fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_lowercase()
}

fn name_of(app: &Deployment, longest: usize) -> Result<String> {
    let name = app.name.clone().unwrap_or_else(|| slug(&app.app_id));
    ensure!(
        name == slug(&name) && name.starts_with(char::is_alphabetic) && name.len() <= longest,
        "{name:?} cannot name it there; give --name up to {longest} lower-case letters, digits and hyphens, starting with a letter"
    );
    Ok(name)
}
