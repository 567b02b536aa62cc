//! Failovers under Sentinel, and a cluster's failovers and moving slots.

use std::sync::Arc;

use pillion_core::{Broker, Credit, ErrorKind, Loan, Message};
use pillion_testkit::conformance::{Member, publish_each};
use pillion_testkit::redis_fleets::{RedisCluster, RedisSentinel};
use pillion_testkit::{Backend, RedisServer, eventually, free_port};
use tokio_util::sync::CancellationToken;

use crate::{counts, join, open, open_at, run};

fn open_on(backend: &impl Backend, options: &[(&str, &str)]) -> Arc<dyn Broker> {
    let settings = backend.settings();
    let settings = settings.iter().map(|(name, value)| (*name, value.as_str()));
    open_at("", &Vec::from_iter(settings.chain(options.iter().copied())))
}

async fn publish_despite_outages(broker: &Arc<dyn Broker>, body: &'static str) {
    let publish = async || broker.publish("jobs", &Message::new(body)).await;
    eventually("a publish", async || {
        publish().await.inspect_err(|error| assert!(error.is_transient(), "{error}")).is_ok()
    })
    .await;
}

/// The held message is still the member's, and the next one reaches it.
async fn carries_on(broker: &Arc<dyn Broker>, member: &Member, held: Loan, body: &str) {
    let (never, mut taken) = (CancellationToken::new(), Vec::new());
    eventually("a fetch", async || member.fetch(Credit::of(1), &never).await.map(|more| taken = more).is_ok()).await;
    assert_eq!(taken[0].message.body, body);
    assert_eq!(member.renew(&[held]).await.unwrap(), []);
    member.finish_all(&[held, taken[0].loan]).await;
    assert_eq!(counts(broker).await, (0, 0));
}

async fn until_held_on(replica: &RedisServer, primary: &RedisServer) {
    let offset = async |server| crate::info(server, "master_repl_offset").await;
    let written = offset(primary).await;
    eventually("replication", async || offset(replica).await >= written).await;
}

#[tokio::test]
async fn follows_the_sentinels_while_the_old_primary_still_takes_writes() {
    let fleet = RedisSentinel::start().await;
    let replica = fleet.add_replica().await;
    let broker = open_on(&fleet, &[]);
    publish_each(&*broker, "jobs", ["held"]).await;
    let member = join(&broker).await;
    let [held] = member.expect(["held"]).await;
    until_held_on(&replica, &fleet.primary).await;

    let named = async || run::<Vec<String>>(&fleet.sentinel, "SENTINEL GET-MASTER-ADDR-BY-NAME main").await;
    let new_port = run::<Vec<String>>(&replica, "CONFIG GET tls-port").await.remove(1);
    run::<()>(&fleet.sentinel, "SENTINEL FAILOVER main").await;
    eventually("the promotion", async || named().await[1] == new_port).await;
    eventually("a publish to the new primary", async || {
        broker.publish("probe", &Message::new("probe")).await.unwrap();
        run::<String>(&replica, "CLIENT LIST TYPE normal").await.contains("cmd=xinfo|groups")
    })
    .await;
    assert!(run::<String>(&fleet.primary, "INFO replication").await.contains("role:master"));
    publish_each(&*broker, "jobs", ["next"]).await;
    assert_eq!(run::<u64>(&replica, "XLEN jobs").await, 2);
    carries_on(&broker, &member, held, "next").await;
}

#[tokio::test]
async fn sentinels_have_their_own_password_and_need_not_all_be_up() {
    let fleet = RedisSentinel::start().await;
    let hosts = format!("127.0.0.1:{}, 127.0.0.1:{}", free_port(), fleet.sentinel_tls_port);
    let error = open_on(&fleet, &[("sentinelMasterName", "other")]).ping().await.unwrap_err();
    assert!(error.kind == ErrorKind::Rejected && error.cause.contains("sentinelMasterName"), "{error}");
    run::<()>(&fleet.sentinel, "ACL SETUSER default resetpass >right").await;
    let error = open_on(&fleet, &[("sentinelPassword", "hunter2")]).ping().await.unwrap_err();
    assert!(error.kind == ErrorKind::Denied && error.cause.contains("sentinelPassword"), "{error}");

    let broker = open_on(&fleet, &[("redisHost", &hosts), ("sentinelPassword", "right")]);
    publish_each(&*broker, "jobs", ["before"]).await;
    fleet.sentinel.process().kill();
    fleet.drop_connections().await;
    publish_despite_outages(&broker, "after").await;
}

/// The node that has the stream `jobs`, and another.
async fn owner_and_other(cluster: &RedisCluster) -> (&RedisServer, &RedisServer) {
    for (at, node) in cluster.nodes.iter().enumerate() {
        if run::<u64>(node, "DBSIZE").await > 0 {
            return (node, &cluster.nodes[(at + 1) % cluster.nodes.len()]);
        }
    }
    panic!("no node has a key");
}

#[tokio::test]
async fn follows_a_slot_while_it_moves_and_after() {
    let cluster = RedisCluster::start().await;
    let broker = open_on(&cluster, &[("redisDB", "3")]);
    publish_each(&*broker, "jobs", ["held"]).await;
    let member = join(&broker).await;
    let [held] = member.expect(["held"]).await;
    let (from, to) = owner_and_other(&cluster).await;
    let error = open(to, &[]).publish("jobs", &Message::new("job")).await.unwrap_err();
    assert!(error.kind == ErrorKind::Rejected && error.cause.contains("redisType"), "{error}");

    let slot: u16 = run(from, "CLUSTER KEYSLOT jobs").await;
    let [from_id, to_id]: [String; 2] = [run(from, "CLUSTER MYID").await, run(to, "CLUSTER MYID").await];
    run::<()>(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}")).await;
    run::<()>(from, &format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}")).await;
    for key in run::<Vec<String>>(from, "KEYS *").await {
        run::<()>(from, &format!("MIGRATE 127.0.0.1 {} {key} 0 60000", to.port())).await;
    }
    publish_each(&*broker, "jobs", ["next"]).await;
    for node in [to, from] {
        run::<()>(node, &format!("CLUSTER SETSLOT {slot} NODE {to_id}")).await;
    }
    carries_on(&broker, &member, held, "next").await;
}

#[tokio::test]
async fn follows_a_cluster_failover_when_the_only_written_node_dies() {
    let cluster = RedisCluster::start().await;
    publish_each(&*open_on(&cluster, &[]), "jobs", ["held"]).await;
    let (primary, _) = owner_and_other(&cluster).await;
    let replica = cluster.add_replica(primary).await;
    let broker = open_on(&cluster, &[("redisHost", &primary.address())]);
    let member = join(&broker).await;
    let [held] = member.expect(["held"]).await;
    until_held_on(&replica, primary).await;

    primary.process().kill();
    run::<()>(&replica, "CLUSTER FAILOVER TAKEOVER").await;
    publish_despite_outages(&broker, "next").await;
    carries_on(&broker, &member, held, "next").await;
}
