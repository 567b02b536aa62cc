//! A component's options, checked.

use std::time::Duration;

use http::Uri;
use pillion_core::{Caveat, HandlerLimit, OptionError, OptionReader, Options, Profile, Promise};

use crate::credentials::Identity;
use crate::{names, wire};

const DEFAULT_LEASE: Duration = Duration::from_secs(10);
const LONGEST_LEASE_SECONDS: u64 = 600;
/// What Pub/Sub may take to offer a message again once its lease has lapsed.
const REDELIVERY: Duration = Duration::from_secs(5);

pub struct Settings {
    pub project: String,
    pub endpoint: Uri,
    /// `None` for an emulator.
    pub cloud: Option<Cloud>,
    pub manages_entities: bool,
    /// With ordering, the key of messages that name none, which may be empty.
    pub ordering_key: Option<String>,
    pub dead_letter_topic: Option<String>,
    /// In whole seconds.
    pub lease: Duration,
    pub most_bytes: usize,
    pub profile: Profile,
}

pub struct Cloud {
    pub identity: Identity,
    pub monitoring: Uri,
}

impl Settings {
    /// `emulator_host` is the value of `PUBSUB_EMULATOR_HOST`.
    pub fn read(options: &Options, emulator_host: Option<String>) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let project = reader.text("projectId").unwrap_or_default().trim();
        if project.is_empty() || !project.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
            reader.refuse("projectId", "must be the id of a Google Cloud project, such as my-project");
        }
        let (endpoint, cloud) = read_service(&mut reader, emulator_host);

        let ordered = reader.flag("enableMessageOrdering").unwrap_or(false);
        let ordering_key = ordered.then(|| reader.text("orderingKey").unwrap_or_default().to_owned());
        if ordering_key.as_ref().is_some_and(|key| key.len() > wire::LONGEST_KEY) {
            reader.refuse("orderingKey", format!("must have at most {} bytes", wire::LONGEST_KEY));
        }
        let dead_letter_topic =
            reader.parse("deadLetterTopic", names::RULE, |id| names::is_valid(id).then(|| id.to_owned()));
        let deliveries = dead_letter_topic.as_ref().map(|_| {
            let allowed = |text: &str| text.parse().ok().filter(|count| *count == 0 || (5..=100).contains(count));
            reader.parse("maxDeliveryAttempts", "a number from 5 to 100", allowed).unwrap_or(0).max(5)
        });

        let lease = reader.duration("ackDeadline", Duration::from_secs(1)).unwrap_or(DEFAULT_LEASE);
        if lease.is_zero() {
            reader.refuse("ackDeadline", "must be above 0");
        }
        let lease = Duration::from_secs((lease.as_secs_f64().ceil() as u64).min(LONGEST_LEASE_SECONDS));
        let calls = read_limit(&mut reader, "maxOutstandingMessages", HandlerLimit::UNLIMITED);
        let most_bytes = read_limit(&mut reader, "maxOutstandingBytes", usize::MAX).unwrap_or(1_000_000_000);
        let manages_entities = !reader.flag("disableEntityManagement").unwrap_or(false);
        reader.finish()?;

        let instead = "Pub/Sub deletes a message, parked or not, when its subscription's retention ends: after 31 days \
                       at most, and after 7 on a subscription that daprd made";
        let profile = Profile {
            handler_limit: HandlerLimit { calls: calls.unwrap_or(1000), shared: false, written: calls.is_some() },
            bulk_limit: None,
            ordered,
            deliveries,
            call_deadline: None,
            recovery: Some(lease + REDELIVERY),
            caveats: vec![Caveat { promise: Promise::NeverDropped, option: None, instead: instead.to_owned() }],
        };
        let (project, endpoint) = (project.to_owned(), endpoint.expect("a bad endpoint has been reported"));
        Ok(Self {
            project,
            endpoint,
            cloud,
            manages_entities,
            ordering_key,
            dead_letter_topic,
            lease,
            most_bytes,
            profile,
        })
    }

    pub fn is_emulator(&self) -> bool {
        self.cloud.is_none()
    }
}

/// 0 counts as not written, and a negative number as `unlimited`.
fn read_limit(reader: &mut OptionReader, name: &'static str, unlimited: usize) -> Option<usize> {
    let limit: i64 = reader.number(name, "a whole number").filter(|limit| *limit != 0)?;
    Some(limit.try_into().unwrap_or(unlimited))
}

