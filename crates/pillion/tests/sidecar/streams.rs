//! Streaming subscriptions.

use pillion_testkit::{Signal, TestBroker, within};

use crate::grpc::*;
use crate::*;

#[tokio::test]
async fn a_publish_right_after_the_first_response_reaches_the_newest_stream() {
    let broker = TestBroker::redis().await;
    for builder in [in_memory(), bare().broker(&broker)] {
        let sidecar = builder.start().await;
        drop(Stream::open(&sidecar, "jobs", &[]).await.unwrap());
        sidecar.answers("/v1.0/metadata", |reply| reply.json()["subscriptions"].is_null()).await;
        let mut stream = Stream::open(&sidecar, "jobs", &[("maxConcurrency", "1")]).await.unwrap();
        for number in 0..100 {
            sidecar.publish("jobs", number).await;
        }
        let mut numbers = Vec::new();
        for _ in 0..100 {
            let event = stream.next_event().await;
            assert_eq!(extension(&event, "pillion-attempt"), Some("1"));
            numbers.push(serde_json::from_slice::<u32>(&event.data).unwrap());
            stream.answer(&event, Verdict::Success);
        }
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(0..100));
    }
}

#[tokio::test]
async fn closing_costs_only_the_oldest_event_an_attempt() {
    let broker = TestBroker::redis().await;
    let sidecar = bare().broker(&broker).start().await;
    let settings = [("maxConcurrency", "5")];
    for number in 0..5 {
        sidecar.publish("jobs", number).await;
    }
    let mut attempts = Vec::new();
    for _ in 0..2 {
        let mut stream = Stream::open(&sidecar, "jobs", &settings).await.unwrap();
        attempts.clear();
        for _ in 0..5 {
            let event = stream.next_event().await;
            attempts.push(format!(
                "{}:{}",
                String::from_utf8_lossy(&event.data),
                extension(&event, "pillion-attempt").unwrap()
            ));
        }
    }
    attempts.sort();
    assert_eq!(attempts, ["0:2", "1:1", "2:1", "3:1", "4:1"]);
}

#[tokio::test]
async fn events_with_one_id_are_each_settled() {
    let sidecar = in_memory().start().await;
    let mut stream = Stream::open(&sidecar, "jobs", &[("maxConcurrency", "5")]).await.unwrap();
    for number in 0..2 {
        sidecar.publish("jobs?metadata.cloudevent.id=same", number).await;
    }
    for (data, verdict) in [("0", Verdict::Retry), ("1", Verdict::Success), ("0", Verdict::Success)] {
        let event = stream.next_event().await;
        assert_eq!((&*event.id, &*event.data), ("same", data.as_bytes()));
        stream.answer(&event, verdict);
    }
}

#[tokio::test]
async fn a_refused_stream_is_told_why() {
    let sidecar = bare().broker(&TestBroker::in_memory().with_option("allowedTopics", "jobs")).start().await;
    for (topic, settings, cause) in
        [("other", &[][..], "not allowed"), ("jobs", &[("maxAttempts", "many")], "maxAttempts")]
    {
        let status = Stream::open(&sidecar, topic, settings).await.err().unwrap();
        assert!(status.message().contains(cause), "{status:?}");
    }
}

#[tokio::test]
async fn a_stream_stays_open_until_its_event_is_answered_in_a_drain() {
    let mut broker = TestBroker::redis().await;
    let sidecar = bare().broker(&broker).start().await;
    let mut stream = Stream::open(&sidecar, "jobs", &[]).await.unwrap();
    sidecar.publish("jobs", 1).await;
    let event = stream.next_event().await;
    sidecar.signal(Signal::INT);
    sidecar.logged("stopping").await;
    sidecar.publish("jobs", 2).await;
    stream.answer(&event, Verdict::Success);
    assert_eq!(within("the stream's end", stream.responses.message()).await.unwrap_err().message(), "stream closed");
    assert!(sidecar.exited().await.success());
    assert_eq!(crate::life::unfinished(&mut broker).await, 1);
}
