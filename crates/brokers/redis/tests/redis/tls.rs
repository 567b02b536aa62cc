//! TLS, against a server that wants a client certificate.

use std::process::Command;

use pillion_core::{ErrorKind, Message};
use pillion_testkit::{Certificates, Process, RedisServer, free_port, redis_fleets};

use crate::{join, open_at};

struct TlsServer {
    port: u16,
    certificates: Certificates,
    _server: RedisServer,
}

async fn start(client_certificate: &str) -> TlsServer {
    let (port, certificates) = (free_port().to_string(), Certificates::generate());
    let arguments =
        [&redis_fleets::tls_arguments(&port, &certificates)[..], &["--tls-auth-clients", client_certificate]];
    let server = RedisServer::start_with(&arguments.concat()).await;
    TlsServer { port: port.parse().unwrap(), certificates, _server: server }
}

#[tokio::test]
async fn an_untrusted_certificate_is_refused_unless_verifying_is_off() {
    let server = start("no").await;
    let address = format!("127.0.0.1:{}", server.port);
    let error = open_at(&address, &[("enableTLS", "true")]).ping().await.unwrap_err();
    assert!(error.kind == ErrorKind::Denied && error.cause.contains("not trusted"), "{error}");
    let error = open_at(&address, &[]).ping().await.unwrap_err();
    assert!(error.cause.contains("enableTLS"), "{error}");

    let broker = open_at(&address, &[("enableTLS", "true"), ("insecureSkipTLSVerify", "true")]);
    let message = Message::new(vec![7; 1 << 20]);
    broker.publish("jobs", &message).await.unwrap();
    assert!(join(&broker).await.take(1).await[0].message == message);
}

#[tokio::test]
async fn presents_the_client_certificate() {
    let server = start("yes").await;
    let address = format!("127.0.0.1:{}", server.port);
    let (cert, key) = (&server.certificates.client_cert.text, &server.certificates.client_key.text);
    let options = [("enableTLS", "true"), ("insecureSkipTLSVerify", "true"), ("clientCert", cert), ("clientKey", key)];
    open_at(&address, &options).ping().await.unwrap();
    let error = open_at(&address, &options[..2]).ping().await.unwrap_err();
    assert!(error.cause.contains("clientCert"), "{error}");
}

/// Roots come from the environment, which a running process cannot safely change. So this test runs itself again.
#[tokio::test]
async fn a_certificate_from_the_system_roots_is_trusted_for_its_own_name() {
    const PORT: &str = "PILLION_TEST_TLS_PORT";
    if let Ok(port) = std::env::var(PORT) {
        let ping = async |host| open_at(&format!("{host}:{port}"), &[("enableTLS", "true")]).ping().await;
        ping("127.0.0.1").await.unwrap();
        assert_eq!(ping("localhost").await.unwrap_err().kind, ErrorKind::Denied);
        return;
    }
    let server = start("no").await;
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.arg("is_trusted_for_its_own_name").env(PORT, server.port.to_string());
    let child = Process::spawn("the test", again.env("SSL_CERT_FILE", &server.certificates.authority.path));
    assert!(child.exited().await.success() && child.log().contains("1 passed"));
}
