//! What NATS allows in subjects and names, and the names that Pillion makes.

use std::fmt::Write;

use pillion_core::BrokerError;
use ring::digest::{Digest, SHA256, digest};

/// A longer subject could pass the server's limit on a protocol line, which ends the connection.
const LONGEST_SUBJECT: usize = 1024;
/// A name is also that of a folder on the server.
const LONGEST_NAME: usize = 200;

pub fn is_subject(text: &str) -> bool {
    let is_token = |token: &str| !token.is_empty() && !token.contains(|c: char| c.is_whitespace() || c.is_control());
    text.len() <= LONGEST_SUBJECT && text.split('.').all(is_token)
}

pub fn check_subject(topic: &str) -> Result<(), BrokerError> {
    match is_subject(topic) {
        true => Ok(()),
        false => Err(BrokerError::rejected(format!("the topic {topic:?} is not a valid NATS subject"))),
    }
}

/// A subject without wildcards.
pub fn is_literal(text: &str) -> bool {
    is_subject(text) && text.split('.').all(|token| token != "*" && token != ">")
}

/// Whether a stream or consumer may be called so.
pub fn is_name(text: &str) -> bool {
    is_subject(text) && !text.contains(['.', '*', '>', '/', '\\'])
}

/// `<owner>_<topic>` as a consumer's name. No two pairs give the same one.
pub fn of_pair(owner: &str, topic: &str) -> String {
    let name = format!("{}_{}", escape(owner).replace('_', "=5F"), escape(topic));
    if name.len() <= LONGEST_NAME { name } else { format!("{}=={}", &name[..LONGEST_NAME - 34], hash(&name)) }
}

fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'.' => "~".into(),
        b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("={byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

pub fn hash(text: &str) -> String {
    hex(&digest(&SHA256, text.as_bytes()))
}

/// The first half of a digest.
pub fn hex(digest: &Digest) -> String {
    let half = digest.as_ref().first_chunk().copied().map_or(0, u128::from_be_bytes);
    let mut text = String::with_capacity(32);
    let _infallible = write!(text, "{half:032x}");
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_get_valid_names_of_their_own() {
        assert_eq!(of_pair("order-app", "orders.new_eu.*"), "order-app_orders~new_eu~=2A");
        let (long, longer) = ("é".repeat(100), "é".repeat(101));
        let parts = ["a", "a_a", "a=5Fa", "a.a", "a~a", "a %d/", &long, &longer];
        let names: std::collections::HashSet<_> = parts.iter().flat_map(|a| parts.map(|b| of_pair(a, b))).collect();
        assert_eq!(names.len(), parts.len() * parts.len());
        assert!(names.iter().all(|name| is_name(name) && name.len() <= LONGEST_NAME));
    }
}
