//! What stalls costs little memory, and holds up nothing else.

use futures_util::future::{join, join_all};
use pillion_testkit::{Signal, eventually, within};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::grpc::{client, publication};
use super::limits::stated;
use super::*;

const MIB: usize = 1 << 20;

/// By how much a sidecar's peak of resident memory rises.
pub struct Growth<'a>(&'a Sidecar, usize);

impl<'a> Growth<'a> {
    pub fn of(sidecar: &'a Sidecar) -> Self {
        let status = std::fs::read_to_string(format!("/proc/{}/status", sidecar.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        Self(sidecar, peak.trim().parse::<usize>().unwrap() << 10)
    }

    #[track_caller]
    pub fn assert_below(&self, most: usize) {
        let grown = Self::of(self.0).1.saturating_sub(self.1);
        assert!(grown < most, "memory grew by {} MiB", grown / MIB);
    }
}

fn raw(pubsub: &str, topic: &str) -> String {
    format!("/v1.0/publish/{pubsub}/{topic}?metadata.rawPayload=true")
}

/// A connection that has sent the head of a publish and a part of its body.
async fn begin_publish(sidecar: &Sidecar, length: usize, sent: usize) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", sidecar.http_port)).await.unwrap();
    let head = format!("POST {} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n", raw(PUBSUB, "jobs"));
    socket.write_all(&[head.as_bytes(), &vec![0; sent]].concat()).await.unwrap();
    socket
}

#[tokio::test]
async fn large_publishes_wait_with_their_senders_for_a_stalled_broker() {
    let mut broker = TestBroker::redis().await;
    let spec = format!(
        "policies: {{timeouts: {{t: 5s}}}}, targets: {{components: {{{PUBSUB}: {{outbound: {{timeout: t}}}}}}}}"
    );
    let builder = bare().broker(&broker).resource("other.yaml", TestBroker::in_memory().component("other"));
    let sidecar = builder.resource("timeout.yaml", resource("Resiliency", "rules", &spec)).start().await;
    let (growth, client, body) = (Growth::of(&sidecar), client(&sidecar), Bytes::from(vec![0; MIB]));
    let to = |pubsub: &str| {
        let (mut client, mut event) = (client.clone(), publication("jobs", "", body.clone()));
        (event.pubsub_name, event.metadata) = (pubsub.into(), [("rawPayload".into(), "true".into())].into());
        async move { client.publish_event(event).await }
    };

    broker.server().unwrap().process().signal(Signal::STOP);
    let over_grpc = tokio::spawn(join_all((0..100).map(|_| to(PUBSUB))));
    let path = raw(PUBSUB, "jobs");
    let over_http =
        join_all((0..100).map(|_| send(sidecar.http_port, Request::post(&path).body(body.clone()).unwrap())));
    // These share their connection with the stalled ones.
    let others = async {
        tokio::time::sleep(QUIET).await;
        assert!(join_all((0..8).map(|_| to("other"))).await.iter().all(Result::is_ok));
    };
    // A sender that is refused in mid-body may see only a broken connection.
    assert!(join(over_http, others).await.0.into_iter().flatten().all(|reply| reply.status == 500));
    for result in within("the refusals", over_grpc).await.unwrap() {
        assert!(result.as_ref().unwrap_err().message().contains("error when publishing to topic jobs"), "{result:?}");
    }
    sidecar.logged("did not confirm it and those before it within 5s").await;
    growth.assert_below(100 * MIB);

    broker.server().unwrap().process().signal(Signal::CONT);
    eventually("a publish to succeed", async || to(PUBSUB).await.is_ok()).await;
}

#[tokio::test]
async fn senders_that_stall_hold_up_nobody_and_may_still_finish() {
    let sidecar = in_memory().start().await;
    let (growth, length) = (Growth::of(&sidecar), stated("A request's body"));
    let mut stalled = Vec::new();
    for sent in [0, 100, 20_000, 100_000].repeat(16) {
        stalled.push((begin_publish(&sidecar, length, sent).await, sent));
    }
    assert_eq!(sidecar.post(&raw(PUBSUB, "jobs"), JSON, vec![0; length]).await.status, 204);
    growth.assert_below(64 * MIB);

    for (socket, sent) in &mut stalled[..4] {
        let mut line = [0; 12];
        socket.write_all(&vec![0; length - *sent]).await.unwrap();
        within("the answer", socket.read_exact(&mut line)).await.unwrap();
        assert_eq!(&line, b"HTTP/1.1 204");
    }
}

#[tokio::test]
async fn a_stalled_app_leaves_its_backlog_at_the_broker() {
    let broker = TestBroker::redis().await.with_option("concurrency", 4);
    let (app, sidecar) = pair(bare().broker(&broker)).await;
    let (growth, body) = (Growth::of(&sidecar), Bytes::from(format!("{:?}", "x".repeat(MIB / 4))));
    for _ in 0..400 {
        assert_eq!(sidecar.post(&publish_path("jobs"), JSON, body.clone()).await.status, 204);
    }
    eventually("the calls", async || app.running() == 4).await;
    growth.assert_below(40 * MIB);
}

#[tokio::test]
async fn a_full_disk_refuses_publishes_and_loses_none_that_it_took() {
    let broker = TestBroker::sqlite();
    let wrapper = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sidecar/outlast-file-limit");
    let builder = Sidecar::builder(wrapper, "app").env("SIDECAR", env!("CARGO_BIN_EXE_pillion"));
    let (app, sidecar) = pair(builder.broker(&broker)).await;
    let room = |current| {
        prlimit(Pid::from_raw(sidecar.id() as i32), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };
    let publish = async |number: usize| sidecar.try_publish("jobs", format!("{number:60000}")).await;

    room(Some(MIB as u64));
    let mut taken = 0;
    let refusal = loop {
        match publish(taken).await {
            Ok(()) => taken += 1,
            Err(refusal) => break refusal,
        }
    };
    assert!(taken > 0 && refusal.starts_with("500") && refusal.contains("disk"), "{taken}: {refusal}");

    room(None);
    publish(taken + 1).await.unwrap();
    let mut missing = std::collections::BTreeSet::from_iter((0..taken).chain([taken + 1]));
    while !missing.is_empty() {
        let call = app.next_call().await;
        let number: usize = call.data().as_str().unwrap().trim().parse().unwrap();
        assert_ne!(number, taken, "the refused message was stored");
        missing.remove(&number);
        call.succeed();
    }
}
