//! Every driver runs the one conformance suite.

use std::time::Duration;

use pillion_core::{Descriptor, Promise};
use pillion_testkit::conformance::Subject;
use pillion_testkit::redis_fleets::{RedisCluster, RedisSentinel};
use pillion_testkit::{TestBroker, assert_options_documented, conformance_suite, mixed_fleet_suite};

fn subject(driver: &'static Descriptor, broker: TestBroker) -> Subject {
    Subject { driver, broker, binary: env!("CARGO_BIN_EXE_pillion") }
}

mod redis {
    use super::*;

    conformance_suite!(subject(&pillion_redis::DESCRIPTOR, TestBroker::redis().await));
    mixed_fleet_suite!(TestBroker::redis().await.with_lease(Duration::from_secs(5)));
}

mod redis_sentinel_with_tls {
    use super::*;

    conformance_suite!(subject(&pillion_redis::DESCRIPTOR, TestBroker::on(RedisSentinel::start().await)));
}

mod redis_cluster {
    use super::*;

    conformance_suite!(|needs| subject(
        &pillion_redis::DESCRIPTOR,
        TestBroker::on(RedisCluster::for_case(needs).await)
    ));
    mixed_fleet_suite!(TestBroker::on(RedisCluster::start().await).with_lease(Duration::from_secs(5)));
}

mod sqlite {
    use super::*;

    conformance_suite!(subject(&pillion_sqlite::DESCRIPTOR, TestBroker::sqlite()));
}

mod in_memory {
    use super::*;

    conformance_suite!(subject(&pillion_memory::DESCRIPTOR, TestBroker::in_memory()));
}

#[test]
fn the_embedded_brokers_options_are_documented() {
    assert_options_documented(&pillion_sqlite::DESCRIPTOR, include_str!("../../../docs/brokers/sqlite.md"));
}

/// A new caveat waives cases, so it must not go unnoticed.
#[tokio::test]
async fn only_the_in_memory_broker_gives_up_promises() {
    assert_eq!(subject(&pillion_redis::DESCRIPTOR, TestBroker::redis().await).waived(), []);
    assert_eq!(subject(&pillion_sqlite::DESCRIPTOR, TestBroker::sqlite()).waived(), []);
    assert_eq!(subject(&pillion_memory::DESCRIPTOR, TestBroker::in_memory()).waived(), Promise::ALL);
}
