//! Who may ask. Any web page that the operator visits can send requests to loopback.

use std::net::{IpAddr, SocketAddr};

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use crate::ConsoleError;
use crate::reply::Refusal;

/// The sidecars' token too, or the console would be a way round it.
const TOKEN_VARIABLES: [&str; 2] = ["PILLION_CONSOLE_TOKEN", "DAPR_API_TOKEN"];

pub struct Guard {
    /// The whole header.
    authorization: Option<String>,
}

impl Guard {
    pub fn new(address: SocketAddr) -> Result<Self, ConsoleError> {
        let set = |name| Some((name, std::env::var_os(name).filter(|value| !value.is_empty())?));
        let Some((name, value)) = TOKEN_VARIABLES.into_iter().find_map(set) else {
            let open = Self { authorization: None };
            return if address.ip().is_loopback() { Ok(open) } else { Err(ConsoleError::NeedsToken(address)) };
        };
        let is_usable = |token: &&str| !token.is_empty() && token.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let token = value.to_str().map(str::trim).filter(is_usable).ok_or(ConsoleError::BadToken(name))?;
        Ok(Self { authorization: Some(format!("Bearer {token}")) })
    }

    /// Without a token, a name that another site has pointed at loopback would make that site's page one of ours.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.filter(|host| self.authorization.is_some() || is_loopback(host.host())).ok_or_else(|| {
            let cause =
                "without a token the console answers only to localhost; set PILLION_CONSOLE_TOKEN for other names";
            Refusal::new(StatusCode::FORBIDDEN, cause)
        })?;
        let is_ours = |origin: &str| {
            ["http", "https"].iter().any(|scheme| origin.eq_ignore_ascii_case(&format!("{scheme}://{host}")))
        };
        match headers.get(ORIGIN) {
            Some(origin) if !origin.to_str().is_ok_and(is_ours) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "the request comes from another site's page, or a proxy changed its Host",
            )),
            _ => Ok(()),
        }
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let sent = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        match &self.authorization {
            Some(wanted) if !bool::from(sent.ct_eq(wanted.as_bytes())) => {
                Err(Refusal::new(StatusCode::UNAUTHORIZED, "the console's token is missing or wrong"))
            }
            _ => Ok(()),
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
