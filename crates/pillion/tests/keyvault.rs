//! `secretstores.azure.keyvault` through the binary, against a mock of the vault and of Entra ID.
#![cfg(feature = "keyvault")]

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use pillion_testkit::{
    Process, RedisServer, Sidecar, SidecarBuilder, Signal, TestApp, eventually, scratch_folder, send, subscription,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const BINARY: &str = env!("CARGO_BIN_EXE_pillion");
const TOKEN: &str = "token-for-the-vault";

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Well,
    Down,
    Silent,
    Refusing,
}

#[derive(Default)]
struct State {
    /// By name in lower case. One whose name starts with `off` is disabled.
    secrets: BTreeMap<String, String>,
    mood: Mood,
    sign_ins: usize,
    /// The paths that the vault was asked for.
    asked: Vec<String>,
}

#[derive(Clone)]
struct Azure {
    state: Arc<Mutex<State>>,
    origin: String,
}

impl Azure {
    async fn with(secrets: &[(&str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let azure = Self { state: Arc::default(), origin: format!("http://{}", listener.local_addr().unwrap()) };
        azure.state().secrets.extend(secrets.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let serving = azure.clone();
        let service = service_fn(move |request| serving.clone().answer(request));
        tokio::spawn(async move {
            loop {
                let socket = TokioIo::new(listener.accept().await.unwrap().0);
                tokio::spawn(http1::Builder::new().serve_connection(socket, service.clone()));
            }
        });
        azure
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let (status, answer) = if head.uri.path() == "/tenant/oauth2/v2.0/token" {
            let form = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            assert!(form.contains("vault.azure.net%2F.default") && form.contains("client_secret=hunter2"), "{form}");
            self.state().sign_ins += 1;
            (200, json!({ "access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600 }))
        } else {
            assert_eq!(head.headers["authorization"], format!("Bearer {TOKEN}"));
            self.state().asked.push(head.uri.path().to_owned());
            let mood = self.state().mood;
            match mood {
                Mood::Well => self.look_up(head.uri.path(), head.uri.query().unwrap()),
                Mood::Down => (503, Value::Null),
                Mood::Silent => std::future::pending().await,
                Mood::Refusing => {
                    (403, json!({ "error": { "code": "Forbidden", "message": "Caller is not authorized" } }))
                }
            }
        };
        Ok(Response::builder().status(status).body(answer.to_string().into()).unwrap())
    }

    fn look_up(&self, path: &str, query: &str) -> (u16, Value) {
        assert!(query.starts_with("api-version=7."));
        let secrets = &self.state().secrets;
        let Some((name, version)) = path.strip_prefix("/secrets/").and_then(|rest| rest.split_once('/')) else {
            let skipped = query.split_once("$skiptoken=").map_or(0, |(_, count)| count.parse().unwrap());
            let item = |name: &String| json!({ "id": format!("{}/secrets/{name}", self.origin), "attributes": { "enabled": !name.starts_with("off") } });
            let next = format!("{}/secrets?api-version=7.5&$skiptoken={}", self.origin, skipped + 2);
            let page = Vec::from_iter(secrets.keys().skip(skipped).take(2).map(item));
            return (200, json!({ "value": page, "nextLink": (skipped + 2 < secrets.len()).then_some(next) }));
        };
        match secrets.get(&name.to_lowercase()) {
            Some(_) if name.starts_with("off") => (403, json!({ "error": { "message": "a disabled secret" } })),
            Some(value) => (200, json!({ "value": format!("{value}{version}") })),
            None => (404, json!({ "error": { "code": "SecretNotFound" } })),
        }
    }

    /// A client secret is the only way to sign in, so no metadata address is ever asked.
    fn store(&self, more_spec: &str) -> String {
        format!(
            "apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {{name: vault}}\nspec:\n  \
             type: secretstores.azure.keyvault\n  version: v1\n  {more_spec}\n  metadata:\n  \
             - {{name: vaultName, value: '{}'}}\n  - {{name: azureTenantId, value: tenant}}\n  \
             - {{name: azureClientId, value: app}}\n  - {{name: azureClientSecret, value: hunter2}}\n  \
             - {{name: azureAuthMethods, value: clientcredentials}}\n",
            self.origin
        )
    }

    fn sidecar(&self) -> SidecarBuilder {
        Sidecar::builder(BINARY, "worker")
            .resource("vault.yaml", self.store(""))
            .env("AZURE_AUTHORITY_HOST", &self.origin)
    }
}

/// Its address comes from the vault. The written one leads nowhere, so it must never be used.
const PUBSUB: &str = "apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {name: pubsub}\nauth: {secretStore: vault}\n\
                      spec: {type: pubsub.redis, version: v1, metadata: \
                      [{name: redisHost, value: '127.0.0.1:1', secretKeyRef: {name: redis-host}}]}\n";

#[tokio::test]
async fn the_api_reads_secrets_within_the_apps_scopes() {
    let azure = Azure::with(&[("a", "1"), ("b", "\"é\"\n"), ("c", "3"), ("off", "4"), ("root", "5")]).await;
    let folder = scratch_folder();
    let configuration = folder.path().join("configuration.yaml");
    let scopes = "spec: {secrets: {scopes: [{storeName: vault, deniedSecrets: [Root]}]}}";
    let head = "apiVersion: dapr.io/v1alpha1\nkind: Configuration\nmetadata: {name: c}\n";
    std::fs::write(&configuration, format!("{head}{scopes}\n")).unwrap();
    let sidecar = azure.sidecar().args(["--config".as_ref(), configuration.as_os_str()]).start().await;
    let get = async |rest: &str| sidecar.get(&format!("/v1.0/secrets/vault/{rest}")).await;

    assert_eq!(get("b").await.json(), json!({ "b": "\"é\"\n" }));
    assert_eq!(get("a?metadata.version_id=v7").await.json(), json!({ "a": "1v7" }));
    assert_eq!(get("bulk").await.json(), json!({ "a": { "a": "1" }, "b": { "b": "\"é\"\n" }, "c": { "c": "3" } }));
    assert_eq!(get("bulk?metadata.maxresults=1").await.json(), json!({ "a": { "a": "1" } }));
    for (rest, status, text) in [
        ("root", 403, "ERR_PERMISSION_DENIED"),
        ("ROOT", 403, "ERR_PERMISSION_DENIED"),
        ("a?metadata.version_id=../root", 500, "only letters"),
        ("root%3F", 500, "only letters"),
        ("absent", 500, "secret absent not found"),
        ("off", 500, "a disabled secret"),
        ("bulk?metadata.maxresults=x", 500, "maxresults must be"),
    ] {
        let reply = get(rest).await;
        assert!(reply.status == status && reply.text().contains(text), "{rest}: {}", reply.text());
    }
    assert!(!azure.state().asked.iter().any(|path| path.to_lowercase().contains("root")));
    assert_eq!(azure.state().sign_ins, 1);
}

#[tokio::test]
async fn a_failing_vault_leaves_the_last_values_in_force_and_a_new_value_is_taken() {
    let (old, new) = tokio::join!(RedisServer::start(), RedisServer::start());
    let azure = Azure::with(&[("redis-host", &old.address())]).await;
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = azure.sidecar().resource("pubsub.yaml", PUBSUB).app(&app).start().await;
    let round_trip = async || {
        sidecar.publish("jobs", 7).await;
        app.next_call().await.succeed();
    };
    for (mood, text) in [(Mood::Down, "503"), (Mood::Refusing, "Caller is not authorized")] {
        azure.state().mood = mood;
        sidecar.signal(Signal::HUP);
        sidecar.logged(text).await;
        round_trip().await;
    }
    assert_eq!(old.command::<u64>(&["XLEN", "jobs"]).await, 2);

    azure.state().mood = Mood::Well;
    azure.state().secrets.insert("redis-host".into(), new.address());
    sidecar.signal(Signal::HUP);
    eventually("the new server's use", async || new.command(&["EXISTS", "jobs"]).await).await;
    assert_eq!(azure.state().sign_ins, 1);

    // Messages move while a reload and a request both wait for the vault.
    azure.state().asked.clear();
    azure.state().mood = Mood::Silent;
    sidecar.signal(Signal::HUP);
    let request = tokio::spawn(send(sidecar.http_port, Request::get("/v1.0/secrets/vault/a").body("").unwrap()));
    eventually("both to ask", async || azure.state().asked.len() >= 2).await;
    round_trip().await;
    assert!(!request.is_finished());
    assert!(!sidecar.log().contains(TOKEN) && !sidecar.log().contains("hunter2"));
}

#[tokio::test]
async fn a_vault_that_is_down_at_start_is_waited_for() {
    let redis = RedisServer::start().await;
    let azure = Azure::with(&[("redis-host", &redis.address())]).await;
    azure.state().mood = Mood::Down;
    let sidecar = || azure.sidecar().resource("pubsub.yaml", PUBSUB);
    let (patient, stopped) = (sidecar().spawn(), sidecar().spawn());
    let optional = sidecar().resource("vault.yaml", azure.store("ignoreErrors: true")).start().await;
    assert!(optional.try_publish("jobs", 1).await.is_err());
    stopped.logged("keeps asking").await;
    stopped.signal(Signal::TERM);
    assert!(stopped.exited().await.success());

    patient.logged("keeps asking").await;
    azure.state().mood = Mood::Well;
    patient.healthy().await;
    patient.publish("jobs", 1).await;
}

#[tokio::test]
async fn check_names_what_the_vault_lacks() {
    let azure = Azure::with(&[("redis-host", "localhost:6379")]).await;
    for (reference, succeeds, text) in [
        ("redis-host", true, "No problems found."),
        ("absent", false, "does not have it"),
        ("redis-host, key: other", false, "has no key \"other\""),
    ] {
        let folder = scratch_folder();
        let files = format!("{}---\n{}", azure.store(""), PUBSUB.replace("redis-host", reference));
        std::fs::write(folder.path().join("all.yaml"), files).unwrap();
        let mut command = Command::new(BINARY);
        command.args(["check", "--resources-path"]).arg(folder.path()).env("AZURE_AUTHORITY_HOST", &azure.origin);
        let check = Process::spawn("check", &mut command);
        assert_eq!(check.exited().await.success(), succeeds, "{}", check.log());
        assert!(check.log().contains(text), "{}", check.log());
    }
}
