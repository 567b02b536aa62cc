//! Who may call what: tokens, API rules, listeners and secrets.

use pillion_testkit::free_port;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tonic::Code;

use crate::grpc::*;
use crate::*;

pub const TOKEN: (&str, &str) = ("dapr-api-token", "hunter2");

#[tokio::test]
async fn the_token_guards_all_but_the_exact_health_paths() {
    let sidecar = in_memory()
        .env("DAPR_API_TOKEN", "hunter2\n")
        .args(["--enable-api-logging", "--log-level=debug"])
        .start()
        .await;
    let status = async |method, path: &str, headers: &[(&str, &str)]| {
        request(sidecar.http_port, method, path, headers, "").await.status
    };
    for path in [
        "/v1.0/metadata",
        "/v1.0/healt%68z",
        "/v1.0%2Fhealthz",
        "/v1.0/metadata/../healthz",
        "/v1.0/healthz/../metadata",
    ] {
        assert_eq!(status("GET", path, &[("dapr-app-id", "other")]).await, 401, "{path}");
    }
    assert_eq!(status("POST", "/v1.0/healthz", &[]).await, 401);
    assert_eq!(status("POST", &publish_path("jobs"), &[(TOKEN.0, "hunter")]).await, 401);
    assert_eq!(status("POST", &publish_path("jobs"), &[TOKEN]).await, 204);
    assert_eq!(status("GET", "/v1.0/healthz/outbound", &[]).await, 204);

    assert_eq!(client(&sidecar).get_metadata(GetMetadataRequest {}).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(Stream::open(&sidecar, "jobs", &[]).await.err().unwrap().code(), Code::Unauthenticated);
    let mut call = tonic::Request::new(GetMetadataRequest {});
    call.metadata_mut().insert(TOKEN.0, TOKEN.1.parse().unwrap());
    assert_eq!(client(&sidecar).get_metadata(call).await.unwrap().into_inner().id, "app");
    assert!(sidecar.log().contains("gRPC API Called") && !sidecar.log().contains("hunter"));
}

#[tokio::test]
async fn api_rules_see_the_path_that_is_served() {
    let rules = "api: {allowed: [{name: publish, version: v1, protocol: http}], denied: [{name: metadata, version: v1, protocol: grpc}]}";
    let (builder, _file) = configured(in_memory(), rules);
    let sidecar = builder.start().await;
    for path in [
        "/v1.0/metadata",
        "/v1.0/publish/../metadata",
        "/v1.0/publish/%2E%2e/met%61data",
        "/v1.0/metadata;x",
        "/v1.0/metadata%",
    ] {
        assert_eq!(sidecar.get(path).await.status, 404, "{path}");
    }
    assert_eq!(sidecar.post("//v1.0/x/../%70ublish/pubsub/a%2Fb/", JSON, "1").await.status, 204);
    sidecar.logged(r#"topic \"a/b\""#).await;
    assert_eq!(client(&sidecar).get_metadata(GetMetadataRequest {}).await.unwrap_err().code(), Code::Unimplemented);
    client(&sidecar).publish_event(publication("jobs", JSON, "1")).await.unwrap();
}

#[tokio::test]
async fn the_public_port_only_reads_health_and_metadata() {
    let port = free_port();
    let flags =
        ["--dapr-public-port", &port.to_string(), "--dapr-public-listen-address", "127.0.0.1"].map(String::from);
    let _sidecar = in_memory().env("DAPR_API_TOKEN", TOKEN.1).args(flags).start().await;
    for (method, path, status) in [
        ("PUT", "/v1.0/metadata/k", 404),
        ("POST", "/v1.0/shutdown", 404),
        ("POST", &publish_path("jobs"), 404),
        ("GET", "/v1.0/secrets/store/bulk", 404),
        ("GET", "/v1.0/healthz?appid=other", 500),
        ("GET", "/v1.0/healthz?appid=app", 204),
    ] {
        assert_eq!(request(port, method, path, &[], "").await.status, status, "{path}");
    }
    // The answer comes although the body never does.
    let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    assert_eq!(status_line(&mut socket, "PUT /v1.0/metadata/k", 1 << 40).await, "HTTP/1.1 404");
    assert!(request(port, "GET", "/v1.0/metadata", &[], "").await.json()["extended"]["k"].is_null());
}

async fn status_line(socket: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin), line: &str, length: u64) -> String {
    socket
        .write_all(format!("{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut status = [0; 12];
    pillion_testkit::within("a status line", socket.read_exact(&mut status)).await.unwrap();
    String::from_utf8_lossy(&status).into_owned()
}

#[tokio::test]
async fn the_api_listens_on_loopback_alone_and_speaks_h2c() {
    let sidecar = in_memory().start().await;
    for port in [sidecar.http_port, sidecar.grpc_port] {
        assert!(TcpStream::connect(("::1", port)).await.is_ok());
        // A listener on all interfaces would take this address too.
        assert!(TcpStream::connect(("127.0.0.2", port)).await.is_err());
    }
    let reply = channel().get(format!("{}v1.0/healthz", origin(sidecar.http_port)).parse().unwrap()).await.unwrap();
    assert_eq!((reply.version(), reply.status().as_u16()), (http::Version::HTTP_2, 204));
}

#[tokio::test]
async fn sockets_replace_the_ports_and_outlast_no_sidecar() {
    let folder = tempfile::tempdir().unwrap();
    let start = async || {
        let sidecar = in_memory().args(["--unix-domain-socket".as_ref(), folder.path().as_os_str()]).spawn();
        sidecar.logged("dapr initialized").await;
        sidecar
    };
    start().await.kill();
    let sidecar = start().await;
    assert!(TcpStream::connect(("127.0.0.1", sidecar.http_port)).await.is_err());
    assert!(UnixStream::connect(folder.path().join("dapr-app-grpc.socket")).await.is_ok());
    let mut socket = UnixStream::connect(folder.path().join("dapr-app-http.socket")).await.unwrap();
    assert_eq!(status_line(&mut socket, "POST /v1.0/shutdown", 0).await, "HTTP/1.1 204");
    assert!(sidecar.exited().await.success());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn secrets_follow_their_scopes_and_never_include_the_tokens() {
    let store = resource("Component", "env", "type: secretstores.local.env, version: v1");
    let builder = bare().resource("env.yaml", store).env("OPEN", "1").env("CLOSED", "2").env("APP_API_TOKEN", TOKEN.1);
    let (builder, _file) = configured(builder, "secrets: {scopes: [{storeName: env, deniedSecrets: [CLOSED]}]}");
    let sidecar = builder.start().await;
    assert_eq!(sidecar.get("/v1.0/secrets/env/OPEN").await.json(), json!({ "OPEN": "1" }));
    assert_eq!(sidecar.get("/v1.0/secrets/env/CLOSED").await.status, 403);
    assert_eq!(sidecar.get("/v1.0/secrets/other/OPEN").await.status, 401);
    let all = client(&sidecar)
        .get_bulk_secret(GetBulkSecretRequest { store_name: "env".into(), ..Default::default() })
        .await
        .unwrap()
        .into_inner()
        .data;
    assert_eq!(["OPEN", "CLOSED", "APP_API_TOKEN"].map(|name| all.contains_key(name)), [true, false, false]);
}
