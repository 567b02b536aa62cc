//! One server: where it is, and how to talk to it.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use pillion_tls::Tls;

#[derive(Clone)]
pub struct Server {
    pub address: Address,
    pub access: Arc<Access>,
}

#[derive(Clone, PartialEq)]
pub struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

pub struct Access {
    pub tls: Option<Arc<Tls>>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// The options that hold those two.
    pub options: &'static str,
    pub database: u32,
    pub dial_timeout: Duration,
    /// How late an answer may be before the connection counts as dead.
    pub patience: Duration,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Address {
    /// An address as this server gave it, where no host means its own.
    pub fn neighbour(&self, host: &str, port: u16) -> Self {
        Self { host: if host.is_empty() { self.host.clone() } else { host.into() }, port }
    }
}

pub fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port > 0)
}

/// A written address, as its host and any port.
pub fn split_address(address: &str) -> Option<(String, Option<u16>)> {
    let ipv6 = |text: &str| text.trim_start_matches('[').trim_end_matches(']').parse::<Ipv6Addr>().ok();
    if let Some(host) = ipv6(address) {
        return Some((host.to_string(), None));
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) => (host, Some(parse_port(port)?)),
        None => (address, None),
    };
    match ipv6(host) {
        Some(host) => Some((host.to_string(), port)),
        // Go dials this machine for an address such as ":6379".
        None if host.is_empty() => Some(("localhost".into(), port)),
        None => host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)).then(|| (host.into(), port)),
    }
}
