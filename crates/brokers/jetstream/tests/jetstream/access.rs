//! Signing in, and users with few rights.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use pillion_core::{BrokerError, ErrorKind, Message};
use pillion_testkit::conformance::publish_each;
use pillion_testkit::eventually;
use pillion_testkit::jetstream::NatsServer;
use serde_json::{Value, json};

use crate::{join, open, start, try_open, unfinished, workers};

async fn ping(server: &NatsServer, credentials: &str, options: &[(&str, &str)]) -> Result<(), BrokerError> {
    try_open(&format!("nats://{credentials}127.0.0.1:{}", server.port()), options).unwrap().ping().await
}

fn assert_denied(result: Result<(), BrokerError>) {
    let error = result.unwrap_err();
    assert!(error.kind == ErrorKind::Denied && !error.cause.contains("hunter"), "{error}");
}

#[tokio::test]
async fn a_password_in_the_url_is_decoded_and_never_shown() {
    let server = NatsServer::start_with("authorization { user: app, password: \"hunter/2\" }").await;
    ping(&server, "app:hunter%2F2@", &[]).await.unwrap();
    assert_denied(ping(&server, "app:hunter3@", &[]).await);
    server.process().kill();
    let error = ping(&server, "app:hunter3@", &[]).await.unwrap_err();
    assert!(error.is_transient() && !error.cause.contains("hunter"), "{error}");
}

#[tokio::test]
async fn a_refused_token_is_tried_until_it_is_taken_again() {
    const TOKEN: &str = "authorization { token: hunter2 }";
    let mut server = NatsServer::start_with(TOKEN).await;
    ping(&server, "hunter2@", &[]).await.unwrap();
    let broker = open(&server, &[("token", "hunter2")]);
    broker.ping().await.unwrap();
    server.restart_with("authorization { token: other }").await;
    eventually("a denial", async || broker.ping().await.is_err_and(|error| error.kind == ErrorKind::Denied)).await;
    server.restart_with(TOKEN).await;
    eventually("a new connection", async || broker.ping().await.is_ok()).await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_jwt_signs_in_with_its_own_seed_only() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "conn": -1, "data": -1, "payload": -1, "disk_storage": -1 });
    let server = NatsServer::start_with(&format!(
        "operator: {}\nsystem_account: {1}\nresolver: MEMORY\nresolver_preload {{ {1}: {2}, {3}: {4} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
    ))
    .await;
    let token = jwt(&account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
    ping(&server, "", &[("jwt", &token), ("seedKey", &user.seed().unwrap())]).await.unwrap();
    assert_denied(ping(&server, "", &[("jwt", &token), ("seedKey", &KeyPair::new_user().seed().unwrap())]).await);
}

#[tokio::test]
async fn a_user_with_daprds_rights_can_work_but_not_park() {
    let mut server = start().await;
    let rights =
        r#"publish: [jobs, "$JS.ACK.WORK.>", "$JS.API.CONSUMER.*.WORK.>", "$JS.API.CONSUMER.MSG.NEXT.WORK.*"]"#;
    let users = format!("authorization {{ users: [{{ user: app, password: pw, permissions: {{ {rights} }} }}] }}");
    server.restart_with(&users).await;
    let broker = try_open(&format!("app:pw@127.0.0.1:{}", server.port()), &[("streamName", "WORK")]).unwrap();
    broker.ping().await.unwrap();
    assert_denied(broker.publish("failed", &Message::new("x")).await.map(drop));
    let member = join(&broker).await;
    publish_each(&*broker, "jobs", ["1", "2"]).await;
    let [one, two] = member.expect(["1", "2"]).await;
    member.finish_all(&[one]).await;
    assert_denied(member.park(two.receipt, &Message::new("letter")).await);
    assert_eq!(unfinished(&broker).await, 1);
    let findings = broker.findings(&workers()).await.unwrap();
    assert!(matches!(&findings[..], [finding] if finding.contains("cannot be parked")), "{findings:?}");
}

#[tokio::test]
async fn a_tail_that_may_not_subscribe_says_so() {
    let mut server = start().await;
    let user = r#"{ user: app, password: pw, permissions: { subscribe: ["_INBOX.>"] } }"#;
    server.restart_with(&format!("authorization {{ users: [{user}] }}")).await;
    let broker = try_open(&format!("app:pw@127.0.0.1:{}", server.port()), &[]).unwrap();
    assert_denied(broker.tail("jobs").await.map(drop));
}

#[tokio::test]
async fn a_domain_is_where_the_api_is_asked() {
    let server = NatsServer::start_with("jetstream { store_dir: store, domain: hub }").await;
    server.add_stream("WORK", &["jobs"]).await;
    for option in [("domain", "hub"), ("apiPrefix", "$JS.hub.API.")] {
        let broker = open(&server, &[option]);
        publish_each(&*broker, "jobs", ["job"]).await;
        let member = join(&broker).await;
        member.finish_all(&member.expect(["job"]).await).await;
        member.close().await;
    }
    let error = ping(&server, "", &[("domain", "edge")]).await.unwrap_err();
    assert!(error.cause.contains("check domain"), "{error}");
}
