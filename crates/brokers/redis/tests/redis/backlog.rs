//! Counting where the server's own `lag` is missing or wrong.

use pillion_core::Queue;
use pillion_testkit::RedisServer;

use crate::{counts, join, open, run, workers};

/// Adds the entries `first-0` to `last-0`.
async fn fill(server: &RedisServer, first: u32, last: u32) {
    let script = format!("for i = {first}, {last} do redis.call('XADD', 'jobs', i, 'data', i) end");
    server.command::<()>(&["EVAL", &script, "0"]).await;
}

#[tokio::test]
async fn is_right_after_an_unread_entry_is_deleted() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    fill(&server, 1, 5).await;
    assert_eq!(counts(&broker).await, (5, 0));
    let member = join(&broker).await;
    member.expect(["1"]).await;
    run::<()>(&server, "XDEL jobs 3-0 5-0").await;
    assert_eq!(counts(&broker).await, (2, 1));
    member.expect(["2", "4"]).await;
    assert_eq!(counts(&broker).await, (0, 3));
}

#[tokio::test]
async fn is_right_after_unread_entries_are_trimmed() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    fill(&server, 1, 6).await;
    let member = join(&broker).await;
    member.finish_all(&member.expect(["1"]).await).await;
    run::<()>(&server, "XTRIM jobs MAXLEN 2").await;
    assert_eq!(counts(&broker).await, (2, 0));
    member.finish_all(&member.expect(["5", "6"]).await).await;
    assert_eq!(counts(&broker).await, (0, 0));
    fill(&server, 7, 7).await;
    assert_eq!(counts(&broker).await, (1, 0));
    run::<()>(&server, "XTRIM jobs MAXLEN 0").await;
    assert_eq!(counts(&broker).await, (0, 0));
}

#[tokio::test]
async fn a_long_stream_is_counted_and_peeked_without_reading_it_all() {
    let server = RedisServer::start_with(&["--appendonly", "no"]).await;
    let broker = open(&server, &[]);
    fill(&server, 1, 1_000_000).await;
    broker.provision(&workers()).await.unwrap();
    assert_eq!(counts(&broker).await, (1_000_000, 0));
    run::<()>(&server, "XDEL jobs 999999-0").await;
    for (last_read, unread) in [(100, 999_899), (999_900, 99)] {
        run::<()>(&server, &format!("XGROUP SETID jobs worker {last_read}-0")).await;
        assert_eq!(counts(&broker).await, (unread, 0));
    }

    // Far from both ends, with no help from the server, the count is an upper bound.
    run::<()>(&server, "XGROUP SETID jobs worker 500000-0").await;
    run::<()>(&server, "CONFIG RESETSTAT").await;
    assert!((499_999..1_000_000).contains(&counts(&broker).await.0));
    assert_eq!(broker.peek(&workers(), Queue::Live, None, 1).await.unwrap()[0].id, "500001-0");
    assert!(crate::info(&server, "total_commands_processed").await < 300);
}

#[tokio::test]
async fn a_million_waiting_and_many_dead_take_a_few_commands() {
    let server = RedisServer::start_with(&["--appendonly", "no"]).await;
    let broker = open(&server, &[]);
    broker.provision(&workers()).await.unwrap();
    fill(&server, 1, 1_000_000).await;
    let script = "for i = 1, 100000 do redis.call('XADD', 'pillion:v1:{jobs}:worker:dead', i, 'data', i) end";
    server.command::<()>(&["EVAL", script, "0"]).await;
    run::<()>(&server, "CONFIG RESETSTAT").await;
    for (queue, waiting) in [(Queue::Dead, 100_000), (Queue::Live, 1_000_000)] {
        let page = broker.peek(&workers(), queue, Some("90000-0"), 50).await.unwrap();
        assert_eq!((page.len(), &*page[0].id), (50, "90001-0"));
        assert_eq!(broker.backlog(&workers(), queue).await.unwrap().waiting, waiting);
    }
    assert!(crate::info(&server, "total_commands_processed").await < 50);
}

#[tokio::test]
async fn an_idle_topic_with_a_trimmed_history_is_counted_without_reading_it() {
    let server = RedisServer::start_with(&["--appendonly", "no"]).await;
    let broker = open(&server, &[]);
    broker.provision(&workers()).await.unwrap();
    fill(&server, 1, 20_000).await;
    run::<()>(&server, "XTRIM jobs MAXLEN 15000").await;
    for (last_read, waiting) in [(20_000, 0), (19_999, 1)] {
        run::<()>(&server, &format!("XGROUP SETID jobs worker {last_read}-0")).await;
        run::<()>(&server, "CONFIG RESETSTAT").await;
        assert_eq!(counts(&broker).await, (waiting, 0));
        assert!(crate::info(&server, "total_commands_processed").await < 25);
    }
}
