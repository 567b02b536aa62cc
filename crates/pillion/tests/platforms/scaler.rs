//! `pillion scaler`, through a client that is generated from the protocol.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use pillion_scale::protocol::external_scaler_client::ExternalScalerClient;
use pillion_scale::protocol::{ReadingRequest, Subject};
use pillion_testkit::{
    Certificates, PUBSUB, Process, Reply, Sidecar, Signal, TestApp, TestBroker, eventually, free_port, send, within,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{Code, Status};

use crate::{Folder, PILLION, jobs, subscription};

struct Scaler {
    process: Process,
    port: u16,
}

fn subject(keys: &[(&str, &str)]) -> Subject {
    let all = [("scalerAddress", "scaler:9500"), ("appId", "worker")].into_iter().chain(keys.iter().copied());
    Subject { trigger_metadata: all.map(|(key, value)| (key.into(), value.into())).collect(), ..Subject::default() }
}

impl Scaler {
    async fn start(folder: &Folder, flags: &str) -> Self {
        let port = free_port();
        let words = format!("scaler --resources-path res --listen 127.0.0.1:{port} {flags}");
        let process = Process::spawn("scaler", &mut folder.command(PILLION, &words));
        process.logged("listens").await;
        Self { process, port }
    }

    fn client(&self) -> ExternalScalerClient<Client<HttpConnector, tonic::body::Body>> {
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
        ExternalScalerClient::with_origin(client, format!("http://127.0.0.1:{}", self.port).parse().unwrap())
    }

    async fn count(&self, keys: &[(&str, &str)]) -> Result<i64, Status> {
        let request = ReadingRequest { subject: Some(subject(keys)), metric: "any".into() };
        let reading = self.client().get_metrics(request).await?.into_inner().readings.remove(0);
        assert_eq!(reading.fractional, reading.whole as f64);
        Ok(reading.whole)
    }

    async fn reaches(&self, count: i64) {
        eventually(&format!("a signal of {count}"), async || self.count(&[]).await.is_ok_and(|it| it == count)).await;
    }

    async fn fails(&self, cause: &str) {
        eventually(cause, async || self.count(&[]).await.is_err_and(|status| status.message().contains(cause))).await;
    }

    async fn get(&self, path: &str) -> Reply {
        send(self.port, Request::get(path).body(Bytes::new()).unwrap()).await.unwrap()
    }
}

#[tokio::test]
async fn wakes_a_worker_that_never_ran_and_keeps_it_while_it_works() {
    let broker = TestBroker::redis().await;
    let folder = Folder::of(&[&broker.component(PUBSUB), &jobs()]);
    let scaler = Scaler::start(&folder, "").await;
    let targets =
        scaler.client().get_metric_spec(subject(&[("messageCount", "30")])).await.unwrap().into_inner().targets;
    assert_eq!((targets[0].whole, targets[0].fractional), (30, 30.0));
    let mut pushes = scaler.client().stream_is_active(subject(&[])).await.unwrap().into_inner();
    let mut pushed = async || within("a push", pushes.message()).await.unwrap().unwrap().is_active;
    assert!(!pushed().await);

    let publisher = Sidecar::builder(PILLION, "ingest").broker(&broker).start().await;
    for number in 0..3 {
        publisher.publish("jobs", number).await;
    }
    assert!(pushed().await);
    scaler.reaches(3).await;
    assert_eq!(scaler.get("/signal?appId=worker&messageCount=2").await.json(), json!({"value": 3, "replicas": 2}));

    let app = TestApp::start([]).await;
    let _worker =
        Sidecar::builder(PILLION, "worker").broker(&broker).resource("jobs.yaml", jobs()).app(&app).start().await;
    let last = app.next_call().await;
    app.next_call().await.succeed();
    app.next_call().await.succeed();
    scaler.reaches(1).await;
    assert!(scaler.client().is_active(subject(&[])).await.unwrap().into_inner().is_active);
    last.succeed();
    assert!(!pushed().await);
    assert!(!scaler.client().is_active(subject(&[])).await.unwrap().into_inner().is_active);

    scaler.process.signal(Signal::TERM);
    assert!(scaler.process.exited().await.success());
}

#[tokio::test]
async fn what_cannot_be_counted_is_an_error_and_never_zero() {
    let mut broker = TestBroker::redis().await;
    let folder = Folder::of(&[&broker.component(PUBSUB), &jobs()]);
    let scaler = Scaler::start(&folder, "").await;
    for (key, value, code, cause) in [
        ("appId", "other", Code::Unavailable, "subscriptions export"),
        ("topic", "jbos", Code::Unavailable, "no subscription"),
        ("appId", "", Code::InvalidArgument, "appId is missing"),
        ("messageCount", "0", Code::InvalidArgument, "messageCount"),
    ] {
        let status = scaler.count(&[(key, value)]).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{status}");
    }
    assert!(scaler.client().stream_is_active(subject(&[("appId", "other")])).await.is_err());
    assert_eq!(broker.server().unwrap().command::<u64>(&["DBSIZE"]).await, 0);
    assert_eq!([scaler.get("/signal").await.status, scaler.get("/signal?appId=other").await.status], [400, 503]);

    scaler.reaches(0).await;
    broker.go_down();
    scaler.fails("cannot count").await;
    assert_eq!([scaler.get("/signal?appId=worker").await.status, scaler.get("/healthz").await.status], [503, 200]);
    broker.come_up().await;
    scaler.reaches(0).await;

    let for_one = Scaler::start(&folder, "--app-id ingest").await;
    assert!(for_one.count(&[]).await.unwrap_err().message().contains("serves only"));
}

#[tokio::test]
async fn follows_the_files() {
    let broker = TestBroker::redis().await;
    let folder = Folder::of(&[&broker.component(PUBSUB)]);
    let (scaler, publisher) =
        (Scaler::start(&folder, "").await, Sidecar::builder(PILLION, "ingest").broker(&broker).start().await);
    scaler.fails("no subscription").await;
    folder.write("res/jobs.yaml", &jobs());
    scaler.reaches(0).await;

    folder.write("res/jobs.yaml", "kind: [");
    scaler.fails("jobs.yaml:").await;
    publisher.publish("jobs", 1).await;
    scaler.reaches(1).await;

    folder.write("res/jobs.yaml", &[jobs(), subscription("more", "more", json!({}))].join("\n---\n"));
    publisher.publish("more", 2).await;
    scaler.reaches(2).await;
    assert_eq!(scaler.count(&[("topic", "more")]).await.unwrap(), 1);

    // An error in another file hides neither of these.
    folder.write("res/other.yaml", "kind: [");
    folder.write("res/jobs.yaml", &jobs());
    scaler.reaches(1).await;
}

#[tokio::test]
async fn with_a_client_authority_it_serves_only_its_clients() {
    let (broker, pki) = (TestBroker::sqlite(), Certificates::generate());
    let folder = Folder::of(&[&broker.component(PUBSUB), &jobs()]);
    let tls = |key: &str| {
        format!("--tls-cert {} --tls-key {key} --tls-client-ca {}", pki.server_cert.path, pki.authority.path)
    };
    folder.run(&format!("scaler --resources-path res {}", tls(&pki.client_key.path))).exits(1).says("does not fit");
    let scaler = Scaler::start(&folder, &tls(&pki.server_key.path)).await;

    let ask = async |shows_certificate: bool| {
        let certificate = |text: &str| CertificateDer::from_pem_slice(text.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate(&pki.authority.text)).unwrap();
        #[allow(deprecated, reason = "the provider that the binary has")]
        let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let key = PrivateKeyDer::from_pem_slice(pki.client_key.text.as_bytes()).unwrap();
        let config = match shows_certificate {
            true => builder.with_client_auth_cert(vec![certificate(&pki.client_cert.text)], key).unwrap(),
            false => builder.with_no_client_auth(),
        };
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", scaler.port)).await?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let (mut stream, mut answer) =
            (connector.connect("127.0.0.1".try_into().unwrap(), socket).await?, String::new());
        stream.write_all(b"GET /signal?appId=worker HTTP/1.1\r\nhost: scaler\r\nconnection: close\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    assert!(ask(true).await.unwrap().contains(r#""value":0"#));
    assert!(ask(false).await.is_err());
    assert!(scaler.count(&[]).await.is_err());
}
