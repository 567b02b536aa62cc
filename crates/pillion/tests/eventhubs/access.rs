//! Credentials, and what is said when something is missing.

use pillion_core::{BrokerError, ErrorKind, Group, Message, Queue};
use pillion_eventhubs::DESCRIPTOR;
use pillion_testkit::azure::Azurite;
use pillion_testkit::conformance::group;
use pillion_testkit::{Sidecar, eventually};

use crate::PILLION;
use crate::scene::{GROUP, HUB, Scene};

impl Scene {
    async fn refusal(&self, group: &Group) -> BrokerError {
        self.broker.open(&DESCRIPTOR).consume(group, Queue::Live).await.err().expect("a refusal")
    }
}

#[tokio::test]
async fn entra_id_over_tls_and_a_storage_signature_work() {
    let scene = Scene::new(1, &[]).await;
    let (address, authority) = (scene.stand_in().address(), scene.stand_in().authority().path.clone());
    let storage =
        format!("BlobEndpoint={};SharedAccessSignature={}", scene.backend().azurite().endpoint(), Azurite::SIGNATURE);
    let scene = scene.with(&[
        ("connectionString", ""),
        ("eventHubNamespace", &address),
        ("azureAuthMethods", "creds"),
        ("azureTenantId", "tenant"),
        ("azureClientId", "app"),
        ("azureClientSecret", "secret"),
        ("storageConnectionString", &storage),
    ]);
    let builder = Sidecar::builder(PILLION, GROUP).env("SSL_CERT_FILE", authority);
    let replica = scene.replica_from(builder.env("AZURE_AUTHORITY_HOST", format!("https://{address}"))).await;
    replica.sidecar.publish(HUB, 0).await;
    replica.call(0).await.succeed();
    scene.checkpoint_reaches("0").await;
}

#[tokio::test]
async fn what_is_missing_or_misnamed_is_named() {
    let scene = Scene::new(1, &[]).await;
    for (topic, consumer_id, cause) in [
        ("absent", GROUP, "the event hub \"absent\" does not exist"),
        (HUB, "absent", "the consumer group \"absent\" of the event hub \"Jobs\" does not exist"),
        ("Jobs/Partitions/0", GROUP, "cannot name an event hub"),
        (HUB, "../other", "cannot name a consumer group"),
    ] {
        let refusal = scene.refusal(&group(topic, consumer_id)).await;
        assert!(refusal.kind == ErrorKind::Rejected && refusal.cause.contains(cause), "{refusal}");
    }
    let findings = scene.client.findings(&group(HUB, "absent")).await.unwrap();
    assert!(matches!(&findings[..], [finding] if finding.contains("does not exist")), "{findings:?}");
    assert!(scene.client.publish("absent", &Message::new("")).await.unwrap_err().cause.contains("does not exist"));

    let scene = scene.with(&[("storageContainerName", "")]);
    assert!(scene.refusal(&scene.group).await.cause.contains("write storageContainerName"));
    scene.broker.open(&DESCRIPTOR).publish(HUB, &Message::new("")).await.unwrap();
    let one_hub = format!("{};EntityPath=other", scene.stand_in().connection_string());
    let scene = scene.with(&[("connectionString", &one_hub)]);
    assert!(scene.refusal(&scene.group).await.cause.contains("without EntityPath"));
}

#[tokio::test]
async fn a_wrong_key_or_a_missing_right_is_denied_and_no_secret_is_shown() {
    let scene = Scene::new(1, &[]).await;
    let (send_only, right) = (scene.stand_in().connection_string_for("send"), scene.stand_in().connection_string());
    let scene = scene.with(&[("connectionString", &send_only)]);
    let refusal = scene.refusal(&scene.group).await;
    assert!(refusal.kind == ErrorKind::Denied && refusal.cause.contains("Listen"), "{refusal}");

    let wrong = format!("{};AccountKey=hunter22", scene.backend().azurite().connection_string());
    let scene = scene.with(&[("connectionString", &right), ("storageConnectionString", &wrong)]);
    let refusal = scene.refusal(&scene.group).await;
    assert!(refusal.kind == ErrorKind::Denied && refusal.cause.contains("storage key"), "{refusal}");
    assert!(!refusal.cause.contains("hunter22"));
}

#[tokio::test]
async fn a_group_that_is_being_read_is_peeked_through_the_default_group() {
    let scene = Scene::new(1, &[]).await;
    let replica = scene.replica().await;
    scene.publish([0], &[]).await;
    let _running = replica.call(0).await;
    let peek = async || scene.client.peek(&scene.group, Queue::Live, None, 10).await;
    assert_eq!(peek().await.unwrap()[0].id, "0/0");

    let other_reader = scene.broker.open(&DESCRIPTOR).consume(&group(HUB, "$Default"), Queue::Live).await.unwrap();
    eventually("a refusal", async || peek().await.is_err_and(|it| it.cause.contains("leave $Default free"))).await;
    other_reader.close().await;
}
