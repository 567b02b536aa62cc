//! Publishing: envelopes, metadata, errors and limits.

use pillion_testkit::{PUBSUB, Signal, TestBroker};
use serde_json::json;
use tonic::Code;
use tonic_types::StatusExt;

use crate::grpc::*;
use crate::*;

#[tokio::test]
async fn the_envelope_has_daprs_keys_and_takes_overrides() {
    let (app, sidecar) = pair(in_memory()).await;
    let path = publish_path(
        "jobs?metadata.cloudevent.id=7&metadata.CloudEvent.Type=job&metadata.tenant=a+b&metadata.tenant=c&x=y",
    );
    assert_eq!(sidecar.post(&path, JSON, "{}").await.status, 204);
    let call = app.next_call().await;
    let mut event = call.json();
    assert!(event["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    let expected = json!({
        "data": {}, "datacontenttype": JSON, "id": "7", "source": "app", "specversion": "1.0", "type": "job", "time": null,
        "traceid": "", "traceparent": "", "tracestate": "", "pubsubname": PUBSUB, "topic": "jobs",
    });
    assert_eq!(event, expected);
    let headers = ["content-type", "tenant", "x", "pubsubname", "pillion-attempt"].map(|name| call.header(name));
    assert_eq!(headers, [Some("application/cloudevents+json"), Some("a b"), None, Some(PUBSUB), Some("1")]);
}

#[tokio::test]
async fn a_bulk_requests_metadata_reaches_every_entry_under_a_namespace() {
    let broker = TestBroker::redis().await.with_option("consumerID", "{namespace}").with_option("concurrency", 1);
    let (app, sidecar) = pair(bare().broker(&broker).env("NAMESPACE", "prod")).await;
    let entries = json!([
        { "entryID": "a", "event": 1, "contentType": JSON },
        { "EntryId": "b", "event": 2, "contenttype": JSON, "metadata": { "tenant": "own" } },
    ]);
    let path = format!("/v1.0-alpha1/publish/bulk/{PUBSUB}/jobs?metadata.tenant=shared&metadata.ttlInSeconds=600");
    assert_eq!(sidecar.post(&path, JSON, entries.to_string()).await.status, 204);
    sidecar.publish("jobs", 3).await;
    for (data, tenant) in [(1, Some("shared")), (2, Some("own")), (3, None)] {
        let call = app.next_call().await;
        assert_eq!(
            (call.data(), call.header("tenant"), call.json()["expiration"].is_string()),
            (data.into(), tenant, data < 3)
        );
        call.succeed();
    }
    let mut broker = broker;
    assert_eq!(broker.server().unwrap().command::<u32>(&["XLEN", "prodjobs"]).await, 3);
}