fn read_service(reader: &mut OptionReader, emulator_host: Option<String>) -> (Option<Uri>, Option<Cloud>) {
    let identity = Identity::read(reader);
    let written = reader.text("endpoint").map(str::trim);
    let is_secure = written.is_some_and(|url| url.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https")));
    // As in daprd, a key in the component outranks an emulator in the component, but not one in the environment.
    let emulator = written.filter(|_| matches!(identity, Identity::Ambient)).or(emulator_host.as_deref());
    if let Some(host) = emulator.filter(|host| !is_secure && !host.is_empty()) {
        let endpoint = origin(host, "http").filter(|url| url.port().is_some());
        if endpoint.is_none() {
            reader.refuse("endpoint", "(or PUBSUB_EMULATOR_HOST) must be an emulator's host:port, or https://host");
        }
        return (endpoint, None);
    }
    let mut secure = |name, public, written: bool| {
        let url = written.then(|| reader.parse(name, "https://host or https://host:port", |url| origin(url, "https")));
        url.flatten().unwrap_or(Uri::from_static(public))
    };
    let endpoint = secure("endpoint", "https://pubsub.googleapis.com", is_secure);
    let monitoring = secure("monitoringEndpoint", "https://monitoring.googleapis.com", true);
    (Some(endpoint), Some(Cloud { identity, monitoring }))
}

/// A host and port, with `scheme` or without any.
fn origin(text: &str, scheme: &str) -> Option<Uri> {
    let url: Uri = if text.contains("://") { text.parse() } else { format!("{scheme}://{text}").parse() }.ok()?;
    let is_bare = url.path() == "/" && url.query().is_none() && !url.authority()?.as_str().contains('@');
    (is_bare && url.scheme_str() == Some(scheme)).then_some(url)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn read(pairs: &[(&str, &str)]) -> Result<Settings, Vec<OptionError>> {
        Settings::read(&[("projectID", "p")].iter().chain(pairs).copied().collect(), None)
    }

    #[test]
    fn defaults_reach_google_with_short_leases() {
        let settings = read(&[("orderingKey", "unused"), ("maxDeliveryAttempts", "1")]).unwrap();
        assert_eq!(settings.endpoint, "https://pubsub.googleapis.com");
        assert!(!settings.is_emulator() && settings.ordering_key.is_none());
        assert_eq!((settings.profile.recovery, settings.profile.deliveries), (Some(Duration::from_secs(15)), None));
        assert_eq!(settings.profile.handler_limit, HandlerLimit { calls: 1000, shared: false, written: false });
    }

    #[test]
    fn credentials_go_only_to_an_https_endpoint() {
        for (endpoint, is_emulator) in
            [("localhost:8085", true), ("http://[::1]:1/", true), ("HTTPS://a.example", false)]
        {
            assert_eq!(read(&[("endpoint", endpoint)]).unwrap().is_emulator(), is_emulator, "{endpoint}");
        }
        let options = [("projectId", "p")].into_iter().collect();
        assert_eq!(Settings::read(&options, Some("emulator:1".into())).unwrap().endpoint, "http://emulator:1");
        assert!(!Settings::read(&options, Some(String::new())).unwrap().is_emulator());
    }

    #[test]
    fn leases_are_whole_seconds_that_pubsub_accepts() {
        for (written, seconds) in [("30", 30), ("1500ms", 2), ("1h", 600)] {
            assert_eq!(read(&[("ackDeadline", written)]).unwrap().lease.as_secs(), seconds);
        }
    }

    #[test]
    fn each_bad_option_is_named() {
        for bad in [
            ("projectId", "a/b"),
            ("endpoint", "localhost"),
            ("endpoint", "https://user:hunter2@host"),
            ("monitoringEndpoint", "http://host"),
            ("ackDeadline", "0"),
            ("deadLetterTopic", "projects/p/topics/dead"),
            ("maxDeliveryAttempts", "3"),
            ("maxOutstandingMessages", "many"),
        ] {
            let errors = read(&[("deadLetterTopic", "dead"), bad]).err().unwrap();
            assert_eq!(Vec::from_iter(errors.iter().map(|error| error.option)), [bad.0]);
        }
    }
}
