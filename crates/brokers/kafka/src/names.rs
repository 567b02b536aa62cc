//! The names of a subscription's group and topics at the broker.

use pillion_core::{BrokerError, Group};

use crate::settings::Settings;

const LONGEST_TOPIC: usize = 249;
/// How much of a name shows in a side topic's.
const SHOWN: usize = 100;
/// Stands for the replay topic's one partition, among the numbers of the topic's own.
const REPLAY_PARTITION: u32 = 1 << 31;

#[derive(Clone)]
pub struct Names {
    pub group: String,
    pub topic: String,
    pub dead: String,
    pub replay: String,
    /// This and the next are shared by all of the group's topics.
    pub claims: String,
    pub bookmarks: String,
    pub per_process: bool,
}

impl Names {
    pub fn of(group: &Group, settings: &Settings) -> Self {
        let id = settings.consumer_group.as_ref().unwrap_or(&group.consumer_id);
        let own = stem(&[&group.topic, id]);
        Self {
            group: id.clone(),
            topic: group.topic.clone(),
            dead: format!("{own}.dead"),
            replay: format!("{own}.replay"),
            claims: format!("{}.claims", stem(&[id])),
            bookmarks: format!("{}.bookmarks", stem(&[id])),
            per_process: group.per_process,
        }
    }

    pub fn partition_id(&self, topic: &str, partition: i32) -> u32 {
        if topic == self.replay { REPLAY_PARTITION } else { 0 }.wrapping_add_signed(partition)
    }

    pub fn partition(&self, id: u32) -> (&str, i32) {
        (if id >= REPLAY_PARTITION { &self.replay } else { &self.topic }, (id % REPLAY_PARTITION) as i32)
    }
}

pub fn check_topic(topic: &str) -> Result<(), BrokerError> {
    if (1..=LONGEST_TOPIC).contains(&topic.len()) && topic.chars().all(is_legal) && !matches!(topic, "." | "..") {
        return Ok(());
    }
    let rule = "a Kafka topic's name has up to 249 ASCII letters, digits, dots, hyphens and underscores";
    Err(BrokerError::rejected(format!("{topic:?} cannot be a topic: {rule}")))
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// Readable, and kept apart from every other by a hash of the exact names.
fn stem(names: &[&str]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, names.join("\n").as_bytes());
    let hash: String = digest.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    let shown = |name: &&str| name.chars().take(SHOWN).map(|c| if is_legal(c) { c } else { '-' }).collect::<String>();
    format!("pillion.v1.{}.{hash}", names.iter().map(shown).collect::<Vec<_>>().join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn side_topics_have_legal_and_distinct_names() {
        assert_ne!(stem(&["a.b", "c"]), stem(&["a", "b.c"]));
        assert_ne!(stem(&["a", "b c"]), stem(&["a", "b/c"]));
        check_topic(&format!("{}.replay", stem(&[&"t".repeat(249), &"é".repeat(500)]))).unwrap();
        assert!(["", "..", "a b", "^a", "a\0"].iter().all(|name| check_topic(name).is_err()));
    }
}
