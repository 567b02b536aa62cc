//! What an app is sent, and what its answers mean.

use pillion_testkit::{PUBSUB, TestApp, subscription};
use serde_json::json;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::grpc::*;
use crate::*;

fn with_dead_letters(topic: &str) -> [serde_json::Value; 2] {
    let mut entry = subscription(topic);
    entry["deadLetterTopic"] = "dead".into();
    [entry, subscription("dead")]
}

#[tokio::test]
async fn each_http_answer_ends_as_documented() {
    let app = TestApp::start(with_dead_letters("jobs")).await;
    let sidecar = in_memory().app(&app).start().await;
    for (status, body, reason) in [
        (200, "", None),
        (204, "", None),
        (200, "done", None),
        (200, r#"{"status":7}"#, None),
        (200, r#"{"status":""}"#, None),
        (201, r#"{"Status":"SUCCESS"}"#, None),
        (200, r#"{"STATUS":"DROP"}"#, Some("dropped")),
        (200, r#"{"status":"RETRY"}"#, Some("failed")),
        (200, r#"{"status":"ok"}"#, Some("unknown-status")),
        (303, "", Some("failed")),
        (500, "out of\r\nmemory", Some("failed")),
        (404, "", Some("no-handler")),
    ] {
        sidecar.publish("jobs", body).await;
        let call = app.next_call().await;
        assert_eq!(call.path, "/jobs", "the answer before {status} {body} made a dead letter");
        call.answer(status, body);
        let Some(reason) = reason else { continue };
        let letter = app.next_call().await;
        let record = ["reason", "topic", "attempts"].map(|field| letter.header(&format!("pillion-dead-{field}")));
        assert_eq!((letter.data(), record), (body.into(), [Some(reason), Some("jobs"), Some("1")]));
        assert!(status != 500 || letter.header("pillion-dead-response") == Some("HTTP 500 out of%0D%0Amemory"));
        letter.succeed();
    }
}

#[tokio::test]
async fn a_404_for_a_bulk_is_dead_lettered() {
    let mut entries = with_dead_letters("jobs");
    entries[0]["bulkSubscribe"] = json!({ "enabled": true, "maxAwaitDurationMs": 1 });
    let app = TestApp::start(entries).await;
    let sidecar = in_memory().app(&app).start().await;
    sidecar.publish("jobs", 1).await;
    app.next_call().await.answer(404, "");
    assert_eq!(app.next_call().await.header("pillion-dead-reason"), Some("no-handler"));
}

#[tokio::test]
async fn asking_for_a_pause_costs_no_attempt() {
    let (app, sidecar) = pair(in_memory()).await;
    sidecar.publish("jobs", 1).await;
    for (status, wait) in [(429, "1"), (503, "Wed, 21 Oct 2015 07:28:00 GMT")] {
        app.next_call()
            .await
            .respond(http::Response::builder().status(status).header("retry-after", wait).body("").unwrap());
    }
    assert_eq!(app.next_call().await.header("pillion-attempt"), Some("1"));

    let app = GrpcApp::start([topic("jobs")]).await;
    let sidecar = in_memory().app_at(app.port, "grpc").start().await;
    sidecar.publish("jobs", 1).await;
    let later =
        Status::with_error_details(Code::ResourceExhausted, "quota", ErrorDetails::with_retry_info(Some(QUIET)));
    for (attempt, status) in [("1", later), ("1", Status::internal("oops")), ("2", Status::unimplemented("no handler"))]
    {
        let call = app.next_call().await;
        assert_eq!([call.header("pillion-attempt"), call.header("metadata.pillion-attempt")], [Some(attempt); 2]);
        call.answer.send(Err(status)).unwrap();
    }
    sidecar.logged("parked a message as no-handler").await;
}

fn awkward_publication() -> PublishEventRequest {
    let metadata = [
        ("fine", "é"),
        ("two words", "x"),
        ("lines", "a\r\nInjected: b"),
        ("Content-Length", "1"),
        ("transfer-encoding", "chunked"),
        ("host", "elsewhere"),
        ("dapr-api-token", "forged"),
        ("pillion-attempt", "9"),
        ("grpc-timeout", "1n"),
        ("key-bin", "!"),
        ("huge", &"x".repeat(200_000)),
    ];
    PublishEventRequest {
        metadata: metadata.map(|(key, value)| (key.into(), value.into())).into(),
        ..publication("jobs", JSON, "123")
    }
}

#[tokio::test]
async fn metadata_that_no_header_can_carry_blocks_nothing() {
    let (app, sidecar) = pair(in_memory().env("APP_API_TOKEN", "secret")).await;
    client(&sidecar).publish_event(awkward_publication()).await.unwrap();
    let call = app.next_call().await;
    assert_eq!((call.data(), call.headers["fine"].as_bytes()), (123.into(), "é".as_bytes()));
    let names = ["lines", "injected", "dapr-grpc-timeout", "key-bin", "huge", "dapr-api-token", "pillion-attempt"];
    let expected = [Some("a%0D%0AInjected: b"), None, Some("1n"), None, None, Some("secret"), Some("1")];
    assert_eq!(names.map(|name| call.header(name)), expected);
    sidecar.logged("key=huge").await;

    let app = GrpcApp::start([topic("jobs")]).await;
    let sidecar = in_memory().app_at(app.port, "grpc").env("APP_API_TOKEN", "secret").start().await;
    client(&sidecar).publish_event(awkward_publication()).await.unwrap();
    let call = app.next_call().await;
    assert_eq!((names.map(|name| call.header(name)), call.header("fine")), (expected, Some("%C3%A9")));
    call.say(Verdict::Success);
    app.expect_no_call().await;
}

#[tokio::test]
async fn json_from_a_producer_without_dapr_is_a_grpc_apps_data() {
    let app = GrpcApp::start([topic("jobs")]).await;
    let sidecar = in_memory().app_at(app.port, "grpc").start().await;
    let foreign = r#"{"id": "7", "data": 1}"#;
    sidecar.post(&publish_path("jobs?metadata.rawPayload=true"), JSON, foreign).await;
    let event = app.next_call().await.say(Verdict::Success);
    assert_eq!((&*event.data, &*event.data_content_type), (foreign.as_bytes(), JSON));
}

#[tokio::test]
async fn odd_attributes_are_delivered_singly_and_in_bulk() {
    let bulk_subscribe = Some(BulkSubscribeConfig { enabled: true, max_messages_count: 1, max_await_duration_ms: 1 });
    let app = GrpcApp::start([topic("jobs"), TopicSubscription { bulk_subscribe, ..topic("bulk") }]).await;
    let sidecar = in_memory().app_at(app.port, "grpc").start().await;
    let deep = format!("{}{}", "[".repeat(100), "]".repeat(100));
    let own = format!(
        r#"{{"specversion":"1.0","data":1,"traceid":5,"traceparent":{{}},"serial":9007199254740993,"deep":{deep}}}"#
    );
    for topic in ["jobs", "bulk"] {
        sidecar.post(&publish_path(topic), "application/cloudevents+json", own.clone()).await;
    }
    let event = app.next_call().await.say(Verdict::Success);
    assert_eq!([extension(&event, "serial"), extension(&event, "deep")], [Some("9007199254740993"), Some(&*deep)]);
    assert_eq!(app.next_bulk().await.succeed().len(), 1);
}

#[tokio::test]
async fn the_apps_limit_holds_for_grpc_and_streams_together() {
    let app = GrpcApp::start([topic("jobs")]).await;
    let sidecar = in_memory().app_at(app.port, "grpc").args(["--app-max-concurrency", "1"]).start().await;
    let mut stream = Stream::open(&sidecar, "streamed", &[]).await.unwrap();
    sidecar.publish("streamed", 1).await;
    let running = stream.next_event().await;
    sidecar.publish("jobs", 2).await;
    app.expect_no_call().await;
    stream.answer(&running, Verdict::Success);
    assert_eq!(app.next_call().await.say(Verdict::Success).data, "2");
}

/// The .NET and Java SDKs write keys in camel case, and `null` for what is unset.
#[tokio::test]
async fn subscriptions_in_dotnets_shape_work_and_a_bad_one_stops_no_other() {
    let rules = json!([{ "match": "event.data > 5", "path": "big jobs/" }]);
    let app = TestApp::start([
        json!({ "pubsubName": PUBSUB, "topic": "broken", "routes": { "rules": [{ "match": "event.(", "path": "x" }] } }),
        json!({ "pubsubName": PUBSUB, "topic": [7], "route": "x" }),
        json!({
            "pubsubName": PUBSUB, "topic": "jobs", "route": null, "routes": { "rules": rules, "default": "small?v=1" },
            "deadLetterTopic": null, "bulkSubscribe": null, "metadata": { "rawPayload": "false", "maxConcurrency": 1 },
        }),
    ])
    .await;
    let sidecar = in_memory().app(&app).start().await;
    for (data, path) in [(9, "/big%20jobs"), (1, "/small?v=1")] {
        sidecar.publish("jobs", data).await;
        let call = app.next_call().await;
        assert_eq!(call.path, path);
        call.succeed();
    }
    sidecar.logged("routing rule 1").await;
    sidecar.logged("entry 2 of /dapr/subscribe: topic has an invalid value").await;
}
