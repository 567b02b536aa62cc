//! A component's options, checked.

use std::time::Duration;

use pillion_azure::{Credential, Namespace};
use pillion_azure_blob::{Container, OptionNames};
use pillion_core::{
    BackOff, Caveat, HandlerLimit, OptionError, OptionReader, Options, Pauses, Profile, Promise, duration,
};

use crate::management::Manager;

const SCOPE: &str = "https://eventhubs.azure.net//.default";
const STORAGE: OptionNames = OptionNames {
    connection_string: &["storageConnectionString"],
    account: &["storageAccountName"],
    key: &["storageAccountKey"],
    container: &["storageContainerName"],
    endpoint: &[],
};
const SECOND: Duration = Duration::from_secs(1);
/// Dapr's default for `maxConcurrentHandlers`.
const DEFAULT_CALLS: usize = 100;

pub struct Settings {
    pub namespace: Namespace,
    /// `None` in a component that only publishes.
    pub container: Option<Container>,
    pub manager: Option<Manager>,
    /// Entity management is asked for, which a connection string cannot do.
    pub cannot_manage: bool,
    pub consumer_group: Option<String>,
    /// `maxConcurrentHandlers`, where it is written and applies.
    pub window: Option<usize>,
    pub all_properties: bool,
    pub lease: Duration,
    pub pauses: Option<Pauses>,
    pub profile: Profile,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let credential = Credential::read(&mut reader);
        let settings = Self::read_with(&mut reader, &credential);
        reader.finish().map(|()| settings.expect("settings are missing only after an error"))
    }

    fn read_with(reader: &mut OptionReader, credential: &Credential) -> Option<Self> {
        let (namespace, container) = (namespace(reader, credential), STORAGE.read(reader, credential));
        let wants_management = reader.flag("enableEntityManagement").unwrap_or(false);
        let cannot_manage = wants_management && reader.text("connectionString").is_some();
        let manages = namespace.as_ref().filter(|_| wants_management && !cannot_manage);
        let manager = manages.and_then(|namespace| Manager::read(reader, credential, &namespace.host));

        let ordered = reader.flag("enableInOrderMessageDelivery").unwrap_or(false);
        // Dapr takes 0 for the default.
        let window = reader.count("maxConcurrentHandlers", 0..=1_000_000).filter(|calls| *calls > 0 && !ordered);
        let lease = reader.parse("leaseDuration", "a duration from 3s to 1h, such as 10s", |text| {
            duration::parse_or_count(text, SECOND).filter(|lease| (3 * SECOND..=3600 * SECOND).contains(lease))
        });
        let lease = lease.unwrap_or(10 * SECOND);
        let back_off = BackOff::read(reader);
        let calls = window.map_or(DEFAULT_CALLS, |calls| calls.max(HandlerLimit::UNLIMITED));
        let instead = "replicas share an event hub by partition: an event waits for the replica that has its \
                       partition, and replicas beyond the number of partitions are idle";
        let profile = Profile {
            handler_limit: HandlerLimit { calls, shared: false, written: false },
            bulk_limit: None,
            ordered,
            deliveries: back_off.and_then(|written| written.retries).map(|retries| retries.saturating_add(1)),
            call_deadline: None,
            // The lease, the round in which another replica notices, and taking over.
            recovery: Some(lease + lease / 5 + 3 * SECOND),
            caveats: vec![Caveat { promise: Promise::SharedFairly, option: None, instead: instead.into() }],
        };
        let all_properties = reader.flag("getAllMessageProperties").unwrap_or(false);
        Some(Self {
            namespace: namespace?,
            container,
            manager,
            cannot_manage,
            consumer_group: reader.text("consumerGroup").map(|name| name.trim().to_owned()),
            window,
            all_properties,
            lease,
            pauses: back_off.map(|written| written.pauses),
            profile,
        })
    }
}

fn namespace(reader: &mut OptionReader, credential: &Credential) -> Option<Namespace> {
    let (option, namespace) = match (reader.text("connectionString"), reader.text("eventHubNamespace")) {
        (Some(text), None) => ("connectionString", Namespace::from_connection_string(text)),
        (None, Some(name)) => {
            let suffix = if name.contains('.') { "" } else { ".servicebus.windows.net" };
            let host = format!("{}{suffix}", name.trim());
            ("eventHubNamespace", Namespace::with_credential(&host, credential.clone(), SCOPE))
        }
        (None, None) => ("connectionString", Err("is required, or eventHubNamespace for Entra ID".into())),
        (Some(_), Some(_)) => ("eventHubNamespace", Err("cannot go with connectionString: keep one".into())),
    };
    namespace.map_err(|problem| reader.refuse(option, problem)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUB: (&str, &str) = ("connectionString", "Endpoint=sb://ns/;SharedAccessSignature=hunter2");

    fn read(options: &[(&str, &str)]) -> Result<Settings, Vec<OptionError>> {
        Settings::read(&options.iter().copied().collect())
    }

    #[test]
    fn defaults_keep_the_promises() {
        let settings = read(&[("EventHubNamespace", " jobs ")]).unwrap();
        assert_eq!(settings.namespace.host, "jobs.servicebus.windows.net");
        let Profile { ordered, deliveries, recovery, .. } = settings.profile;
        assert_eq!((ordered, deliveries, recovery, settings.window), (false, None, Some(15 * SECOND), None));
    }

    #[test]
    fn written_retries_and_windows_keep_their_meaning() {
        let deliveries = |retries| read(&[HUB, ("backOffMaxRetries", retries)]).unwrap().profile.deliveries;
        assert_eq!([deliveries("3"), deliveries("-1")], [Some(4), Some(u32::MAX)]);
        let window = |order| read(&[HUB, ("maxConcurrentHandlers", "7"), ("enableInOrderMessageDelivery", order)]);
        assert_eq!([window("false").unwrap().window, window("True").unwrap().window], [Some(7), None]);
    }

    #[test]
    fn mistakes_are_named_and_no_value_is_shown() {
        let entra = ("eventHubNamespace", "ns");
        for (options, named) in [
            (&[][..], &["connectionString"][..]),
            (&[HUB, entra], &["eventHubNamespace"]),
            (&[HUB, ("storageContainerName", "hunter2/..")], &["storageContainerName"]),
            (&[HUB, ("storageConnectionString", "AccountKey=hunter2")], &["storageConnectionString"]),
            (&[HUB, ("storageAccountName", "hunter2.example/")], &["storageAccountName"]),
            (&[HUB, ("storageAccountName", "jobs"), ("storageAccountKey", "hunter2!")], &["storageAccountKey"]),
            (
                &[HUB, ("maxConcurrentHandlers", "-1"), ("leaseDuration", "1s")],
                &["maxConcurrentHandlers", "leaseDuration"],
            ),
            (&[entra, ("enableEntityManagement", "true")], &["subscriptionID", "resourceGroupName"]),
        ] {
            let errors = read(options).err().expect("an error");
            assert_eq!(Vec::from_iter(errors.iter().map(|error| error.option)), named);
            assert!(!format!("{errors:?}").contains("hunter2"));
        }
    }
}
