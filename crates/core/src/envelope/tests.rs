use bytes::Bytes;
use serde_json::{Value, json};

use super::*;
use crate::{Message, Metadata};

fn sealed(payload: &[u8], content_type: &str, metadata: &[(&str, &str)]) -> Result<Message, EnvelopeError> {
    let trace = Trace { parent: "from-request".into(), ..Trace::default() };
    let stamp = Stamp { source: "app", pubsub: "bus", topic: "a\"b", trace: &trace, expiration: None };
    let metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    seal(&Bytes::copy_from_slice(payload), content_type, metadata, &stamp)
}

fn tree(message: &Message) -> Value {
    serde_json::from_slice(&message.body).unwrap()
}

#[test]
fn an_envelope_has_daprs_attributes() {
    let mut event = tree(&sealed(b"hi", "", &[]).unwrap());
    let attributes = event.as_object_mut().unwrap();
    attributes.remove("id").unwrap().as_str().unwrap().parse::<uuid::Uuid>().unwrap();
    assert_eq!(attributes.remove("time").unwrap().as_str().unwrap().len(), "2027-01-01T00:00:00Z".len());
    let expected = json!({
        "data": "hi", "datacontenttype": "text/plain", "source": "app", "specversion": "1.0", "type": EVENT_TYPE,
        "pubsubname": "bus", "topic": "a\"b", "traceid": "from-request", "traceparent": "from-request", "tracestate": "",
    });
    assert_eq!(event, expected);
}

#[test]
fn overrides_ignore_case() {
    let overrides = [("CloudEvent.ID", "7"), ("cloudevent.subject", "s"), ("cloudevent.traceid", "t")];
    let event = tree(&sealed(b"1", "application/json", &overrides).unwrap());
    assert_eq!([&event["id"], &event["subject"], &event["traceparent"]], ["7", "s", "t"]);
}

#[test]
fn payloads_come_out_as_they_went_in() {
    let all_bytes: Vec<u8> = (0..=255).collect();
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let payloads: [&[u8]; 9] = [
        b"",
        b" {\"b\": 18446744073709551615, \"a\": 0.1000000000000000055511151231257827}\r\n",
        b"\"a string\"",
        b"null",
        b"not \"json\"\n",
        br#"1,"topic":"injected""#,
        b"\xef\xbb\xbf{}",
        &all_bytes,
        deep.as_bytes(),
    ];
    for content_type in
        ["", "application/json", "Application/JSON; charset=utf-8", "text/csv", OCTET_STREAM, "image/png"]
    {
        for payload in payloads {
            let message = sealed(payload, content_type, &[]).unwrap();
            let event = Event::parse(&message.body).unwrap();
            assert_eq!(event.payload(&message.metadata).unwrap(), payload, "{content_type}");
            assert_eq!(event.text("topic").unwrap(), "a\"b");
        }
    }
}

#[test]
fn a_publishers_own_event_is_kept_and_completed() {
    let own = br#"{"id":"1","topic":"x","n":9007199254740993,"traceparent":"mine","source":null,"data":{"a": 1.10}}"#;
    let message = sealed(own, CLOUD_EVENT_JSON, &[("cloudevent.id", "ignored")]).unwrap();
    let event = tree(&message);
    assert_eq!([&event["id"], &event["topic"], &event["source"], &event["traceid"]], ["1", "a\"b", "Dapr", "mine"]);
    assert_eq!(event["n"], 9007199254740993u64);
    assert_eq!(Event::parse(&message.body).unwrap().payload(&message.metadata).unwrap(), r#"{"a": 1.10}"#);
    for broken in [&b"[]"[..], b"{", b"{} x", b"\xff"] {
        assert!(sealed(broken, CLOUD_EVENT_JSON, &[]).is_err());
    }
}

#[test]
fn plain_json_is_all_payload_and_never_expires() {
    let body = Bytes::from(r#"{"data":1,"expiration":"2001-01-01T00:00:00Z"}"#);
    let event = Event::parse(&body).unwrap();
    assert_eq!(event.payload(&Metadata::new()).unwrap(), body);
    assert_eq!(event.expiration(), None);
}
