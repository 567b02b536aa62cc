//! Traces, metrics and logs.

use base64::prelude::{BASE64_STANDARD, Engine};
use pillion_telemetry::TraceContext;
use pillion_testkit::{TestApp, TestBroker, eventually, free_port};
use serde_json::Value;

use crate::grpc::*;
use crate::*;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
const CONTEXT: [(&str, &str); 3] = [("traceparent", PARENT), ("tracestate", "vendor=1"), ("baggage", "user=7")];

fn zipkin(port: u16) -> String {
    format!("tracing: {{samplingRate: '1', zipkin: {{endpointAddress: 'http://127.0.0.1:{port}/spans'}}}}")
}

async fn spans(collector: &TestApp, count: usize) -> Vec<Value> {
    let mut spans = Vec::new();
    while spans.len() < count {
        let call = collector.next_call().await;
        spans.extend(call.json().as_array().unwrap().iter().cloned());
        call.answer(202, "");
    }
    spans
}

async fn metrics(sidecar: &Sidecar) -> String {
    request(sidecar.metrics_port.unwrap(), "GET", "/metrics", &[], "").await.text()
}

#[tokio::test]
async fn the_callers_context_reaches_the_handler_with_or_without_an_envelope() {
    let (app, sidecar) = pair(in_memory()).await;
    for topic in ["jobs", "jobs?metadata.rawPayload=true"] {
        let reply = request(sidecar.http_port, "POST", &publish_path(topic), &CONTEXT, "{}").await;
        let call = app.next_call().await;
        assert_eq!(CONTEXT.map(|(name, _)| (name, call.header(name).unwrap())), CONTEXT);
        assert_eq!(reply.headers["traceparent"], PARENT);
        call.succeed();
    }
    assert_eq!(
        request(sidecar.http_port, "POST", &publish_path("jobs"), &[("baggage", "no value")], "").await.status,
        400
    );
}

/// The .NET and Java SDKs send their context in this form.
#[tokio::test]
async fn a_binary_context_travels_and_is_never_metadata() {
    let (app, sidecar) = pair(in_memory()).await;
    let mut call = tonic::Request::new(publication("jobs", JSON, "1"));
    let binary = BASE64_STANDARD.encode(TraceContext::parse(PARENT).unwrap().to_grpc_bin());
    call.metadata_mut().as_mut().insert("grpc-trace-bin", binary.parse().unwrap());
    client(&sidecar).publish_event(call).await.unwrap();
    let call = app.next_call().await;
    assert_eq!((&call.json()["traceparent"], call.header("grpc-trace-bin")), (&PARENT.into(), None));
}

#[tokio::test]
async fn spans_link_publisher_to_handler_and_a_bare_message_gets_a_root() {
    let collector = TestApp::start([]).await;
    let (builder, _file) = configured(in_memory().env("DAPR_API_TOKEN", "hunter2"), &zipkin(collector.port()));
    let (app, sidecar) = pair(builder).await;
    let headers = [CONTEXT[0], crate::access::TOKEN];
    let bulk = r#"[{"entryId":"1","event":1,"contentType":"application/json"}]"#;
    request(sidecar.http_port, "POST", &format!("/v1.0/publish/bulk/{PUBSUB}/jobs"), &headers, bulk).await;
    let call = app.next_call().await;
    let mut id = Value::from(&call.header("traceparent").unwrap()[36..52]);
    call.succeed();
    let spans = spans(&collector, 3).await;
    for kind in ["CLIENT", "PRODUCER", "CLIENT"] {
        let span = spans.iter().find(|span| span["id"] == id).unwrap();
        assert_eq!((&span["kind"], &span["traceId"]), (&kind.into(), &PARENT[3..35].into()));
        id = span["parentId"].clone();
    }
    assert!(id == PARENT[36..52] && !format!("{spans:?}").contains("hunter2"));

    let bare = format!("{}?metadata.cloudevent.traceparent=none", publish_path("jobs"));
    request(sidecar.http_port, "POST", &bare, &headers, "").await;
    let root = TraceContext::parse(app.next_call().await.header("traceparent").unwrap()).unwrap();
    assert_ne!(root.trace_id, TraceContext::parse(PARENT).unwrap().trace_id);
}

#[tokio::test]
async fn a_collector_that_is_down_or_silent_holds_nothing_up() {
    let silent = TestApp::start([]).await;
    for port in [free_port(), silent.port()] {
        let (builder, _file) = configured(in_memory(), &zipkin(port));
        let (app, sidecar) = pair(builder).await;
        for number in 0..300 {
            sidecar.publish("jobs", number).await;
            app.next_call().await.succeed();
        }
        sidecar.signal(pillion_testkit::Signal::TERM);
        assert!(sidecar.exited().await.success());
    }
}

#[tokio::test]
async fn a_sidecar_without_a_pubsub_says_so() {
    bare().start().await.logged("no pub/sub component is loaded").await;
}

