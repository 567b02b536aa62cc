//! Servers and networks that fail.

use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_core::{Credit, Delivery, ErrorKind, Loan, Message};
use pillion_testkit::conformance::{Member, QUIET, publish_each};
use pillion_testkit::{Proxy, RedisServer, Signal, eventually, free_port, within};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{counts, info, join, open, open_at, run};

const IMPATIENT: [(&str, &str); 2] = [("readTimeout", "1s"), ("dialTimeout", "2s")];

/// Fetches as the engine does: again after an outage.
async fn next_despite_outages(member: &Member) -> Delivery {
    within("a message", async {
        loop {
            match member.fetch(Credit::of(1), &CancellationToken::new()).await {
                Ok(mut taken) => return taken.remove(0),
                Err(error) => assert!(error.is_transient(), "{error}"),
            }
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await
}

async fn until_blocked(server: &RedisServer) {
    eventually("a blocked read", async || info(server, "blocked_clients").await == 1).await;
}

#[tokio::test]
async fn a_server_that_is_down_is_unavailable() {
    let address = format!("127.0.0.1:{}", free_port());
    let error = open_at(&address, &[]).ping().await.unwrap_err();
    assert!(error.is_transient() && error.cause.contains(&address), "{error}");
}

#[tokio::test]
async fn leases_and_failures_outlast_a_restart() {
    let mut server = RedisServer::start().await;
    let broker = open(&server, &[]);
    publish_each(&*broker, "jobs", ["job"]).await;
    let member = join(&broker).await;
    let loan = Loan { failures: 4, ..member.expect(["job"]).await[0] };
    member.hand_back(&[loan]).await.unwrap();
    server.restart().await;
    assert_eq!(next_despite_outages(&member).await.loan, loan);
    server.restart().await;
    eventually("a renewal", async || member.renew(&[loan]).await.is_ok_and(|lost| lost.is_empty())).await;
}

#[tokio::test]
async fn a_waiting_fetch_recovers_from_an_emptied_server() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    let member = join(&broker).await;
    for wipe in ["FLUSHALL", "DEL pillion:v1:{jobs}:worker:replay", "DEL jobs"] {
        let (loans, ()) = tokio::join!(member.expect([wipe]), async {
            until_blocked(&server).await;
            run::<()>(&server, wipe).await;
            run::<()>(&server, "SCRIPT FLUSH").await;
            publish_each(&*broker, "jobs", [wipe]).await;
        });
        assert_eq!(member.renew(&loans).await.unwrap(), []);
        member.finish_all(&loans).await;
    }
    publish_each(&*broker, "jobs", ["held"]).await;
    let [held] = member.expect(["held"]).await;
    run::<()>(&server, "FLUSHALL").await;
    assert_eq!(member.renew(&[held]).await.unwrap(), [held.receipt]);
    member.hand_back(&[held]).await.unwrap();
    member.finish_all(&[held]).await;
}

#[tokio::test]
async fn an_entry_whose_answer_was_lost_comes_back_and_a_held_one_does_not() {
    let server = RedisServer::start().await;
    let proxy = Proxy::to(server.port());
    let member = join(&open_at(&proxy.address(), &IMPATIENT)).await;
    run::<()>(&server, "XADD jobs 1-0 data held").await;
    member.expect(["held"]).await;
    let (delivery, ()) = tokio::join!(next_despite_outages(&member), async {
        until_blocked(&server).await;
        proxy.swallow_answers();
        run::<()>(&server, "XADD jobs 2-0 data lost").await;
    });
    assert_eq!((delivery.message, delivery.loan.failures), (Message::new("lost"), 0));
}

#[tokio::test]
async fn a_stopped_fetch_hands_back_what_was_on_its_way() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    let member = join(&broker).await;
    let stop = CancellationToken::new();
    let mut fetch = member.fetch(Credit::of(1), &stop);
    tokio::select! {
        taken = &mut fetch => panic!("{taken:?}"),
        () = until_blocked(&server) => {}
    }
    // This thread is kept from reading the answer until the fetch has been stopped.
    let mut other = redis::Client::open(("127.0.0.1", server.port())).unwrap().get_connection().unwrap();
    redis::cmd("XADD").arg(&["jobs", "*", "data", "job"]).exec(&mut other).unwrap();
    stop.cancel();
    assert!(fetch.await.unwrap().is_empty());
    assert_eq!(counts(&broker).await, (1, 0));
}

#[tokio::test]
async fn a_frozen_server_fails_calls_in_bounded_time_and_then_recovers() {
    let server = RedisServer::start().await;
    let broker = open(&server, &IMPATIENT);
    let member = join(&broker).await;
    publish_each(&*broker, "other", ["connected"]).await;
    server.process().signal(Signal::STOP);
    member.expect_nothing(QUIET).await;
    let message = Message::new("unconfirmed");
    for _connected_then_dialling in 0..2 {
        let results = within("failures", join_all((0..500).map(|_| broker.publish("other", &message)))).await;
        assert!(results.into_iter().all(|result| result.unwrap_err().is_transient()));
    }
    server.process().signal(Signal::CONT);
    eventually("a publish", async || broker.publish("jobs", &Message::new("job")).await.is_ok()).await;
    assert_eq!(next_despite_outages(&member).await.message.body, "job");
}

#[tokio::test]
async fn publishes_whose_callers_left_are_not_kept_for_a_frozen_server() {
    let server = RedisServer::start().await;
    let broker = open(&server, &IMPATIENT);
    publish_each(&*broker, "jobs", ["connected"]).await;
    server.process().signal(Signal::STOP);
    let message = Message::new(vec![0; 64 * 1024]);
    join_all((0..1000).map(|_| timeout(QUIET, broker.publish("jobs", &message)))).await;
    server.process().signal(Signal::CONT);
    eventually("a publish", async || broker.publish("jobs", &Message::new("last")).await.is_ok()).await;
    // Only what the kernel had already taken can arrive.
    assert!(run::<u32>(&server, "XLEN jobs").await < 200);
}

#[tokio::test]
async fn passing_states_are_unavailable_and_a_wrong_key_is_rejected() {
    let server = RedisServer::start_with(&["--lua-time-limit", "10"]).await;
    let broker = open(&server, &[]);
    let publish = async |topic| broker.publish(topic, &Message::new("job")).await;
    let replica_of_nothing = format!("REPLICAOF 127.0.0.1 {}", free_port());
    for (enter, code, leave) in [
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        (&replica_of_nothing, "READONLY", "REPLICAOF NO ONE"),
    ] {
        run::<()>(&server, enter).await;
        let error = publish("jobs").await.unwrap_err();
        assert!(error.is_transient() && error.cause.contains(code), "{error}");
        run::<()>(&server, leave).await;
        publish("jobs").await.unwrap();
    }
    run::<()>(&server, "SET text value").await;
    assert_eq!(publish("text").await.unwrap_err().kind, ErrorKind::Rejected);

    let busy = async || publish("jobs").await.is_err_and(|error| error.is_transient() && error.cause.contains("BUSY"));
    tokio::select! {
        () = server.command(&["EVAL", "while true do end", "0"]) => unreachable!("the script never ends"),
        () = eventually("BUSY", busy) => {}
    }
}

#[tokio::test]
async fn connections_stay_flat_as_subscriptions_come_and_go() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    for round in 0..30 {
        let member = join(&broker).await;
        publish_each(&*broker, "jobs", [round]).await;
        member.finish_all(&member.expect([&round.to_string()]).await).await;
        member.expect_nothing(Duration::from_millis(5)).await;
        member.close().await;
    }
    // The publisher's, the shared one, and the one that asks.
    eventually("three connections", async || info(&server, "connected_clients").await == 3).await;
    drop(broker);
    eventually("one connection", async || info(&server, "connected_clients").await == 1).await;
}

#[tokio::test]
async fn an_idle_fetch_outlasts_its_blocking_read_on_one_connection() {
    let server = RedisServer::start().await;
    let member = join(&open(&server, &[("readTimeout", "2s")])).await;
    let before = info(&server, "total_connections_received").await;
    member.expect_nothing(Duration::from_secs(8)).await;
    assert_eq!(info(&server, "total_connections_received").await - before, 2, "the reader's, and the one that asks");
}

#[tokio::test]
async fn publishes_that_are_ready_together_share_a_write() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    broker.provision(&crate::workers()).await.unwrap();
    publish_each(&*broker, "jobs", ["connected"]).await;
    let before = info(&server, "total_reads_processed").await;
    let results = broker.publish_all("jobs", &[&Message::new("job"); 100], pending()).await;
    assert!(results.iter().all(Result::is_ok));
    assert!(info(&server, "total_reads_processed").await - before < 15);
}
