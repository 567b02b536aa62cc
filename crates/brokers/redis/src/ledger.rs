//! Claims and rate limits, each one key that expires by itself. The server's clock is the only one that counts.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{Acquired, BrokerError, ClaimStore, Ledger};
use redis::FromRedisValue;

use crate::router::Router;

/// A claim's value is `running <owner>` or `finished <owner>`.
const ACQUIRE: &str = "
    local held, ours = redis.call('GET', KEYS[1]), 'running ' .. ARGV[1]
    if held and held ~= ours then return held:match('^%a*') end
    redis.call('SET', KEYS[1], ours, 'PX', ARGV[2])
    return 'ours'";
const FINISH: &str = "redis.call('SET', KEYS[1], 'finished ' .. ARGV[1], 'PX', ARGV[2])";
const RELEASE: &str =
    "if (redis.call('GET', KEYS[1]) or ''):match(' (.*)') == ARGV[1] then redis.call('DEL', KEYS[1]) end";
/// A calendar's value is `<its end in microseconds> <last owner>`.
const BOOK: &str = "
    local clock = redis.call('TIME')
    local now = clock[1] * 1e6 + clock[2]
    local ends, last = (redis.call('GET', KEYS[1]) or ''):match('^(%d+) (.*)')
    local start = (ARGV[3] == '1' and last == ARGV[1]) and now or math.max(now, tonumber(ends) or 0)
    ends = start + ARGV[2]
    redis.call('SET', KEYS[1], string.format('%.0f ', ends) .. ARGV[1], 'PX', math.ceil((ends - now) / 1000) + 1)
    return start - now";

pub struct RedisLedger(pub Arc<Router>);

impl RedisLedger {
    async fn run<T: FromRedisValue>(
        &self,
        script: &str,
        key: &str,
        owner: &str,
        numbers: &[u64],
    ) -> Result<T, BrokerError> {
        let key = format!("pillion:v1:claim:{key}");
        self.0.to(&key).ask(redis::cmd("EVAL").arg(script).arg(1).arg(&key).arg(owner).arg(numbers)).await
    }
}

fn milliseconds(duration: Duration) -> u64 {
    (duration.as_millis() as u64).max(1)
}

#[async_trait]
impl ClaimStore for RedisLedger {
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError> {
        Ok(match &*self.run::<String>(ACQUIRE, key, owner, &[milliseconds(lease)]).await? {
            "ours" => Acquired::Ours,
            "finished" => Acquired::Finished,
            _ => Acquired::Taken,
        })
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        self.run(FINISH, key, owner, &[milliseconds(remember)]).await
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        self.run(RELEASE, key, owner, &[]).await
    }
}

#[async_trait]
impl Ledger for RedisLedger {
    async fn book(&self, key: &str, owner: &str, length: Duration, replace: bool) -> Result<Duration, BrokerError> {
        self.run(BOOK, key, owner, &[length.as_micros() as u64, replace.into()]).await.map(Duration::from_micros)
    }
}
