//! Signing in, rights and TLS.

use pillion_core::{ErrorKind, Message};
use pillion_testkit::Proxy;
use pillion_testkit::conformance::publish_each;
use pillion_testkit::rabbitmq::NARROW_USER;

use crate::support::{Site, assert_says, on_both_versions};

on_both_versions!(
    a_refused_sign_in_names_its_cause_and_no_secret,
    a_user_who_may_create_nothing_uses_what_exists,
    tls_needs_a_trusted_server_and_can_sign_in,
    a_silent_server_fails_calls_and_is_replaced,
);

async fn a_refused_sign_in_names_its_cause_and_no_secret(mut site: Site) {
    let host = format!("127.0.0.1:{}", site.rabbit().port());
    for (uri, cause) in [("guest:hunter2@HOST", "Login was refused"), ("guest:guest@HOST/absent", "absent")] {
        site = site.with(&[("connectionString", &format!("amqp://{}", uri.replace("HOST", &host)))]);
        let error = site.open().ping().await.unwrap_err();
        assert!(error.kind == ErrorKind::Denied && !error.cause.contains("hunter2"), "{error:?}");
        assert_says(error, cause);
    }
    for uri in [format!("amqp://{host}/"), format!("amqp://guest:guest@{host}/%2F?auth_mechanism=amqplain")] {
        site = site.with(&[("connectionString", ""), ("host", &uri)]);
        site.open().ping().await.unwrap();
    }
    let site = site.with(&[("host", ""), ("hostname", &host), ("username", "app"), ("password", "app")]);
    site.open().ping().await.unwrap();
}

async fn a_user_who_may_create_nothing_uses_what_exists(site: Site) {
    let uri = format!("amqp://{NARROW_USER}:{NARROW_USER}@127.0.0.1:{}", site.rabbit().port());
    let (owner, site) = (site.open(), site.with(&[("connectionString", &uri)]));
    let broker = site.open();
    assert_eq!(broker.provision(&site.workers(&[])).await.unwrap_err().kind, ErrorKind::Denied);
    assert_says(&broker.findings(&site.workers(&[])).await.unwrap()[0], "running jobs are left out");
    owner.provision(&site.workers(&[])).await.unwrap();

    let app = site.app(&[("maxAttempts", "1")]).await;
    let sidecar = site.replica(&app).await;
    let forbidden = broker.publish(&site.broker.name("other"), &Message::new("")).await;
    assert_eq!(forbidden.unwrap_err().kind, ErrorKind::Denied);
    publish_each(&*broker, &site.topic, ["{}"]).await;
    app.next_call().await.answer(500, "oops");
    sidecar.logged("cannot park a message, so it stays where it is").await;
    sidecar.kill();
    site.join(&[]).await.expect(["{}"]).await;
}

async fn tls_needs_a_trusted_server_and_can_sign_in(site: Site) {
    let (port, certificates) = (site.rabbit().tls_port(), site.rabbit().certificates());
    let [authority, cert, key] =
        [&certificates.authority, &certificates.client_cert, &certificates.client_key].map(|pem| pem.text.clone());
    let site = site.with(&[("connectionString", &format!("amqp://127.0.0.1:{port}"))]);
    assert!(site.open().ping().await.is_err());
    let site = site.with(&[("connectionString", &format!("amqps://127.0.0.1:{port}"))]);
    assert_says(site.open().ping().await.unwrap_err(), "UnknownIssuer");
    let site = site.with(&[("caCert", &authority)]);
    site.open().ping().await.unwrap();

    let site = site.with(&[("connectionString", &format!("amqps://nobody:wrong@127.0.0.1:{port}"))]);
    let site = site.with(&[("saslExternal", "true"), ("clientCert", &cert), ("clientKey", &key)]);
    let (member, large) = (site.join(&[]).await, Message::new(vec![7; 1 << 20]));
    site.open().publish(&site.topic, &large).await.unwrap();
    assert!(member.take(1).await[0].message == large);
}

async fn a_silent_server_fails_calls_and_is_replaced(site: Site) {
    let proxy = Proxy::to(site.rabbit().port());
    let site = site.with(&[("connectionString", &format!("amqp://{}?heartbeat=1", proxy.address()))]);
    let broker = site.open();
    publish_each(&*broker, &site.topic, ["1"]).await;
    proxy.swallow_answers();
    assert!(broker.publish(&site.topic, &Message::new("2")).await.unwrap_err().is_transient());
    publish_each(&*broker, &site.topic, ["3"]).await;
}
