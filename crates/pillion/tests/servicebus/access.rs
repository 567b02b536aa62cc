//! Signing in. Every endpoint that a credential could reach is a mock.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use pillion_core::ErrorKind;
use pillion_servicebus::QUEUES;
use pillion_testkit::{Sidecar, SidecarBuilder, TestApp, scratch_folder, subscription};
use serde_json::json;

use crate::{Bus, message};

pub const AUDIENCE: &str = "https://servicebus.azure.net";

/// Trusts the stand-in's certificate, and points every way of signing in at `mock`.
pub fn isolate(sidecar: SidecarBuilder, bus: &Bus, mock: &TestApp) -> SidecarBuilder {
    let url = format!("http://127.0.0.1:{}", mock.port());
    let unset = ["IDENTITY_ENDPOINT", "IMDS_ENDPOINT", "MSI_ENDPOINT", "AZURE_FEDERATED_TOKEN_FILE", "PATH"];
    (unset.into_iter().fold(sidecar, |sidecar, name| sidecar.env(name, "")))
        .env("SSL_CERT_FILE", &bus.azure.authority().path)
        .env("AZURE_AUTHORITY_HOST", &url)
        .env("AZURE_POD_IDENTITY_AUTHORITY_HOST", &url)
}

async fn with_entra() -> Bus {
    let bus = Bus::start(&QUEUES).await;
    let host = bus.azure.address();
    bus.with("connectionString", "").with("namespaceName", host).with("azureTenantId", "t").with("azureClientId", "c")
}

async fn assert_delivers(sidecar: &Sidecar, app: &TestApp) {
    sidecar.subscribed("jobs").await;
    sidecar.publish("jobs", 1).await;
    app.next_call().await.succeed();
}

#[tokio::test]
async fn a_call_outlasts_several_tokens_on_its_first_link() {
    const LIFETIME: Duration = Duration::from_secs(8);
    let bus = with_entra().await.with("azureClientSecret", "hunter2").with("lockDurationInSec", 6);
    let (app, entra) = (TestApp::start([subscription("jobs")]).await, TestApp::start([]).await);
    let issue = async {
        loop {
            let request = entra.call().await;
            let token = bus.azure.entra_token(AUDIENCE, LIFETIME);
            request.answer(200, json!({"access_token": token, "expires_in": LIFETIME.as_secs()}).to_string());
        }
    };
    let work = async {
        let sidecar = isolate(bus.sidecar("worker").app(&app), &bus, &entra).start().await;
        sidecar.subscribed("jobs").await;
        sidecar.publish("jobs", 1).await;
        let call = app.next_call().await;
        app.expect_no_call(LIFETIME * 2).await;
        call.succeed();
        bus.emptied("jobs").await;
        assert_eq!(["connection", "receive", "accepted"].map(|what| bus.count(what)), [1, 1, 1]);
        assert!(!sidecar.log().contains("hunter2"));
    };
    tokio::select! { () = work => {}, never = issue => never }
}

#[tokio::test]
async fn the_chain_goes_on_past_ids_without_a_secret_and_a_missing_identity_to_the_cli() {
    let bus = with_entra().await;
    let (app, nothing, folder) =
        (TestApp::start([subscription("jobs")]).await, TestApp::start([]).await, scratch_folder());
    let answer = json!({"accessToken": bus.azure.entra_token(AUDIENCE, Duration::from_secs(600))});
    let az = folder.path().join("az");
    std::fs::write(&az, format!("#!/bin/sh\n[ \"$6\" = {AUDIENCE}/ ] && echo '{answer}'\n")).unwrap();
    std::fs::set_permissions(&az, PermissionsExt::from_mode(0o755)).unwrap();
    let sidecar = isolate(bus.sidecar("worker").app(&app), &bus, &nothing).env("PATH", folder.path()).start().await;
    assert_delivers(&sidecar, &app).await;
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate() {
    let bus = Bus::start(&QUEUES).await;
    let secure = bus.azure.tls_connection_string();
    let bus = bus.with("connectionString", secure);
    let error = bus.open().ping().await.unwrap_err();
    assert!(error.cause.contains("certificate"), "{error}");

    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.sidecar("worker").app(&app).env("SSL_CERT_FILE", &bus.azure.authority().path).start().await;
    assert_delivers(&sidecar, &app).await;
}

#[tokio::test]
async fn a_wrong_key_is_denied_and_not_shown() {
    let bus = Bus::start(&QUEUES).await;
    let wrong = format!("{};SharedAccessKey=hunter2", bus.azure.connection_string());
    let bus = bus.with("connectionString", wrong);
    let error = bus.open().publish("jobs", &message(1, &[])).await.unwrap_err();
    assert!(error.kind == ErrorKind::Denied && !error.cause.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_broker_that_accepts_and_never_answers_fails_in_bounded_time() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let text = format!("Endpoint=sb://{};SharedAccessSignature=x", listener.local_addr().unwrap());
    let broker = (QUEUES.open)(&[("connectionString", &*text), ("timeoutInSec", "1")].into_iter().collect()).unwrap();
    let error = broker.publish("jobs", &message(1, &[])).await.unwrap_err();
    assert!(error.is_transient() && error.cause.contains("no answer within 1s"), "{error}");
}
