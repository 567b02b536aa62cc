//! The names of Pillion's side keys. A topic's own stream is named as the topic.

use crc16::{State, XMODEM};

/// Holds the version of the side keys' format.
const PREFIX: &str = "pillion:v1";

pub type Slot = u16;
pub const SLOTS: Slot = 16384;

/// Where a cluster keeps the key.
pub fn slot(key: &str) -> Slot {
    State::<XMODEM>::calculate(hash_tag(key).unwrap_or(key).as_bytes()) % SLOTS
}

fn hash_tag(key: &str) -> Option<&str> {
    Some(key.split_once('{')?.1.split_once('}')?.0).filter(|tag| !tag.is_empty())
}

/// A key that belongs to one group of a topic.
pub fn of_group(topic: &str, group: &str, kind: &str) -> String {
    of_topic(topic, &format!("{}:{kind}", escape(group)))
}

/// A key that all groups of a topic share. Its hash tag puts it in the cluster slot of the topic's stream.
pub fn of_topic(topic: &str, kind: &str) -> String {
    match hash_tag(topic) {
        Some(tag) => format!("{PREFIX}:{{{tag}}}:{}:{kind}", escape(topic)),
        // No tag can be empty or hold a closing brace, so a number stands in. Every slot has one below 110,000.
        None if topic.is_empty() || topic.contains('}') => {
            let wanted = slot(topic);
            let tag = (0..u32::MAX).find(|number| slot(&number.to_string()) == wanted).unwrap_or_default();
            format!("{PREFIX}:{{{tag}}}:{}:{kind}", escape(topic))
        }
        _ => format!("{PREFIX}:{{{topic}}}:{kind}"),
    }
}

/// Keeps a name from being read as two, so that no two groups share a key.
fn escape(name: &str) -> String {
    name.replace('%', "%25").replace(':', "%3A").replace('}', "%7D")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_carry_the_hash_tag_of_their_stream() {
        assert_eq!(of_group("jobs", "worker", "dead"), "pillion:v1:{jobs}:worker:dead");
        assert_eq!(of_group("a:b", "c:d", "dead"), "pillion:v1:{a:b}:c%3Ad:dead");
        assert_eq!(of_group("{eu}jobs", "worker", "dead"), "pillion:v1:{eu}:{eu%7Djobs:worker:dead");
        assert_eq!(slot("123456789"), 0x31C3);
        for topic in ["jobs", "{eu}jobs", "a}b", "{}a", "a{b", "a}{b}", ""] {
            assert_eq!(slot(&of_group(topic, "{worker}", "dead")), slot(topic), "{topic}");
        }
    }

    #[test]
    fn different_groups_never_share_a_key() {
        let names = ["a", "{a}", "a:a", "a}", "a%7D", "{a}:a", "{}a", "a}:a", "{a%7D"];
        let keys: std::collections::HashSet<_> =
            names.iter().flat_map(|topic| names.map(|group| of_group(topic, group, "dead"))).collect();
        assert_eq!(keys.len(), names.len() * names.len());
    }
}
