//! What the server's replies mean for a caller.

use std::fmt::Display;
use std::io;

use pillion_core::{BrokerError, ErrorKind};
use pillion_tls::rustls;
use redis::{FromRedisValue, ServerError, Value};

use crate::server::Server;

/// The error reply in `reply`, if it is one.
pub fn refusal(reply: &Value) -> Option<&ServerError> {
    match reply {
        Value::ServerError(error) => Some(error),
        _ => None,
    }
}

pub fn has_code(reply: &Value, code: &str) -> bool {
    refusal(reply).is_some_and(|error| error.code() == code)
}

/// The stream or its group does not exist, or was removed under a blocked read.
pub fn is_missing(reply: &Value) -> bool {
    refusal(reply)
        .is_some_and(|error| matches!(error.code(), "NOGROUP" | "UNBLOCKED") || error.details() == Some("no such key"))
}

/// The reply as a `T`, or the error that it stands for.
pub fn decode<T: FromRedisValue>(server: &impl Display, reply: Value) -> Result<T, BrokerError> {
    match reply {
        Value::ServerError(error) => Err(refused(server, &error)),
        // The library's own text would quote the reply, and with it users' messages.
        reply => T::from_redis_value(reply).map_err(|_| unexpected(server)),
    }
}

pub fn unexpected(server: &impl Display) -> BrokerError {
    BrokerError::unavailable(format!("{server} sent a reply of an unexpected shape"))
}

pub fn refused(server: &impl Display, error: &ServerError) -> BrokerError {
    let detail = error.details().unwrap_or_default();
    let (kind, remedy) = match error.code() {
        "NOAUTH" | "WRONGPASS" => {
            (ErrorKind::Denied, "; check redisUsername and redisPassword, or those for sentinels")
        }
        "NOPERM" | "DENIED" => (ErrorKind::Denied, ""),
        // An ACL refusal inside a script has no code of its own.
        "ERR" if detail.contains("executing the script") || detail.contains("ACL failure") => (ErrorKind::Denied, ""),
        "ERR" if detail.starts_with("max number of clients") => (ErrorKind::Unavailable, ""),
        "ERR" if detail.starts_with("DB index") => (ErrorKind::Rejected, "; check redisDB"),
        "MOVED" => (ErrorKind::Rejected, "; it is a node of a cluster, so write redisType: cluster"),
        "CROSSSLOT" => (ErrorKind::Rejected, ""),
        "WRONGTYPE" => (ErrorKind::Rejected, "; a key with the topic's name exists and is not a stream"),
        "ERR" => (ErrorKind::Rejected, ""),
        // LOADING, READONLY, BUSY, OOM, MISCONF, MASTERDOWN and the like are states that pass.
        _ => (ErrorKind::Unavailable, ""),
    };
    BrokerError { kind, cause: format!("{server} answered: {} {detail}{remedy}", error.code()) }
}

/// A server may quote a command that it refuses, so its answer to AUTH is never shown.
pub fn sign_in_refused(server: &Server, error: &ServerError) -> BrokerError {
    if refused(server, error).is_transient() {
        return BrokerError::unavailable(format!("{server} takes no new connection now ({})", error.code()));
    }
    let cause = if error.code() == "WRONGPASS" { "they are wrong" } else { "it may have no password set" };
    BrokerError::denied(format!("{server} refused {}: {cause}", server.access.options))
}

pub fn unreachable(server: &Server, error: &io::Error) -> BrokerError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => BrokerError::denied(format!(
            "the certificate of {server} is not trusted ({why}); add its issuer to the system's roots, or name it in \
             SSL_CERT_FILE"
        )),
        _ => BrokerError::unavailable(format!("cannot connect to {server}: {error}")),
    }
}

pub fn broken(server: &Server, error: &redis::RedisError) -> BrokerError {
    let cause = if error.is_io_error() { "it closed, or stopped answering" } else { "it sent something unreadable" };
    BrokerError::unavailable(format!("lost the connection to {server}: {cause}"))
}
