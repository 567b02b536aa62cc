//! Each exporter against a collector that the test starts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use pillion_config::{Otlp, Tracing};
use pillion_telemetry::{LogOptions, LogOutput, SpanKind, TraceContext, Tracer, init_logs};
use prost::Message;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;

const PARENT: TraceContext = TraceContext { trace_id: 0xab, span_id: 0xcd, flags: 1 };

struct Collector {
    address: String,
    requests: mpsc::UnboundedReceiver<Request<Bytes>>,
    /// Requests are answered once this is closed.
    stall: Arc<Semaphore>,
}

impl Collector {
    async fn stalled(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (seen, requests) = mpsc::unbounded_channel();
        let stall = Arc::new(Semaphore::new(0));
        let collector = Self { address: listener.local_addr().unwrap().to_string(), requests, stall: stall.clone() };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                match &tls {
                    None => drop(tokio::spawn(serve(stream, seen.clone(), stall.clone()))),
                    Some(tls) => {
                        if let Ok(stream) = tls.accept(stream).await {
                            tokio::spawn(serve(stream, seen.clone(), stall.clone()));
                        }
                    }
                }
            }
        });
        collector
    }

    async fn start(tls: Option<TlsAcceptor>) -> Self {
        let collector = Self::stalled(tls).await;
        collector.stall.close();
        collector
    }

    async fn next(&mut self) -> Request<Bytes> {
        tokio::time::timeout(Duration::from_secs(60), self.requests.recv()).await.unwrap().unwrap()
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    seen: mpsc::UnboundedSender<Request<Bytes>>,
    stall: Arc<Semaphore>,
) {
    let answer = service_fn(move |request: Request<Incoming>| {
        let (seen, stall) = (seen.clone(), stall.clone());
        async move {
            let (head, body) = request.into_parts();
            let _ = seen.send(Request::from_parts(head, body.collect().await.unwrap().to_bytes()));
            let _ = stall.acquire().await;
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new().with_trailers(async { Some(Ok(trailers)) })))
        }
    });
    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), answer).await;
}

fn otlp(endpoint: &str, grpc: bool, secure: bool) -> Tracing {
    let headers = [("x-key", "hunter2")].into_iter().collect();
    let otlp = Otlp { endpoint: endpoint.into(), grpc, secure, headers, timeout: Duration::from_secs(60) };
    Tracing { otlp: Some(otlp), ..Tracing::default() }
}

fn fail_a_job(tracer: &Tracer) -> TraceContext {
    let span = tracer.start(Some(PARENT));
    let context = span.context();
    assert!(span.is_recorded());
    span.finish("pubsub/jobs".into(), SpanKind::Client, vec![("k".into(), "v".into())], Some("HTTP 500".into()));
    context
}

fn text(attribute: &KeyValue) -> (&str, &str) {
    let Some(Value::StringValue(value)) = &attribute.value.as_ref().unwrap().value else { panic!("{attribute:?}") };
    (&attribute.key, value)
}

#[tokio::test]
async fn otlp_carries_the_span_over_http_and_grpc() {
    for (grpc, base, path) in [
        (false, "", "/v1/traces"),
        (false, "/otlp/", "/otlp/v1/traces"),
        (false, "/v1/traces", "/v1/traces"),
        (true, "", "/opentelemetry.proto.collector.trace.v1.TraceService/Export"),
    ] {
        let mut collector = Collector::start(None).await;
        let tracer = Tracer::new("worker", &otlp(&format!("{}{base}", collector.address), grpc, false));
        let context = fail_a_job(&tracer);
        tracer.flush().await;

        let request = collector.next().await;
        assert_eq!((request.uri().path(), request.headers()["x-key"].as_bytes()), (path, &b"hunter2"[..]));
        let (frame, body) = request.body().split_at(if grpc { 5 } else { 0 });
        assert!(!grpc || frame == [&[0], &(body.len() as u32).to_be_bytes()[..]].concat());
        let batch = &ExportTraceServiceRequest::decode(body).unwrap().resource_spans[0];
        assert_eq!(text(&batch.resource.as_ref().unwrap().attributes[0]), ("service.name", "worker"));
        let span = &batch.scope_spans[0].spans[0];
        assert_eq!((span.name.as_str(), span.kind, text(&span.attributes[0])), ("pubsub/jobs", 3, ("k", "v")));
        assert_eq!(span.trace_id, PARENT.trace_id.to_be_bytes());
        assert_eq!(span.parent_span_id, PARENT.span_id.to_be_bytes());
        assert_eq!(span.span_id, context.span_id.to_be_bytes());
        assert_eq!(span.status.as_ref().map(|status| (status.code, status.message.as_str())), Some((2, "HTTP 500")));
    }
}

