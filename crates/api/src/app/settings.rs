//! Where the app is, and how it is spoken to.

use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct AppSettings {
    pub host: String,
    /// Without one the app is never called.
    pub port: Option<u16>,
    pub protocol: Protocol,
    pub max_concurrency: Option<usize>,
    pub health: Option<HealthCheck>,
    /// `APP_API_TOKEN`.
    pub token: Option<http::HeaderValue>,
}

#[derive(Clone, Debug)]
pub struct HealthCheck {
    pub path: String,
    pub interval: Duration,
    pub timeout: Duration,
    /// Failures in a row that make the app unhealthy.
    pub threshold: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    H2c,
    Grpc,
    Grpcs,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::H2c => "h2c",
            Self::Grpc => "grpc",
            Self::Grpcs => "grpcs",
        }
    }

    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc | Self::Grpcs)
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Https | Self::Grpcs)
    }
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = if text.is_empty() { "http" } else { text };
        let mut all = [Self::Http, Self::Https, Self::H2c, Self::Grpc, Self::Grpcs].into_iter();
        all.find(|protocol| protocol.name().eq_ignore_ascii_case(text)).ok_or("use http, https, h2c, grpc or grpcs")
    }
}
