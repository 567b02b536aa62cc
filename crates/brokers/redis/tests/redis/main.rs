//! What only Redis does. What every driver does is in the conformance suite.

mod access;
mod backlog;
mod faults;
mod layout;
mod tls;
mod topology;

use std::sync::Arc;

use pillion_core::{Broker, Group, Queue};
use pillion_testkit::conformance::{Member, group};
use pillion_testkit::{RedisServer, assert_options_documented};

fn open(server: &RedisServer, options: &[(&str, &str)]) -> Arc<dyn Broker> {
    open_at(&server.address(), options)
}

fn open_at(address: &str, options: &[(&str, &str)]) -> Arc<dyn Broker> {
    let options = [("redisHost", address)].into_iter().chain(options.iter().copied()).collect();
    (pillion_redis::DESCRIPTOR.open)(&options).unwrap()
}

fn workers() -> Group {
    group("jobs", "worker")
}

async fn join(broker: &Arc<dyn Broker>) -> Member {
    Member::join(&**broker, &workers(), Queue::Live).await
}

#[test]
fn every_option_is_documented() {
    assert_options_documented(&pillion_redis::DESCRIPTOR, include_str!("../../../../../docs/brokers/redis.md"));
}

/// Runs a command whose words have no spaces.
async fn run<T: redis::FromRedisValue>(server: &RedisServer, command: &str) -> T {
    server.command(&command.split(' ').collect::<Vec<_>>()).await
}

/// A number from INFO.
async fn info(server: &RedisServer, name: &str) -> u64 {
    run::<redis::InfoDict>(server, "INFO").await.get(name).unwrap()
}

/// Waiting and running.
async fn counts(broker: &Arc<dyn Broker>) -> (u64, u64) {
    let backlog = broker.backlog(&workers(), Queue::Live).await.unwrap();
    (backlog.waiting, backlog.running.unwrap())
}
