//! Passwords and ACLs.

use pillion_core::{ErrorKind, Message, Queue};
use pillion_testkit::RedisServer;
use pillion_testkit::conformance::publish_each;

use crate::{counts, join, open, run, workers};

const USER: [(&str, &str); 2] = [("redisUsername", "app"), ("redisPassword", "hunter2")];

#[tokio::test]
async fn wrong_credentials_are_denied_and_never_shown() {
    let guarded = RedisServer::start_with(&["--requirepass", "right"]).await;
    let unguarded = RedisServer::start().await;
    // This one quotes AUTH and its arguments, as an unknown command.
    let quoting = RedisServer::start_with(&["--rename-command", "AUTH", ""]).await;
    let large = Message::new(vec![0; 1 << 20]);
    for (server, options) in
        [(&guarded, &USER[..]), (&guarded, &USER[1..]), (&guarded, &[]), (&unguarded, &USER[1..]), (&quoting, &USER)]
    {
        let error = open(server, options).publish("jobs", &large).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Denied, "{error}");
        assert!(error.cause.contains("redisPassword") && !error.cause.contains("hunter2"), "{error}");
    }
    open(&guarded, &[("redisPassword", "right")]).publish("jobs", &large).await.unwrap();
}

#[tokio::test]
async fn the_documented_acl_is_enough() {
    let server = RedisServer::start().await;
    run::<()>(&server, "ACL SETUSER app on >hunter2 ~jobs ~pillion:* +@stream +eval +evalsha +select").await;
    run::<()>(&server, "ACL SETUSER app +ping +time +pexpire +zadd +zrem +zrangebyscore").await;
    let broker = open(&server, &USER);
    broker.provision(&pillion_core::Group { per_process: true, ..workers() }).await.unwrap();
    publish_each(&*broker, "jobs", ["job"]).await;
    let member = join(&broker).await;
    member.hand_back(&member.expect(["job"]).await).await.unwrap();
    member.park(member.expect(["job"]).await[0].receipt, &Message::new("letter")).await.unwrap();
    assert_eq!(broker.backlog(&workers(), Queue::Dead).await.unwrap().waiting, 1);
    member.close().await;
    assert_eq!(run::<Vec<redis::Value>>(&server, "ACL LOG").await, []);
    assert_eq!(broker.publish("other", &Message::new("job")).await.unwrap_err().kind, ErrorKind::Denied);
}

#[tokio::test]
async fn a_user_with_only_the_topic_can_work_but_not_park() {
    let server = RedisServer::start().await;
    run::<()>(&server, "ACL SETUSER app on >hunter2 ~jobs +@stream +@scripting").await;
    let broker = open(&server, &USER);
    broker.ping().await.unwrap();
    publish_each(&*broker, "jobs", ["first", "second"]).await;
    let member = join(&broker).await;
    let [first] = member.expect(["first"]).await;
    let error = member.park(first.receipt, &Message::new("letter")).await.unwrap_err();
    assert!(error.kind == ErrorKind::Denied && error.cause.contains("~pillion:*"), "{error}");
    assert_eq!(counts(&broker).await, (1, 1));
    assert_eq!(broker.peek(&workers(), Queue::Live, None, 10).await.unwrap().len(), 2);
    member.hand_back(&[first]).await.unwrap();
    member.expect(["first", "second"]).await;
}

#[tokio::test]
async fn a_user_who_cannot_keep_leases_is_told_on_subscribing() {
    let server = RedisServer::start().await;
    run::<()>(&server, "ACL SETUSER app on >hunter2 ~* +@stream").await;
    let error = open(&server, &USER).consume(&workers(), Queue::Live).await.err().expect("no consumer");
    assert!(error.kind == ErrorKind::Denied && error.cause.contains("evalsha"), "{error}");
}
