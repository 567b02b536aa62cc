//! Event Hubs, on the stand-in and Azurite: the conformance suite, and what only this broker does.

#![cfg(feature = "eventhubs")]

#[path = "eventhubs/access.rs"]
mod access;
#[path = "eventhubs/checkpoints.rs"]
mod checkpoints;
#[path = "eventhubs/delivery.rs"]
mod delivery;
#[path = "eventhubs/ownership.rs"]
mod ownership;
#[path = "eventhubs/scene.rs"]
mod scene;

use pillion_eventhubs::DESCRIPTOR;
use pillion_testkit::azure::EventHubs;
use pillion_testkit::conformance::{Subject, group};
use pillion_testkit::{TestBroker, assert_options_documented, conformance_suite, mixed_fleet_suite};

const PILLION: &str = env!("CARGO_BIN_EXE_pillion");

conformance_suite!(|needs| Subject {
    driver: &DESCRIPTOR,
    broker: TestBroker::on(EventHubs::for_case(needs).await),
    binary: PILLION
});

mod in_order {
    use super::*;

    conformance_suite!(|needs| Subject {
        driver: &DESCRIPTOR,
        broker: TestBroker::on(EventHubs::for_case(needs).await).with_option("enableInOrderMessageDelivery", true),
        binary: PILLION
    });
}

mixed_fleet_suite!(provisioned().await);

/// daprd takes one partition every ten seconds, and until 1.18.5 skips what waits in one that has no checkpoint.
async fn provisioned() -> TestBroker {
    let broker = TestBroker::on(EventHubs::start().await);
    // One for each replica of a rolling swap, and so few that daprd takes only one from a lone Pillion.
    let topic = broker.create_topic("jobs", 3).await;
    for app_id in ["billing", "shipping", "worker"] {
        broker.open(&DESCRIPTOR).provision(&group(&topic, app_id)).await.unwrap();
    }
    broker
}

#[test]
fn the_page_lists_every_option() {
    assert_options_documented(&DESCRIPTOR, include_str!("../../../docs/brokers/eventhubs.md"));
}
