//! What to say of a pub/sub type that this build has no driver for.

use pillion_core::{Drivers, duration, parse_flag};

use super::Component;
use crate::yaml::{Field, Node};

/// Each type whose driver is a cargo feature of the binary, and that feature.
const OPTIONAL_TYPES: &[(&str, &str)] = &[
    ("pubsub.gcp.pubsub", "gcp"),
    ("pubsub.jetstream", "jetstream"),
    ("pubsub.kafka", "kafka"),
    ("pubsub.rabbitmq", "rabbitmq"),
    ("pubsub.azure.servicebus", "servicebus"),
    ("pubsub.azure.servicebus.queues", "servicebus"),
    ("pubsub.azure.servicebus.topics", "servicebus"),
    ("pubsub.azure.eventhubs", "eventhubs"),
];
const NATS_STREAMING: &str = "pubsub.natsstreaming";

impl Component<'_> {
    pub(super) fn refuse_pubsub_type(&self, drivers: Drivers) {
        let (field, written) = (self.spec.get("type"), self.document.type_name().to_lowercase());
        if written == NATS_STREAMING {
            let cause = "NATS Streaming reached its end of life in 2023, and Dapr removed it in 1.13";
            let remedy = "let its queues empty, as messages do not carry over; then use JetStream, with a stream \
                          that covers the topics";
            field.fail_as(self.cannot_start, cause, remedy);
            self.report.add_example(jetstream_spec(self.spec.get("metadata")));
        } else if let Some((_, feature)) = OPTIONAL_TYPES.iter().find(|(name, _)| *name == written) {
            let cause = format!("this build of Pillion leaves out the driver for {written}");
            let remedy = format!("build it with `cargo build --release --features {feature}`");
            field.fail_as(self.cannot_start, cause, remedy);
        } else {
            let built = drivers.iter().flat_map(|driver| driver.types).copied();
            let left_out =
                OPTIONAL_TYPES.iter().map(|(name, _)| *name).filter(|name| !built.clone().any(|built| built == *name));
            self.refuse_type(built.clone().chain(left_out));
        }
    }
}

/// The `spec` that does on JetStream what these options did. A value is copied only if its shape shows that it is no
/// secret, and no reference is followed.
fn jetstream_spec(options: Field) -> Vec<String> {
    let entries = options.node().map(Node::items).unwrap_or_default();
    let value = |name: &str| {
        let is_named =
            |entry: &&Node| entry.get("name").and_then(Node::text).is_some_and(|n| n.eq_ignore_ascii_case(name));
        Some(entries.iter().rfind(is_named)?.get("value")?.text()?.trim())
    };
    let is = |name, word: &str| value(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let made_of =
        |marks: &'static str| move |text: &&str| text.chars().all(|c| c.is_alphanumeric() || marks.contains(c));

    let url = value("natsURL").filter(|url| url.starts_with("nats://")).filter(made_of(".:/-_, "));
    let group = value("consumerID").filter(made_of("-_{}")).unwrap_or("{appID}");
    let starts = [("deliverAll", "all"), ("deliverNew", "new"), ("startWithLastReceived", "last")];
    let start = starts.into_iter().find(|(name, _)| value(name).and_then(parse_flag) == Some(true));
    let translated = [
        ("natsURL", Some(url.unwrap_or("YOUR-NATS-URL"))),
        ("durableName", Some(group)),
        ("queueGroupName", Some(group)),
        ("deliverPolicy", start.map(|(_, policy)| policy)),
        ("ackWait", value("ackWaitTime").filter(|text| duration::parse(text).is_some())),
        ("concurrencyMode", Some(if is("concurrencyMode", "single") { "single" } else { "parallel" })),
        ("maxConcurrency", value("maxInFlight").filter(|text| text.parse::<u16>().is_ok_and(|count| count > 0))),
    ];
    let head = ["spec:", "  type: pubsub.jetstream", "  version: v1", "  metadata:"].map(String::from);
    let entry = |(name, value): (&str, Option<&str>)| Some(format!("    - {{name: {name}, value: \"{}\"}}", value?));
    head.into_iter().chain(translated.into_iter().filter_map(entry)).collect()
}
