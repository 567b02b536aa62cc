//! What an emulator lacks: TLS, credentials, rights and Cloud Monitoring. A front of our own adds them.

use std::convert::Infallible;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use pillion_core::Queue;
use pillion_gcp::DESCRIPTOR;
use pillion_testkit::gcp::PubSub;
use pillion_testkit::{
    Certificates, Process, Sidecar, SidecarBuilder, TestApp, TestBroker, scratch_folder, subscription,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::body::Body;

use super::{BINARY, workers};

const EMAIL: &str = "worker@pillion-test.iam.gserviceaccount.com";
const AMBIENT_TOKEN: &str = "token-of-the-machine";
/// What roles/pubsub.publisher and roles/pubsub.subscriber allow.
const LEAST_RIGHTS: [&str; 4] = ["Publish", "Pull", "Acknowledge", "ModifyAckDeadline"];

#[derive(Default)]
struct State {
    least_rights: bool,
    /// Monitoring's count for every subscription.
    count: Option<u64>,
    tokens: Vec<String>,
    queries: Vec<String>,
}

struct Google {
    /// The component that reaches the emulator through the front.
    broker: TestBroker,
    state: Arc<Mutex<State>>,
    certificates: Certificates,
    /// Without TLS, as the metadata server.
    plain_port: u16,
    home: TempDir,
}

impl Google {
    /// With the worker's subscription made.
    async fn start() -> Option<Self> {
        let pubsub = PubSub::emulated().await?;
        let (emulator, broker) = (pubsub.emulator_port()?, TestBroker::on(pubsub));
        broker.open(&DESCRIPTOR).consume(&workers(&broker, "worker"), Queue::Live).await.unwrap();
        let (state, certificates) = (Arc::<Mutex<State>>::default(), Certificates::generate());
        let secure =
            format!("https://127.0.0.1:{}", serve(state.clone(), emulator, Some(acceptor(&certificates))).await);
        let broker = broker.with_option("endpoint", &secure).with_option("monitoringEndpoint", secure);
        Some(Self {
            broker,
            plain_port: serve(state.clone(), emulator, None).await,
            state,
            certificates,
            home: scratch_folder(),
        })
    }

    /// Leaves the process no credentials and no metadata server but ours.
    fn environment(&self) -> [(&'static str, String); 5] {
        [
            ("GCE_METADATA_HOST", format!("127.0.0.1:{}", self.plain_port)),
            ("HOME", self.home.path().display().to_string()),
            ("SSL_CERT_FILE", Path::new(&self.certificates.authority.path).display().to_string()),
            ("NO_PROXY", "127.0.0.1".to_owned()),
            ("GOOGLE_APPLICATION_CREDENTIALS", self.home.path().join("credentials.json").display().to_string()),
        ]
    }

    /// Its credentials are the file's, or with `None` the metadata server's.
    fn sidecar(&self, file: Option<&Value>) -> SidecarBuilder {
        let [rest @ .., (variable, path)] = self.environment();
        let sidecar = Sidecar::builder(BINARY, &self.broker.name("worker")).broker(&self.broker);
        let sidecar = rest.iter().fold(sidecar, |sidecar, (name, value)| sidecar.env(name, value));
        let Some(file) = file else { return sidecar.env_remove(variable) };
        std::fs::write(&path, file.to_string()).unwrap();
        sidecar.env(variable, path)
    }

    /// Returns the one token that every call carried.
    async fn round_trip(&self, sidecar: SidecarBuilder) -> (Sidecar, String) {
        let topic = self.broker.name("jobs");
        let app = TestApp::start([subscription(&topic)]).await;
        let sidecar = sidecar.app(&app).start().await;
        sidecar.publish(&topic, 7).await;
        assert_eq!(app.next_call().await.data(), 7);
        let mut tokens = self.state.lock().unwrap().tokens.clone();
        tokens.dedup();
        let [token] = tokens.try_into().unwrap();
        (sidecar, token)
    }

    async fn status(&self) -> Value {
        let folder = scratch_folder();
        std::fs::write(folder.path().join("pubsub.yaml"), self.broker.component("pubsub")).unwrap();
        let (app_id, topic) = (self.broker.name("worker"), self.broker.name("jobs"));
        let mut command = Command::new(BINARY);
        command.args(["status", "--json", "--app-id", &app_id, "--pubsub", "pubsub", "--topic", &topic]);
        command.arg("--resources-path").arg(folder.path());
        let process =
            Process::spawn("status", command.envs(self.environment()).env_remove("GOOGLE_APPLICATION_CREDENTIALS"));
        process.exited().await;
        serde_json::from_str(&process.log()).unwrap()
    }
}

fn acceptor(certificates: &Certificates) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_slice(certificates.server_cert.text.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(certificates.server_key.text.as_bytes()).unwrap();
    #[allow(deprecated, reason = "the product uses ring too")]
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let mut tls = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(tls).into()
}

async fn serve(state: Arc<Mutex<State>>, emulator: u16, tls: Option<TlsAcceptor>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let service = service_fn(move |request| answer(state.clone(), emulator, request));
    tokio::spawn(async move {
        loop {
            let (socket, tls, service) = (listener.accept().await.unwrap().0, tls.clone(), service.clone());
            tokio::spawn(async move {
                let server = auto::Builder::new(TokioExecutor::new());
                match tls {
                    Some(tls) => server.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await,
                    None => server.serve_connection(TokioIo::new(socket), service).await,
                }
            });
        }
    });
    port
}

async fn answer(
    state: Arc<Mutex<State>>,
    emulator: u16,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    if let Some(response) = intercept(&mut state.lock().unwrap(), &request) {
        return Ok(response);
    }
    *request.uri_mut() = format!("http://127.0.0.1:{emulator}{}", request.uri().path()).parse().unwrap();
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    Ok(client.request(request).await.unwrap().map(Body::new))
}

fn intercept(state: &mut State, request: &Request<Incoming>) -> Option<Response<Body>> {
    let reply = |status: u16, body: Value| {
        Response::builder()
            .status(status)
            .header("metadata-flavor", "Google")
            .body(Body::new(Full::new(Bytes::from(body.to_string()))))
            .ok()
    };
    let path = request.uri().path();
    if path.starts_with("/computeMetadata/") {
        assert_eq!(request.headers()["metadata-flavor"], "Google");
        return reply(200, json!({ "access_token": AMBIENT_TOKEN, "token_type": "Bearer", "expires_in": 3600 }));
    }
    state.tokens.push(request.headers()["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap().to_owned());
    if path == "/v3/projects/pillion-test/timeSeries" {
        state.queries.push(request.uri().query().unwrap().to_owned());
        let point = |count: u64| json!({ "interval": { "endTime": "2026-01-01T00:00:00Z" }, "value": { "int64Value": count.to_string() } });
        return match state.count {
            _ if state.least_rights => reply(403, json!({ "error": { "message": "Permission denied" } })),
            Some(count) => reply(200, json!({ "timeSeries": [{ "points": [point(count), point(999)] }] })),
            None => reply(200, json!({ "unit": "1" })),
        };
    }
    let is_allowed = !state.least_rights || LEAST_RIGHTS.contains(&path.rsplit('/').next().unwrap());
    (!is_allowed).then(|| Status::permission_denied("User not authorized to perform this action.").into_http())
}

fn private_key() -> String {
    let made = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().expect("openssl");
    String::from_utf8(made.stdout).unwrap()
}

/// The key's id and the issuer of a JWT.
fn signer_of(token: &str) -> [Value; 2] {
    let part = |index| {
        let text = token.split('.').nth(index).unwrap();
        serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()).unwrap()
    };
    [part(0)["kid"].take(), part(1)["iss"].take()]
}

#[tokio::test]
async fn a_key_in_the_component_signs_every_call_and_is_never_logged() {
    let Some(mut google) = Google::start().await else { return };
    let key = private_key();
    google.broker = google.broker.with_option("privateKeyId", "key-1").with_option("clientEmail", EMAIL);
    google.broker = google.broker.with_option("privateKey", key.replace('\n', "\\n"));
    let (sidecar, token) = google.round_trip(google.sidecar(None).args(["--log-level", "debug"])).await;
    assert_eq!(signer_of(&token), ["key-1", EMAIL]);
    assert!(!sidecar.log().contains(&token) && !sidecar.log().contains(key.lines().nth(5).unwrap()));
}

#[tokio::test]
async fn a_key_file_is_found_by_its_variable_and_a_broken_one_is_not_quoted() {
    let Some(google) = Google::start().await else { return };
    let broken = google.sidecar(Some(&json!({ "type": "service_account", "client_email": 31337271828_u64 }))).spawn();
    broken.logged("is not the JSON that Google issues").await;
    assert!(!broken.log().contains("31337271828"));
    broken.kill();

    let file = json!({
        "type": "service_account",
        "project_id": "another",
        "private_key_id": "key-2",
        "private_key": private_key(),
        "client_email": EMAIL,
    });
    assert_eq!(signer_of(&google.round_trip(google.sidecar(Some(&file))).await.1), ["key-2", EMAIL]);
}

#[tokio::test]
async fn the_machines_identity_with_the_least_rights_can_publish_and_receive() {
    let Some(google) = Google::start().await else { return };
    google.state.lock().unwrap().least_rights = true;
    let (sidecar, token) = google.round_trip(google.sidecar(None)).await;
    assert_eq!(token, AMBIENT_TOKEN);
    sidecar.logged("cannot be parked or replayed").await;
}

#[tokio::test]
async fn an_untrusted_endpoint_gets_no_token() {
    let Some(google) = Google::start().await else { return };
    let stranger = Certificates::generate();
    google
        .sidecar(None)
        .env("SSL_CERT_FILE", &stranger.authority.path)
        .spawn()
        .logged("invalid peer certificate")
        .await;
    assert_eq!(google.state.lock().unwrap().tokens, [""; 0]);
}

#[tokio::test]
async fn counts_come_from_cloud_monitoring_and_a_missing_one_is_never_zero() {
    let Some(google) = Google::start().await else { return };
    let status = async || google.status().await["subscriptions"][0].take();
    let unknown = status().await;
    assert!(unknown["waiting"].is_null() && unknown["error"].to_string().contains("no recent count"), "{unknown}");

    google.state.lock().unwrap().count = Some(21);
    let counted = status().await;
    // The topic's subscription and the replay queue count together.
    assert_eq!([&counted["waiting"], &counted["parked"]], [42, 21], "{counted}");
    let query = google.state.lock().unwrap().queries[0].clone();
    let id = format!("subscription_id+%3D+%22{}-{}%22", google.broker.name("worker"), google.broker.name("jobs"));
    assert!(query.contains("num_undelivered_messages") && query.contains(&id), "{query}");
    assert_eq!(counted["oldestSeconds"], 21, "{counted}");
    assert!(google.state.lock().unwrap().queries.iter().any(|query| query.contains("oldest_unacked_message_age")));

    google.state.lock().unwrap().least_rights = true;
    assert!(status().await["error"].to_string().contains("roles/monitoring.viewer"));
}
