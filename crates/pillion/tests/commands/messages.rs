//! `pillion publish`, `peek` and `tail`.

use super::*;

const PUBLISH: &str = "publish --resources-path res --topic jobs";

async fn provisioned(broker: &TestBroker) -> Folder {
    let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    folder.run("provision").await.exits(0);
    folder
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn a_value_or_a_file_arrives_as_from_a_sidecar() {
    let broker = TestBroker::sqlite();
    let folder = provisioned(&broker).await;
    fs::write(folder.0.path().join("bytes"), [0xff, 0, 1]).unwrap();
    fs::write(folder.0.path().join("saved.json"), utf16("{\"a\": 1}\r\n")).unwrap();
    for payload in [r#"{"n":12345678901234567890}"#, "hello", "--file bytes", "--file saved.json"] {
        folder.bare(&format!("{PUBLISH} {payload}")).await.exits(0).says("Published 1 message to topic \"jobs\"");
    }
    folder.bare(&format!("{PUBLISH} {{broken")).await.exits(1).says("not valid JSON");
    folder.bare(&format!("{PUBLISH} 1 --metadata deliverAfter=soon")).await.exits(1).says("deliverAfter");
    folder.run("publish --topic jbos 1").await.exits(0).says("has no subscription");

    let app = TestApp::start([]).await;
    let _sidecar = folder.sidecar("worker").app(&app).args(["--app-max-concurrency", "1"]).start().await;
    for expected in
        [r#""data":{"n":12345678901234567890}"#, r#""data":"hello""#, r#""data_base64":"/wAB""#, r#""data":{"a": 1}"#]
    {
        let call = app.next_call().await;
        assert!(String::from_utf8_lossy(&call.body).contains(expected), "{call:?}");
        assert_eq!((&call.json()["source"], &call.json()["topic"]), (&json!("pillion"), &json!("jobs")));
        call.succeed();
    }
    app.expect_no_call(Duration::from_millis(300)).await;
}

#[tokio::test]
async fn json_lines_read_the_same_however_they_were_saved() {
    let clean = "{\"name\": \"Zoë\"}\n2\n";
    let windows = clean.replace('\n', "\r\n");
    for input in [
        clean.into(),
        format!("\u{feff}{windows}").into_bytes(),
        utf16(&windows),
        format!("\n{}", clean.replace('\n', "\n \n").trim()).into(),
    ] {
        let broker = TestBroker::sqlite();
        let folder = provisioned(&broker).await;
        folder.fed(PUBLISH, &input).await.exits(0).says("Published 2 messages");
        let messages = folder.json("peek").await["messages"].take();
        assert_eq!([&messages[0]["data"], &messages[1]["data"]], [&json!({"name": "Zoë"}), &json!(2)]);
    }
}

#[tokio::test]
async fn a_bad_line_is_named_and_nothing_after_it_is_published() {
    let broker = TestBroker::sqlite();
    let folder = provisioned(&broker).await;
    folder
        .fed(PUBLISH, b"1\n\n{oops\n3\n")
        .await
        .exits(1)
        .says("line 3 is not one JSON value")
        .says("Published 1 message");
    folder.fed(PUBLISH, b"2\n\"Zo\xeb\"\n").await.exits(1).says("line 2 cannot be read as UTF-8");
    folder.fed(PUBLISH, &vec![b'1'; 5 << 20]).await.exits(1).says("line 1 is longer than the limit");
    assert_eq!(data(&folder.json("peek").await["messages"]), [1, 2]);
}

#[tokio::test]
async fn tail_and_peek_take_nothing_and_print_no_control_character() {
    for (test_broker, broker) in durable_brokers().await {
        let folder = provisioned(&test_broker).await;
        broker.publish("jobs", &event("earlier")).await.unwrap();
        let tail = Process::spawn("pillion tail", &mut folder.command("tail --resources-path res --topic jobs"));
        tail.logged("listening").await;
        broker.publish("jobs", &Message::new("\u{1b}[2Jbare\n")).await.unwrap();
        tail.logged("\\u{1b}[2Jbare\\n").await;
        tail.signal(Signal::INT);
        assert!(tail.exited().await.success() && !tail.log().contains("earlier"));

        folder.run("peek").await.exits(0).says("2 unfinished messages").says("earlier").never_says("\u{1b}");
        folder.run("peek --limit 1").await.exits(0).says("The first 1").never_says("bare");
        let status = &folder.json("status").await["subscriptions"][0];
        assert_eq!((&status["waiting"], &status["running"]), (&json!(2), &json!(0)));
    }
}
