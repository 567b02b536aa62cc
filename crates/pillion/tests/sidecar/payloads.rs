//! A seeded property: whatever is published arrives byte for byte, by every way in and every way out.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fastrand::Rng;
use pillion_testkit::{PUBSUB, Sidecar, TestApp, TestBroker, subscription};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::grpc::topic_event_bulk_request_entry::Event;
use crate::grpc::*;
use crate::*;

const CASES: u64 = 60;
const NUMBERS: [&str; 6] = [
    "9223372036854775807",
    "-9007199254740993",
    "18446744073709551616",
    "0.10000000000000000000000000001",
    "1E400",
    "-0.0",
];
const TYPES: [&str; 8] = [
    JSON,
    "Application/JSON; charset=utf-8",
    "text/plain",
    "application/xml",
    "application/octet-stream",
    "image/png",
    "application/x+json",
    "",
];

struct Payload {
    content_type: &'static str,
    bytes: Bytes,
}

fn json_text(rng: &mut Rng, depth: u32) -> String {
    let space = *rng.choice(&["", " ", "\r\n\t"]).unwrap();
    match rng.u32(..if depth < 4 { 4 } else { 2 }) {
        0 => (*rng.choice(&NUMBERS).unwrap()).into(),
        1 => (*rng.choice(&[r#""<é\u00e9\/\ud83d\ude00&>""#, "\"\"", "null", "true"]).unwrap()).into(),
        2 => format!("[{space}{},{}]", json_text(rng, depth + 1), json_text(rng, depth + 1)),
        _ => format!(r#"{{"z":{space}{},"a":{}{space}}}"#, json_text(rng, depth + 1), json_text(rng, depth + 1)),
    }
}

fn payload(seed: u64) -> Payload {
    let rng = &mut Rng::with_seed(seed);
    let bytes = match rng.u32(..6) {
        0 => (0..=255).cycle().skip(rng.usize(..256)).take(256 + rng.usize(..100_000)).collect(),
        1 => (0..rng.usize(..40)).map(|_| rng.char(..'\u{300}')).collect::<String>().into_bytes(),
        2 => format!(" {}\n", json_text(rng, 0)).into_bytes(),
        3 => Vec::new(),
        _ => json_text(rng, 0).into_bytes(),
    };
    Payload { content_type: TYPES[seed as usize % TYPES.len()], bytes: bytes.into() }
}

impl Payload {
    fn is_json(&self) -> bool {
        self.content_type.to_lowercase().starts_with(JSON) && serde_json::from_slice::<&RawValue>(&self.bytes).is_ok()
    }

    /// Its `event` in an HTTP bulk publish, where that can hold it.
    fn in_bulk(&self) -> Option<String> {
        let text = std::str::from_utf8(&self.bytes).ok();
        match self.content_type {
            "application/octet-stream" => Some(json!(BASE64_STANDARD.encode(&self.bytes)).to_string()),
            "text/plain" | "application/xml" => Some(json!(text?).to_string()),
            _ => text.filter(|text| self.is_json() && text.trim() == *text).map(String::from),
        }
    }

    async fn publish(&self, sidecar: &Sidecar, topic: &str, way: u64) {
        let Self { content_type, bytes } = self;
        match (way % 4, self.in_bulk()) {
            (0, Some(event)) => {
                let body = format!(r#"[{{"entryId":"1","contentType":"{content_type}","event":{event}}}]"#);
                assert_eq!(sidecar.post(&format!("/v1.0/publish/bulk/{PUBSUB}/{topic}"), JSON, body).await.status, 204);
            }
            (0 | 1, _) => assert_eq!(sidecar.post(&publish_path(topic), content_type, bytes.clone()).await.status, 204),
            (2, _) => {
                drop(client(sidecar).publish_event(publication(topic, content_type, bytes.clone())).await.unwrap())
            }
            _ => {
                let entry = BulkPublishRequestEntry {
                    entry_id: "1".into(),
                    event: bytes.clone(),
                    content_type: (*content_type).into(),
                    ..Default::default()
                };
                let request = BulkPublishRequest {
                    pubsub_name: PUBSUB.into(),
                    topic: topic.into(),
                    entries: vec![entry],
                    ..Default::default()
                };
                client(sidecar).bulk_publish_event(request).await.unwrap();
            }
        }
    }

    /// Reads the envelope as an app would. White space around a JSON value is no part of it.
    fn assert_in(&self, envelope: &str, seed: u64) {
        #[derive(Deserialize)]
        struct Binary {
            data_base64: Option<String>,
        }
        if let Some(encoded) = serde_json::from_str::<Binary>(envelope).unwrap().data_base64 {
            return assert_eq!(BASE64_STANDARD.decode(encoded).unwrap(), self.bytes, "seed {seed}");
        }
        let data = members(envelope)["data"].get();
        match self.is_json() {
            true => assert_eq!(data.as_bytes(), self.bytes.trim_ascii(), "seed {seed}"),
            false => assert_eq!(serde_json::from_str::<String>(data).unwrap(), self.bytes, "seed {seed}"),
        }
    }
}

fn members(object: &str) -> std::collections::HashMap<String, &RawValue> {
    serde_json::from_str(object).unwrap()
}

/// Each seed goes in by each of the four ways.
fn cases() -> impl Iterator<Item = (u64, u64, Payload)> {
    (0..CASES).flat_map(|seed| (0..4).map(move |way| (seed, way, payload(seed))))
}

#[tokio::test]
async fn to_an_http_app_singly_in_bulk_and_as_a_dead_letter() {
    let (mut single, mut bulk) = (subscription("single"), subscription("bulk"));
    single["deadLetterTopic"] = "bulk".into();
    bulk["bulkSubscribe"] = json!({ "enabled": true, "maxMessagesCount": 1 });
    let (broker, app) = (TestBroker::redis().await, TestApp::start([single, bulk]).await);
    let sidecar = bare().broker(&broker).app(&app).start().await;
    for (seed, way, payload) in cases() {
        payload.publish(&sidecar, "single", way).await;
        let call = app.next_call().await;
        payload.assert_in(std::str::from_utf8(&call.body).unwrap(), seed);
        call.answer_status("DROP");

        let call = app.next_call().await;
        let [entry]: [&RawValue; 1] =
            serde_json::from_str(members(std::str::from_utf8(&call.body).unwrap())["entries"].get()).unwrap();
        let entry = members(entry.get());
        payload.assert_in(entry["event"].get(), seed);
        let answer = format!(r#"{{"statuses":[{{"entryId":{},"status":"SUCCESS"}}]}}"#, entry["entryId"]);
        call.answer(200, answer);
    }
}

#[tokio::test]
async fn to_a_grpc_app_singly_in_bulk_and_as_a_dead_letter() {
    let bulk_subscribe = Some(BulkSubscribeConfig { enabled: true, max_messages_count: 1, max_await_duration_ms: 1 });
    let subscriptions = [
        TopicSubscription { dead_letter_topic: "bulk".into(), ..topic("single") },
        TopicSubscription { bulk_subscribe, ..topic("bulk") },
    ];
    let (broker, app) = (TestBroker::sqlite(), GrpcApp::start(subscriptions).await);
    let sidecar = bare().broker(&broker).app_at(app.port, "grpc").start().await;
    for (seed, way, payload) in cases() {
        payload.publish(&sidecar, "single", way).await;
        assert_eq!(app.next_call().await.say(Verdict::Drop).data, payload.bytes, "seed {seed}");
        let Some(Event::CloudEvent(event)) = app.next_bulk().await.succeed().remove(0).event else {
            panic!("no event")
        };
        assert_eq!(event.data, payload.bytes, "seed {seed}");
    }
}

#[tokio::test]
async fn to_a_stream_with_and_without_an_envelope() {
    let sidecar = in_memory().start().await;
    let mut enveloped = Stream::open(&sidecar, "jobs", &[]).await.unwrap();
    let mut raw = Stream::open(&sidecar, "raw", &[("rawPayload", "true")]).await.unwrap();
    for (seed, way, payload) in cases() {
        payload.publish(&sidecar, "jobs", way).await;
        payload.publish(&sidecar, "raw?metadata.rawPayload=true", way % 2).await;
        for stream in [&mut enveloped, &mut raw] {
            let event = stream.next_event().await;
            assert_eq!(event.data, payload.bytes, "seed {seed}");
            stream.answer(&event, Verdict::Success);
        }
    }
}
