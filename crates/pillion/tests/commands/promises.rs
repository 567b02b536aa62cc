//! docs/promises.md is made from what the drivers declare. `UPDATE_DOCS=1` writes it anew.
#![cfg(all(feature = "rabbitmq", feature = "kafka", feature = "jetstream"))]
#![cfg(all(feature = "servicebus", feature = "eventhubs", feature = "gcp"))]

use pillion_core::{Descriptor, Options, Promise, duration};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/promises.md");
const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 scripts/test promises -->\n";
const AZURE: &str = "Endpoint=sb://localhost/;SharedAccessKeyName=a;SharedAccessKey=b";

/// A broker's name and page, and the options that it cannot do without.
type Row<'a> = (&'a str, &'a str, &'a Descriptor, Vec<(&'a str, &'a str)>);

fn brokers() -> [Row<'static>; 10] {
    let storage = "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=Yg==";
    let hub = vec![
        ("connectionString", AZURE),
        ("storageConnectionString", storage),
        ("storageContainerName", "checkpoints"),
    ];
    [
        ("Embedded", "sqlite", &pillion_sqlite::DESCRIPTOR, vec![]),
        ("Redis", "redis", &pillion_redis::DESCRIPTOR, vec![("redisHost", "localhost:6379")]),
        ("RabbitMQ", "rabbitmq", &pillion_rabbitmq::DESCRIPTOR, vec![("connectionString", "amqp://localhost")]),
        ("Kafka", "kafka", &pillion_kafka::DESCRIPTOR, vec![("brokers", "localhost:9092"), ("authType", "none")]),
        ("NATS JetStream", "jetstream", &pillion_jetstream::DESCRIPTOR, vec![("natsURL", "nats://localhost")]),
        ("Service Bus topics", "servicebus", &pillion_servicebus::TOPICS, vec![("connectionString", AZURE)]),
        ("Service Bus queues", "servicebus", &pillion_servicebus::QUEUES, vec![("connectionString", AZURE)]),
        ("Event Hubs", "eventhubs", &pillion_eventhubs::DESCRIPTOR, hub),
        (
            "GCP Pub/Sub",
            "gcp",
            &pillion_gcp::DESCRIPTOR,
            vec![("projectId", "project"), ("endpoint", "localhost:8085")],
        ),
        ("In-memory", "in-memory", &pillion_memory::DESCRIPTOR, vec![]),
    ]
}

fn generated() -> String {
    let mut table = String::from(
        "\n| Broker | Stored | Never dropped | Held | Shared fairly | Recovery | Ordered | Delays |\n|---|---|---|---|---|---|---|---|\n",
    );
    let mut exceptions =
        String::from("\n## Exceptions\n\n| Broker | Promise | What happens instead |\n|---|---|---|\n");
    for (name, page, driver, options) in brokers() {
        let options: Options = options.into_iter().chain([("consumerID", "app")]).collect();
        let broker = (driver.open)(&options).unwrap_or_else(|errors| panic!("{name}: {errors:?}"));
        let (profile, word) = (broker.profile(), |is_so| if is_so { "yes" } else { "no" });
        let holds = |promise| {
            if profile.caveats.iter().any(|it| it.promise == promise) { "[see below](#exceptions)" } else { "yes" }
        };
        let (promises, recovery) =
            (Promise::ALL.map(holds).join(" | "), profile.recovery.map_or("never".into(), duration::format));
        let (ordered, delays) = (word(profile.ordered), word(broker.delays()));
        table += &format!("| [{name}](brokers/{page}.md) | {promises} | {recovery} | {ordered} | {delays} |\n");
        exceptions.extend(profile.caveats.iter().map(|it| format!("| {name} | {} | {} |\n", it.promise, it.instead)));
    }
    table + &exceptions
}

#[test]
fn the_page_of_promises_says_what_the_drivers_declare() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let wanted = format!("{}{MARK}{}", page.split_once(MARK).expect("the mark").0, generated());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &wanted).unwrap();
    }
    assert_eq!(std::fs::read_to_string(PAGE).unwrap(), wanted);
}