#[tokio::test]
async fn http_errors_have_daprs_codes_and_publish_nothing() {
    let (app, sidecar) = pair(bare().broker(&TestBroker::in_memory().with_option("allowedTopics", "jobs"))).await;
    let bulk = format!("/v1.0/publish/bulk/{PUBSUB}/jobs");
    let good = r#"{"entryId":"1","event":1,"contentType":"application/json"}"#;
    for (path, content_type, body, status, code, reason) in [
        ("/v1.0/publish/nope/jobs", JSON, "1".into(), 404, "ERR_PUBSUB_NOT_FOUND", "NOT_FOUND"),
        (&publish_path("other"), JSON, "1".into(), 403, "ERR_PUBSUB_FORBIDDEN", "FORBIDDEN"),
        (
            &publish_path("jobs?metadata.rawPayload=maybe"),
            JSON,
            "1".into(),
            400,
            "ERR_PUBSUB_REQUEST_METADATA",
            "METADATA_DESERIALIZATION",
        ),
        (
            &publish_path("jobs?metadata.deliverAfter=5s"),
            JSON,
            "1".into(),
            400,
            "ERR_PUBSUB_REQUEST_METADATA",
            "METADATA_DESERIALIZATION",
        ),
        (
            &publish_path("jobs"),
            "application/cloudevents+json",
            "[".into(),
            400,
            "ERR_PUBSUB_CLOUD_EVENTS_SER",
            "CLOUD_EVENT_CREATION",
        ),
        (&bulk, JSON, "{}".into(), 400, "ERR_PUBSUB_EVENTS_SER", "UNMARSHAL_EVENTS"),
        (&bulk, JSON, format!("[{good},{good}]"), 400, "ERR_PUBSUB_EVENTS_SER", "MARSHAL_EVENTS"),
        (
            &bulk,
            JSON,
            format!(r#"[{good},{{"entryId":"2","event":1,"contentType":"text/plain"}}]"#),
            400,
            "ERR_PUBSUB_EVENTS_SER",
            "MARSHAL_ENVELOPE",
        ),
    ] {
        let reply = sidecar.post(path, content_type, body).await;
        let error = reply.json();
        let info = error["details"].as_array().unwrap().last().unwrap();
        assert_eq!(
            (reply.status, &error["errorCode"], &info["reason"]),
            (status, &json!(code), &json!(format!("DAPR_PUBSUB_{reason}")))
        );
    }
    assert_eq!(
        sidecar.post(&format!("/v1.0/publish/{PUBSUB}"), JSON, "1").await.json()["errorCode"],
        "ERR_DIRECT_INVOKE"
    );
    app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn grpc_errors_have_daprs_codes_and_details() {
    let sidecar = bare().broker(&TestBroker::in_memory().with_option("allowedTopics", "jobs")).start().await;
    for (pubsub, topic, code, reason, message) in [
        ("", "jobs", Code::InvalidArgument, "NAME_EMPTY", "pubsub name is empty"),
        ("nope", "jobs", Code::InvalidArgument, "NOT_FOUND", "pubsub nope is not found"),
        (PUBSUB, "", Code::InvalidArgument, "TOPIC_NAME_EMPTY", "topic is empty in pubsub pubsub"),
        (PUBSUB, "other", Code::PermissionDenied, "FORBIDDEN", "topic other is not allowed for app id app"),
    ] {
        let metadata = [("large".into(), "x".repeat(100_000))].into();
        let request = PublishEventRequest { pubsub_name: pubsub.into(), metadata, ..publication(topic, JSON, "1") };
        let status = client(&sidecar).publish_event(request).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, message));
        assert_eq!(status.get_details_error_info().unwrap().reason, format!("DAPR_PUBSUB_{reason}"));
        assert_eq!(status.get_details_resource_info().is_some(), reason != "NOT_FOUND");
    }
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_by_name_and_the_rest_goes_on() {
    let (app, sidecar) = pair(in_memory().args(["--max-body-size", "1Mi"])).await;
    let reply = sidecar.post(&publish_path("jobs"), "text/plain", vec![b'x'; 8 << 20]).await;
    assert!(reply.status == 413 && reply.text().contains("--max-body-size"), "{reply:?}");
    let status = client(&sidecar).publish_event(publication("jobs", "", vec![0; 2 << 20])).await.unwrap_err();
    assert!(status.code() == Code::ResourceExhausted && status.message().contains("--max-body-size"), "{status:?}");
    let entries =
        (0..100_001).map(|id| BulkPublishRequestEntry { entry_id: format!("{id:x}"), ..Default::default() }).collect();
    let bulk = BulkPublishRequest { pubsub_name: PUBSUB.into(), topic: "jobs".into(), entries, ..Default::default() };
    assert!(client(&sidecar).bulk_publish_event(bulk).await.unwrap_err().message().contains("100000 entries"));
    assert_eq!(
        request(sidecar.http_port, "GET", "/v1.0/metadata", &[("large", &"x".repeat(70_000))], "").await.status,
        431
    );

    // Depth costs nothing, since the payload is never built into a tree.
    let deep = format!("{}{}", "[".repeat(1 << 19), "]".repeat(1 << 19));
    assert_eq!(sidecar.post(&publish_path("jobs"), JSON, deep.clone()).await.status, 204);
    assert!(app.next_call().await.body.starts_with(format!(r#"{{"data":{deep},"#).as_bytes()));
}

#[tokio::test]
async fn a_failed_bulk_publish_names_its_entries() {
    let mut broker = TestBroker::redis().await;
    let policy = "policies: {timeouts: {short: 200ms}}, targets: {components: {pubsub: {outbound: {timeout: short}}}}";
    let sidecar = bare().broker(&broker).resource("r.yaml", resource("Resiliency", "r", policy)).start().await;
    broker.server().unwrap().process().signal(Signal::STOP);

    let body = json!([{ "entryId": "a", "event": 1, "contentType": JSON }]).to_string();
    let reply = sidecar.post(&format!("/v1.0/publish/bulk/{PUBSUB}/jobs"), JSON, body).await;
    let failed = &reply.json()["failedEntries"][0];
    assert_eq!((reply.status, &failed["entryId"], &failed["entryID"]), (500, &json!("a"), &json!("a")));
    let entries = vec![BulkPublishRequestEntry { entry_id: "b".into(), ..Default::default() }];
    let bulk = BulkPublishRequest { pubsub_name: PUBSUB.into(), topic: "jobs".into(), entries, ..Default::default() };
    let status = client(&sidecar).bulk_publish_event_alpha1(bulk).await.unwrap_err();
    assert!(
        status.code() == Code::Internal && status.message().contains(r#"1 of 1 entries failed: ["b"]"#),
        "{status:?}"
    );
}

/// The .NET SDK uses bulk publish only if reflection lists the method.
#[tokio::test]
async fn reflection_describes_the_dapr_service() {
    use prost::Message;
    use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
    use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
    use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_client::ServerReflectionClient};

    let sidecar = in_memory().start().await;
    let message_request = Some(MessageRequest::FileContainingSymbol("dapr.proto.runtime.v1.Dapr".into()));
    let questions = futures_util::stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
    let mut answers = ServerReflectionClient::with_origin(channel(), origin(sidecar.grpc_port))
        .server_reflection_info(questions)
        .await
        .unwrap()
        .into_inner();
    let Some(MessageResponse::FileDescriptorResponse(files)) =
        answers.message().await.unwrap().unwrap().message_response
    else {
        panic!("no file")
    };
    let file = prost_types::FileDescriptorProto::decode(&*files.file_descriptor_proto[0]).unwrap();
    assert!(file.service[0].method.iter().any(|method| method.name() == "BulkPublishEvent"));
}
