//! TLS and signing in.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL, Engine};
use pillion_core::{Broker, ErrorKind};
use pillion_testkit::conformance::publish_each;
use pillion_testkit::kafka::PASSWORD;
use pillion_testkit::{Call, Certificates, TestApp};
use pillion_tls::rustls::pki_types::PrivatePkcs8KeyDer;
use pillion_tls::rustls::pki_types::pem::PemObject;
use ring::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::{Scene, message};

impl Scene {
    fn through(&self, port: u16, options: &[(&str, &str)]) -> Arc<dyn Broker> {
        self.open(&[options, &[("brokers", &format!("127.0.0.1:{port}"))]].concat())
    }

    /// Uses every kind of client that the driver has.
    async fn round_trip(&self, broker: Arc<dyn Broker>) {
        let member = self.join(&broker).await;
        publish_each(&*broker, &self.topic, ["job"]).await;
        member.finish_all(&member.expect(["job"]).await).await;
        member.close().await;
    }

    async fn assert_denied(&self, broker: Arc<dyn Broker>, cause: &str) {
        let error = broker.publish(&self.topic, &message("job", &[])).await.unwrap_err();
        assert!(error.kind == ErrorKind::Denied && error.cause.contains(cause), "{error:?}");
        assert!(!error.cause.contains("hunter2"));
    }
}

#[tokio::test]
async fn passwords_work_with_plain_and_scram() {
    let scene = Scene::new(1).await;
    for mechanism in ["", "SHA-256", "sha-512"] {
        let user =
            [("authType", "password"), ("saslUsername", "app"), ("saslMechanism", mechanism), ("disableTls", "1")];
        let with =
            |password| scene.through(scene.server.doors().sasl, &[&user[..], &[("saslPassword", password)]].concat());
        scene.round_trip(with(PASSWORD)).await;
        scene.assert_denied(with("hunter2"), "Authentication failed").await;
    }
}

#[tokio::test]
async fn tls_is_the_default_and_checks_the_server() {
    let scene = Scene::new(1).await;
    let doors = scene.server.doors();
    let user = [("authType", ""), ("authRequired", "true"), ("saslUsername", "app"), ("saslPassword", PASSWORD)];
    let with = |option| scene.through(doors.sasl_tls, &[&user[..], &[option]].concat());
    scene.round_trip(with(("caCert", &doors.certificates.authority.text))).await;
    scene.round_trip(with(("skipVerify", "true"))).await;
    let stranger = Certificates::generate();
    scene.assert_denied(with(("caCert", &stranger.authority.text)), "certificate verify failed").await;
    scene.assert_denied(with(("caCert", "")), "certificate verify failed").await;
}

#[tokio::test]
async fn mutual_tls_shows_the_clients_certificate() {
    let scene = Scene::new(1).await;
    let (port, certificates) = (scene.server.doors().mutual_tls, &scene.server.doors().certificates);
    let identity = [("clientCert", &*certificates.client_cert.text), ("clientKey", &certificates.client_key.text)];
    let trust = [("authType", "mtls"), ("caCert", &certificates.authority.text)];
    scene.round_trip(scene.through(port, &[identity, trust].concat())).await;
}

fn form(call: &Call) -> HashMap<String, String> {
    let decode = |text: &str| percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into();
    let fields = str::from_utf8(&call.body).unwrap().split('&').map(|field| field.split_once('=').unwrap());
    fields.map(|(name, value)| (name.into(), decode(value))).collect()
}

/// The test server takes unsigned tokens, and ends a connection's session when its token expires.
fn grant(call: Call, seconds: u64) {
    let claims = json!({ "sub": "app", "exp": UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds + 1 });
    let token = [json!({ "alg": "none" }), claims].map(|part| BASE64_URL.encode(part.to_string())).join(".");
    call.answer(200, json!({ "access_token": format!("{token}."), "expires_in": seconds }).to_string());
}

fn with_tokens(scene: &Scene, endpoint: &TestApp, options: &[(&str, &str)]) -> Arc<dyn Broker> {
    let url = format!("http://127.0.0.1:{}/token", endpoint.port());
    let common = [("oidcTokenEndpoint", &*url), ("oidcClientID", "me"), ("disableTls", "true")];
    scene.through(scene.server.doors().sasl, &[&common, options].concat())
}

#[tokio::test]
async fn tokens_are_got_with_a_secret_and_renewed() {
    let (scene, endpoint) = (Scene::new(1).await, TestApp::start([]).await);
    let options = [("authType", "oidc"), ("oidcClientSecret", "a b"), ("oidcScopes", "x, y")];
    let broker = with_tokens(&scene, &endpoint, &[&options[..], &[("oidcExtensions", r#"{"pool": "p"}"#)]].concat());
    let granting = async {
        loop {
            let call = endpoint.call().await;
            assert_eq!((&*form(&call)["grant_type"], &*form(&call)["scope"]), ("client_credentials", "x y"));
            // This server takes the secret only in the form.
            if let Some(header) = call.header("authorization") {
                assert_eq!(header, format!("Basic {}", BASE64_STANDARD.encode("me:a+b")));
                call.answer(401, "");
            } else {
                assert_eq!(form(&call)["client_secret"], "a b");
                grant(call, 4);
            }
        }
    };
    let working = async {
        scene.round_trip(broker.clone()).await;
        tokio::time::sleep(std::time::Duration::from_secs(6)).await;
        scene.round_trip(broker).await;
    };
    tokio::select! {
        () = working => {}
        never = granting => never,
    }
}

#[tokio::test]
async fn a_refused_secret_is_named_and_not_shown() {
    let (scene, endpoint) = (Scene::new(1).await, TestApp::start([]).await);
    let broker = with_tokens(&scene, &endpoint, &[("authType", "oidc"), ("oidcClientSecret", "hunter2")]);
    tokio::join!(scene.assert_denied(broker, "invalid_client"), async {
        for _ in 0..2 {
            endpoint.next_call().await.answer(401, r#"{"error": "invalid_client", "got": "hunter2"}"#);
        }
    });
}

#[tokio::test]
async fn tokens_are_got_with_a_signed_assertion() {
    let (scene, endpoint) = (Scene::new(1).await, TestApp::start([]).await);
    let key = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().expect("openssl").stdout;
    let pair = RsaKeyPair::from_pkcs8(PrivatePkcs8KeyDer::from_pem_slice(&key).unwrap().secret_pkcs8_der()).unwrap();
    let options = [("authType", "oidc_private_key_jwt"), ("oidcClientAssertionKey", str::from_utf8(&key).unwrap())];
    let broker = with_tokens(&scene, &endpoint, &[options, [("oidcKid", "k1"), ("oidcAudience", "kafka")]].concat());
    tokio::join!(scene.round_trip(broker), async {
        let call = endpoint.next_call().await;
        let assertion = &form(&call)["client_assertion"];
        let (signed, signature) = assertion.rsplit_once('.').unwrap();
        let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, pair.public_key());
        public.verify(signed.as_bytes(), &BASE64_URL.decode(signature).unwrap()).unwrap();
        let read = |part| serde_json::from_slice::<Value>(&BASE64_URL.decode(part).unwrap()).unwrap();
        let parts = Vec::from_iter(signed.split('.').map(read));
        assert_eq!([&parts[0]["kid"], &parts[1]["iss"], &parts[1]["aud"]], ["k1", "me", "kafka"]);
        grant(call, 3600);
    });
}
