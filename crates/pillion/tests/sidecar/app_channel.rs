//! Reaching the app: discovery, outages, health checks and its protocols.

use std::sync::Arc;

use pillion_testkit::{Certificates, TestApp, free_port, subscription};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::grpc::*;
use crate::*;

#[tokio::test]
async fn discovery_is_repeated_until_it_answers_and_files_do_not_wait_for_it() {
    let app = TestApp::start([]).await;
    app.serve("/dapr/subscribe", 503, "");
    let sidecar = in_memory().resource("s.yaml", declared("filed", "/filed")).app(&app).start().await;
    sidecar.publish("filed", 1).await;
    assert_eq!(app.next_call().await.path, "/filed");
    app.serve("/dapr/subscribe", 200, "<html>");
    sidecar.logged("is not JSON").await;
    app.serve("/dapr/subscribe", 200, format!("[{}]", subscription("coded")));
    sidecar.subscribed("coded").await;
}

#[tokio::test]
async fn an_app_of_another_protocol_is_named_as_the_likely_cause() {
    for protocol in ["http", "grpc"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let _app = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                drop(socket.read(&mut [0; 4096]).await);
                drop(socket.write_all(b"a word of some other protocol\r\n\r\n").await);
            }
        }));
        let sidecar = in_memory().args(["--app-port", &port, "--app-protocol", protocol]).start().await;
        sidecar.logged("check that --app-protocol is the app's").await;
    }
}

#[tokio::test]
async fn a_closed_port_costs_no_attempt_and_a_broken_call_costs_one() {
    let (mut app, sidecar) = pair(in_memory()).await;
    sidecar.publish("jobs", 1).await;
    app.next_call().await.succeed();
    // The sidecar has an idle connection now, which the app closes.
    app.expect_no_call(QUIET / 2).await;
    app.stop().await;
    app.expect_no_call(QUIET / 2).await;
    sidecar.publish("jobs", 2).await;
    sidecar.logged("refuses connections").await;
    app.restart().await;
    let call = app.next_call().await;
    assert_eq!((call.data(), call.header("pillion-attempt")), (2.into(), Some("1")));
    drop(call);
    assert_eq!(app.next_call().await.header("pillion-attempt"), Some("2"));
}

#[tokio::test]
async fn an_unhealthy_app_gets_nothing_and_loses_nothing() {
    let flags = "--enable-app-health-check --app-health-probe-interval 1 --app-health-probe-timeout 1000 --app-health-threshold 1";
    let (app, sidecar) = pair(in_memory().args(flags.split(' '))).await;
    sidecar.subscribed("jobs").await;
    app.serve("/healthz", 503, "");
    sidecar.logged("gave HTTP 503").await;
    sidecar.publish("jobs", 1).await;
    app.expect_no_call(QUIET).await;
    assert_eq!(sidecar.get("/v1.0/healthz").await.status, 204);
    app.serve("/healthz", 200, "");
    assert_eq!(app.next_call().await.header("pillion-attempt"), Some("1"));
}

/// Passes connections on to `target`, each after a delay, and with TLS in front if asked.
async fn relay(host: &str, target: u16, tls: bool, delay: Duration) -> (u16, tokio_util::task::AbortOnDropHandle<()>) {
    let certificates = Certificates::generate();
    let chain = vec![CertificateDer::from_pem_slice(certificates.server_cert.text.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(certificates.server_key.text.as_bytes()).unwrap();
    #[allow(deprecated, reason = "the sidecar uses this provider")]
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let mut config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let (acceptor, port) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), free_port());
    let listener = TcpListener::bind((host, port)).await.unwrap();
    let task = tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((mut socket, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            connections.spawn(async move {
                tokio::time::sleep(delay).await;
                let mut app = TcpStream::connect(("127.0.0.1", target)).await?;
                match tls {
                    true => tokio::io::copy_bidirectional(&mut acceptor.accept(socket).await?, &mut app).await,
                    false => tokio::io::copy_bidirectional(&mut socket, &mut app).await,
                }
            });
        }
    });
    (port, tokio_util::task::AbortOnDropHandle::new(task))
}

#[tokio::test]
async fn http_apps_are_reached_over_h2c_tls_and_ipv6() {
    for (protocol, host) in [("h2c", "127.0.0.1"), ("https", "127.0.0.1"), ("http", "::1")] {
        let app = TestApp::start([subscription("jobs")]).await;
        let (port, _relay) = relay(host, app.port(), protocol == "https", Duration::ZERO).await;
        let sidecar = in_memory().app_at(port, protocol).args(["--app-channel-address", host]).start().await;
        sidecar.publish("jobs", 1).await;
        let call = app.next_call().await;
        // HTTP/2 has no Host header.
        assert_eq!((call.data(), call.header("host").is_none()), (1.into(), protocol == "h2c"));
    }
}

#[tokio::test]
async fn a_grpc_app_with_tls_and_a_slow_handshake_gets_the_first_attempt() {
    let app = GrpcApp::start([]).await;
    let (port, _relay) = relay("127.0.0.1", app.port, true, Duration::from_secs(3)).await;
    let builder =
        in_memory().resource("s.yaml", declared("jobs", "/jobs")).args(["--disable-init-endpoints", "subscribe"]);
    let sidecar = builder.app_at(port, "grpcs").start().await;
    sidecar.publish("jobs", 1).await;
    assert_eq!(app.next_call().await.header("pillion-attempt"), Some("1"));
}
