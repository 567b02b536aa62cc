//! The fault campaign. `docs/faults.md` has its command, its method and its results.

mod fleet;
mod history;
mod run;

use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Descriptor};
use pillion_testkit::{Proxy, RedisServer, TestBroker};

use self::run::campaign;

#[cfg(any(feature = "kafka", feature = "jetstream", feature = "eventhubs", feature = "gcp"))]
const NEEDS: pillion_testkit::Needs = pillion_testkit::Needs { restarts: true, drops: true, partitions: true };
const FULL_ROUNDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Contender {
    Pillion,
    PillionWithKey,
    Daprd,
    ExpertDaprd,
}

/// A broker that is itself set to lose nothing.
struct Arena {
    broker: TestBroker,
    driver: &'static Descriptor,
    /// For a backend that has none of its own.
    proxy: Option<Proxy>,
    /// What an expert adds to daprd's component.
    expert: &'static [(&'static str, &'static str)],
}

impl Arena {
    fn new(broker: TestBroker, driver: &'static Descriptor) -> Self {
        Self { broker, driver, proxy: None, expert: &[] }
    }

    fn open(&self) -> Arc<dyn Broker> {
        self.broker.open(self.driver)
    }

    fn recovery(&self) -> Duration {
        self.open().profile().recovery.expect("a durable broker")
    }

    async fn cut_connections(&self) {
        match &self.proxy {
            Some(proxy) => proxy.drop_connections(),
            None => self.broker.backend().drop_connections().await,
        }
    }
}

async fn sqlite() -> Arena {
    Arena::new(TestBroker::sqlite(), &pillion_sqlite::DESCRIPTOR)
}

async fn redis() -> Arena {
    let server = RedisServer::start().await;
    let proxy = Proxy::to(server.port());
    let broker = TestBroker::on_redis(server).with_option("redisHost", proxy.address());
    Arena {
        proxy: Some(proxy),
        expert: &[("processingTimeout", "20s")],
        ..Arena::new(broker, &pillion_redis::DESCRIPTOR)
    }
}

#[cfg(feature = "rabbitmq")]
async fn rabbitmq() -> Arena {
    use pillion_testkit::rabbitmq::{Rabbit, Version};
    let expert = &[
        ("deletedWhenUnused", "false"),
        ("deliveryMode", "2"),
        ("publisherConfirm", "true"),
        ("requeueInFailure", "true"),
        ("prefetchCount", "16"),
    ];
    Arena {
        expert,
        ..Arena::new(TestBroker::on(Rabbit::alone(Version::Four).await.behind_proxy()), &pillion_rabbitmq::DESCRIPTOR)
    }
}

#[cfg(feature = "kafka")]
async fn kafka() -> Arena {
    let broker = TestBroker::on(pillion_testkit::kafka::Kafka::for_case(NEEDS).await);
    Arena {
        expert: &[("initialOffset", "oldest"), ("sessionTimeout", "30s"), ("heartbeatInterval", "9s")],
        ..Arena::new(broker, &pillion_kafka::DESCRIPTOR)
    }
}

#[cfg(feature = "jetstream")]
async fn jetstream() -> Arena {
    let broker = TestBroker::on(pillion_testkit::jetstream::NatsServer::for_case(NEEDS).await);
    let expert = &[("durableName", "worker"), ("queueGroupName", "all"), ("ackWait", "20s"), ("maxAckPending", "48")];
    Arena { expert, ..Arena::new(broker, &pillion_jetstream::DESCRIPTOR) }
}

#[cfg(feature = "servicebus")]
async fn servicebus() -> Arena {
    let broker = pillion_testkit::azure::ServiceBus::topics_made_beforehand(&["worker"]).await;
    Arena { expert: &[("maxActiveMessages", "16")], ..Arena::new(broker, &pillion_servicebus::TOPICS) }
}

#[cfg(feature = "eventhubs")]
async fn eventhubs() -> Arena {
    let broker = TestBroker::on(pillion_testkit::azure::EventHubs::for_case(NEEDS).await);
    Arena { expert: &[("enableInOrderMessageDelivery", "true")], ..Arena::new(broker, &pillion_eventhubs::DESCRIPTOR) }
}

#[cfg(feature = "gcp")]
async fn gcp() -> Arena {
    let broker = TestBroker::on(pillion_testkit::gcp::PubSub::for_case(NEEDS).await.expect("Google's emulator"));
    Arena { expert: &[("maxOutstandingMessages", "16")], ..Arena::new(broker, &pillion_gcp::DESCRIPTOR) }
}

macro_rules! campaigns {
    ($(#[$all:meta])* $name:ident: $arena:ident, $rounds:expr; $($(#[$each:meta])* $test:ident: $contender:ident),+) => {
        $(#[$all])*
        mod $name {
            $(
                #[tokio::test]
                $(#[$each])*
                async fn $test() {
                    crate::campaign(crate::$arena().await, crate::Contender::$contender, $rounds).await;
                }
            )+
        }
    };
    ($(#[$all:meta])* $arena:ident) => {
        campaigns!($(#[$all])* $arena: $arena, crate::FULL_ROUNDS;
            #[ignore = "takes minutes"] pillion: Pillion,
            #[ignore = "takes minutes"] pillion_with_key: PillionWithKey,
            #[ignore = "needs the path of a daprd in PILLION_PEER"] daprd: Daprd,
            #[ignore = "needs the path of a daprd in PILLION_PEER"] daprd_expert: ExpertDaprd);
    };
}

campaigns!(short_sqlite: sqlite, 1; pillion: Pillion, pillion_with_key: PillionWithKey);
campaigns!(short_redis: redis, 1; pillion: Pillion, pillion_with_key: PillionWithKey);

campaigns!(sqlite: sqlite, crate::FULL_ROUNDS;
    #[ignore = "takes minutes"] pillion: Pillion,
    #[ignore = "takes minutes"] pillion_with_key: PillionWithKey);
campaigns!(redis);
campaigns!(
    #[cfg(feature = "rabbitmq")]
    rabbitmq
);
campaigns!(
    #[cfg(feature = "kafka")]
    kafka
);
campaigns!(
    #[cfg(feature = "jetstream")]
    jetstream
);
campaigns!(
    #[cfg(feature = "servicebus")]
    servicebus
);
campaigns!(
    #[cfg(feature = "eventhubs")]
    eventhubs
);
campaigns!(
    #[cfg(feature = "gcp")]
    gcp
);