#[tokio::test]
async fn a_component_that_cannot_start_is_counted_once() {
    let sidecar = in_memory().metrics().start().await;
    let write = |name: &str, text: String| std::fs::write(sidecar.resources().join(name), text).unwrap();
    write("cache.yaml", resource("Component", "cache", "type: pubsub.nothing, version: v1, metadata: []"));
    let series = r#"init_fail_total{app_id="app",component="pubsub.nothing",componentName="cache",reason="init"} 1"#;
    eventually("the failure", async || metrics(&sidecar).await.contains(series)).await;
    write("more.yaml", resource("Component", "more", "type: pubsub.in-memory, version: v1, metadata: []"));
    sidecar.logged("Component loaded: more").await;
    assert!(metrics(&sidecar).await.contains(series));
}

#[tokio::test]
async fn metrics_have_daprs_names_and_ours() {
    let broker = TestBroker::redis().await.with_option("concurrency", 1);
    let (builder, _file) = configured(bare().broker(&broker).metrics(), "metrics: {recordErrorCodes: true}");
    let (app, sidecar) = pair(builder).await;
    for number in 0..4 {
        sidecar.publish("jobs", number).await;
    }
    client(&sidecar).publish_event(publication("", JSON, "1")).await.unwrap_err();
    app.next_call().await.succeed();
    app.next_call().await.answer(404, "");
    let _running = app.next_call().await;

    let jobs = r#"app_id="app",component="pubsub",namespace="""#;
    let expected = [
        format!(r#"dapr_component_pubsub_egress_count{{{jobs},success="true",topic="jobs"}} 4"#),
        format!(
            r#"dapr_component_pubsub_ingress_count{{{jobs},process_status="success",status="success",topic="jobs"}} 1"#
        ),
        r#"dapr_http_server_request_count{app_id="app",method="POST",path="/v1.0/publish/pubsub/jobs",status="204"} 4"#
            .into(),
        r#"dapr_http_client_completed_count{app_id="app",method="POST",path="/jobs",status="404"} 1"#.into(),
        r#"grpc_server_method="/dapr.proto.runtime.v1.Dapr/PublishEvent",grpc_server_status="InvalidArgument"} 1"#
            .into(),
        r#"dapr_error_code_total{app_id="app",category="pubsub",error_code="ERR_TOPIC_NAME_EMPTY"} 1"#.into(),
        r#"dapr_runtime_component_init_total{app_id="app",component="pubsub.redis"} 1"#.into(),
        format!(r#"pillion_attempts_total{{{jobs},topic="jobs"}} 2"#),
        format!(r#"pillion_running_calls{{{jobs},topic="jobs"}} 1"#),
        r#"ending="parked",namespace="",reason="no-handler",topic="jobs"} 1"#.into(),
        format!(r#"pillion_backlog_messages{{{jobs},state="waiting",topic="jobs"}} 1"#),
        format!(r#"pillion_backlog_messages{{{jobs},state="dead",topic="jobs"}} 1"#),
    ];
    eventually("every series", async || {
        let text = metrics(&sidecar).await;
        let missing: Vec<_> =
            expected.iter().filter(|series| !text.lines().any(|line| line.ends_with(*series))).collect();
        println!("missing: {missing:?}");
        missing.is_empty()
    })
    .await;
    let refused = request(sidecar.metrics_port.unwrap(), "POST", "/", &[], "").await;
    assert_eq!((refused.status, refused.headers["allow"].to_str().unwrap()), (405, "GET, HEAD"));
}

#[tokio::test]
async fn after_a_reload_series_still_move_and_spans_still_leave() {
    let (first, second) = (TestApp::start([]).await, TestApp::start([]).await);
    let (builder, file) = configured(in_memory().metrics(), &zipkin(first.port()));
    let sidecar = builder.start().await;
    sidecar.publish("jobs", 1).await;
    spans(&first, 1).await;
    std::fs::write(&file, resource("Configuration", "settings", &zipkin(second.port()))).unwrap();
    let policy = "policies: {timeouts: {t: 5s}}, targets: {components: {pubsub: {outbound: {timeout: t}}}}";
    std::fs::write(sidecar.resources().join("r.yaml"), resource("Resiliency", "rules", policy)).unwrap();
    sidecar.answers("/v1.0/metadata", |reply| reply.json()["resiliencies"][0]["name"] == "rules").await;
    sidecar.publish("jobs", 2).await;
    spans(&second, 1).await;
    let text = metrics(&sidecar).await;
    let values = |name| {
        Vec::from_iter(text.lines().filter(|line| line.starts_with(name)).map(|line| line.rsplit(' ').next().unwrap()))
    };
    assert_eq!((values("dapr_component_pubsub_egress_count"), values("dapr_resiliency_count")), (vec!["2"], vec!["1"]));
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_repeats_are_limited() {
    let sidecar = in_memory().args(["--log-as-json"]).start().await;
    for _ in 0..300 {
        sidecar.publish("unread", 1).await;
    }
    let lines: Vec<Value> = sidecar.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["app_id"] == "app" && line["type"] == "log"));
    let warnings = lines.iter().filter(|line| line["level"] == "warning").count();
    assert!((1..100).contains(&warnings), "{warnings}");
}
