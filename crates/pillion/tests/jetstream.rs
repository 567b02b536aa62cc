//! `pubsub.jetstream` through the binary.
#![cfg(feature = "jetstream")]

use pillion_testkit::conformance::Subject;
use pillion_testkit::jetstream::NatsServer;
use pillion_testkit::{Certificates, Sidecar, TestApp, TestBroker, conformance_suite, mixed_fleet_suite, subscription};

fn subject(broker: TestBroker) -> Subject {
    Subject { driver: &pillion_jetstream::DESCRIPTOR, broker, binary: env!("CARGO_BIN_EXE_pillion") }
}

conformance_suite!(|needs| subject(TestBroker::on(NatsServer::for_case(needs).await)));

/// The form of the component that daprd's replicas share.
fn pushed(server: NatsServer, durable_name: &str) -> TestBroker {
    TestBroker::on(server).with_option("durableName", durable_name).with_option("queueGroupName", "all")
}

// With the default lease: daprd repeats what waits in its buffer for longer than one.
mixed_fleet_suite!(pushed(NatsServer::start().await, "{appID}"));

/// The profile gives up fair sharing there, which would waive cases that hold all the same.
mod on_a_push_consumer {
    use super::*;

    conformance_suite!(@sidecars needs, subject(pushed(NatsServer::for_case(needs).await, "worker")),
        replicas_compete_for_messages [],
        a_limit_of_one_is_one_at_a_time [],
        a_job_may_outlast_many_leases [],
        a_late_replica_shares_the_backlog [],
        draining_repeats_nothing_and_handlers_can_publish [],
        a_broker_restart_under_load_loses_nothing [] restarts,
        dropped_connections_under_load_lose_nothing [] drops,
        a_broken_envelope_is_parked_and_others_go_on [],
        a_dead_letter_topic_is_kept_for_a_later_subscriber [],
    );
}

/// Roots come from the environment, so this needs a process of its own.
#[tokio::test]
async fn tls_needs_a_trusted_server_and_presents_the_client_certificate() {
    let mut server = NatsServer::start().await;
    server.add_stream("JOBS", &["jobs"]).await;
    let Certificates { authority, server_cert, server_key, client_cert, client_key, .. } = &Certificates::generate();
    let (cert, key, roots) = (&server_cert.path, &server_key.path, &authority.path);
    server
        .restart_with(&format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {roots:?}, verify: true }}"))
        .await;
    let url = format!("tls://127.0.0.1:{}", server.port());
    let broker = TestBroker::on(server).with_option("natsURL", url);
    let sidecar = |broker: &TestBroker| Sidecar::builder(env!("CARGO_BIN_EXE_pillion"), "worker").broker(broker);
    sidecar(&broker).spawn().logged("is not trusted").await;
    sidecar(&broker).env("SSL_CERT_FILE", roots).spawn().logged("cannot connect to NATS").await;

    let broker =
        broker.with_option("tls_client_cert", &client_cert.path).with_option("tls_client_key", &client_key.path);
    let app = TestApp::start([subscription("jobs")]).await;
    let trusting = sidecar(&broker).env("SSL_CERT_FILE", roots).app(&app).start().await;
    trusting.publish("jobs", 7).await;
    assert_eq!(app.next_call().await.data(), 7);
}
