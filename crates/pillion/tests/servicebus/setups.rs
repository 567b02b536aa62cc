//! Two ways in which people run Dapr on Service Bus, with their files unchanged but for the endpoint.

use std::time::Duration;

use pillion_servicebus::TOPICS;
use pillion_testkit::conformance::QUIET;
use pillion_testkit::{Sidecar, Signal, TestApp, scratch_folder, subscription};
use serde_json::json;

use crate::access::{AUDIENCE, isolate};
use crate::{Bus, PILLION};

/// A component file of Container Apps, a managed identity, and a subscription in code.
#[tokio::test]
async fn a_model_pipeline_on_container_apps() {
    let (bus, identity, folder) = (Bus::start(&TOPICS).await, TestApp::start([]).await, scratch_folder());
    let token = bus.azure.entra_token(AUDIENCE, Duration::from_secs(3600));
    identity.serve("/msi/token", 200, json!({"access_token": token}).to_string());
    let file = folder.path().join("pubsub.yaml");
    let component = "componentType: pubsub.azure.servicebus.topics\nversion: v1\nmetadata:\n  - name: namespaceName\n    \
                     value: \"HOST\"\nscopes:\n  - ingest\n  - inference\n";
    std::fs::write(&file, component.replace("HOST", &bus.azure.address())).unwrap();
    let sidecar = |app_id| {
        isolate(Sidecar::builder(PILLION, app_id), &bus, &identity)
            .args(["--component", &format!("jobs={}", file.display())])
            .env("IDENTITY_ENDPOINT", format!("http://127.0.0.1:{}/msi/token", identity.port()))
            .env("IDENTITY_HEADER", "secret")
    };
    let wanted = json!({"pubsubname": "jobs", "topic": "inference-requested", "route": "/on-inference-requested"});
    let app = TestApp::start([wanted]).await;
    let (ingest, inference) = tokio::join!(sidecar("ingest").start(), sidecar("inference").app(&app).start());
    inference.subscribed("inference-requested").await;

    let job = json!({"jobId": "j1", "prompt": "Summarise this", "tenantId": "acme"});
    let reply = ingest.post("/v1.0/publish/jobs/inference-requested", "application/json", job.to_string()).await;
    assert_eq!(reply.status, 204, "{}", reply.text());
    let call = app.next_call().await;
    assert_eq!((call.path.as_str(), call.data()), ("/on-inference-requested", job));

    // Scaled in during the model call, which is paid for once.
    inference.signal(Signal::TERM);
    let _next = sidecar("inference").app(&app).start().await;
    app.expect_no_call(2 * QUIET).await;
    call.answer(200, "OK");
    assert!(inference.exited().await.success());
    bus.emptied("inference-requested/Subscriptions/inference").await;
    app.expect_no_call(QUIET).await;
}

/// Offline messages, competing consumers, one at a time, retries, and work that outlasts its lock.
#[tokio::test]
async fn a_queue_of_long_jobs() {
    let bus = Bus::start(&TOPICS).await.with("disableEntityManagement", false).with("maxConcurrentHandlers", 1);
    let bus = bus.with("handlerTimeoutInSec", 86400);
    // A short lock stands for a minute's lock under an hour's work.
    bus.azure.create(crate::JOBS, json!({"LockDuration": "PT3S"}));
    let publisher = bus.sidecar("publisher").start().await;
    for job in 0..4 {
        publisher.publish("jobs", job).await;
    }
    let apps = [TestApp::start([subscription("jobs")]).await, TestApp::start([subscription("jobs")]).await];
    let _first = bus.worker(&apps[0]).await;
    let long = apps[0].next_call().await;
    let _second = bus.worker(&apps[1]).await;
    let failing = apps[1].next_call().await;
    assert_eq!((long.data(), failing.data()), (json!(0), json!(1)));
    failing.answer(500, "oops");

    let mut handled = Vec::new();
    for _ in 0..3 {
        let call = apps[1].next_call().await;
        handled.push(call.data().as_u64().unwrap());
        call.succeed();
    }
    handled.sort();
    assert_eq!(handled, [1, 2, 3]);
    apps[1].expect_no_call(Duration::from_secs(6)).await;
    assert!(!long.is_abandoned());
    long.succeed();
    bus.emptied(crate::JOBS).await;
    assert_eq!(apps.each_ref().map(TestApp::most_at_once), [1, 1]);
}