#[tokio::test]
async fn zipkin_gets_what_a_dropped_tracer_left() {
    let mut collector = Collector::start(None).await;
    let zipkin = Some(format!("http://me:p%40ss@{}/api/v2/spans", collector.address));
    let resource = vec![("service.name".into(), "renamed".into())];
    fail_a_job(&Tracer::new("worker", &Tracing { zipkin, resource, ..Tracing::default() }));

    let request = collector.next().await;
    assert_eq!(request.uri().path(), "/api/v2/spans");
    assert_eq!(request.headers()["authorization"], "Basic bWU6cEBzcw==");
    let span = &serde_json::from_slice::<serde_json::Value>(request.body()).unwrap()[0];
    assert_eq!(span["traceId"], "000000000000000000000000000000ab");
    assert_eq!(span["parentId"], "00000000000000cd");
    assert_eq!(span["localEndpoint"], json!({"serviceName": "renamed"}));
    assert_eq!([&span["kind"], &span["tags"]["k"], &span["tags"]["error"]], ["CLIENT", "v", "HTTP 500"]);
}

#[tokio::test]
async fn a_stalled_collector_costs_spans_and_no_memory() {
    let mut collector = Collector::stalled(None).await;
    let tracer = Tracer::new("worker", &otlp(&collector.address, false, false));
    fail_a_job(&tracer);
    tracer.flush().await;
    collector.next().await;
    for _ in 0..20_000 {
        fail_a_job(&tracer);
    }
    tracer.flush().await;

    collector.stall.close();
    let mut kept = 0;
    while kept < 4096 {
        let batch = ExportTraceServiceRequest::decode(collector.next().await.into_body()).unwrap();
        kept += batch.resource_spans[0].scope_spans[0].spans.len();
    }
    tracer.flush().await;
    assert!(kept == 4096 && collector.requests.is_empty());
}

/// The roots come from the environment and the logger is global, so the exporter runs in a child process.
#[tokio::test]
async fn tls_needs_a_trusted_certificate_and_failures_are_logged_once() {
    if let Ok(address) = std::env::var("COLLECTOR") {
        init_logs(LogOptions { outputs: vec![LogOutput::Stderr], ..LogOptions::default() }).unwrap();
        let tracer = Tracer::new("worker", &Tracing { stdout: true, ..otlp(&address, true, true) });
        for _ in 0..10 {
            fail_a_job(&tracer);
            tracer.flush().await;
        }
        return;
    }
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    #[allow(deprecated, reason = "the only provider that is built in")]
    let tls = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![ours.cert.der().clone()], ours.signing_key.serialize_der().try_into().unwrap());
    let collector = Collector::start(Some(Arc::new(tls.unwrap()).into())).await;

    for (root, trusted) in [(other, false), (ours, true)] {
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, root.cert.pem()).unwrap();
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        child.arg("tls_needs").env("COLLECTOR", &collector.address).env("SSL_CERT_FILE", roots.path());
        let log = String::from_utf8(child.output().await.unwrap().stderr).unwrap();
        assert_eq!(!collector.requests.is_empty(), trusted, "{log}");
        assert_eq!(log.matches("invalid peer certificate").count(), usize::from(!trusted), "{log}");
        assert_eq!(log.matches("level=warning").count(), usize::from(!trusted), "{log}");
        assert_eq!(log.matches("msg=pubsub/jobs").count(), 10, "{log}");
        assert!(!log.contains("hunter2"));
    }
}
