//! TLS, against a server that wants a client certificate.

use std::process::Command;

use pillion_core::{ErrorKind, Message};
use pillion_testkit::{Process, RedisServer, free_port};
use rcgen::{CertifiedKey, KeyPair};
use tempfile::TempDir;

use crate::{join, open_at};

struct TlsServer {
    port: u16,
    client: CertifiedKey<KeyPair>,
    files: TempDir,
    _server: RedisServer,
}

fn self_signed(name: &str) -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([name.to_owned()]).unwrap()
}

async fn start(client_certificate: &str) -> TlsServer {
    let (own, client, files, port) =
        (self_signed("127.0.0.1"), self_signed("app"), TempDir::new().unwrap(), free_port());
    let mut arguments =
        Vec::from(["--tls-port", &port.to_string(), "--tls-auth-clients", client_certificate].map(String::from));
    for (name, pem) in
        [("cert", own.cert.pem()), ("key", own.signing_key.serialize_pem()), ("ca-cert", client.cert.pem())]
    {
        let path = files.path().join(name);
        std::fs::write(&path, pem).unwrap();
        arguments.extend([format!("--tls-{name}-file"), path.display().to_string()]);
    }
    let server = RedisServer::start_with(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await;
    TlsServer { port, client, files, _server: server }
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
    let (cert, key) = (server.client.cert.pem(), server.client.signing_key.serialize_pem());
    let options =
        [("enableTLS", "true"), ("insecureSkipTLSVerify", "true"), ("clientCert", &cert), ("clientKey", &key)];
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
    let child = Process::spawn("the test", again.env("SSL_CERT_FILE", server.files.path().join("cert")));
    assert!(child.exited().await.success() && child.log().contains("1 passed"));
}
