//! The names of a group's topics and subscriptions.

use pillion_core::{BrokerError, Group};
use ring::digest::{SHA256, digest};

const LONGEST: usize = 255;
/// Completes "must be ...".
pub const RULE: &str = "3 to 255 letters, digits and - _ . ~ + %, starting with a letter and not with \"goog\"";

pub fn is_valid(id: &str) -> bool {
    (3..=LONGEST).contains(&id.len())
        && id.starts_with(|c: char| c.is_ascii_alphabetic())
        && !id.starts_with("goog")
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+%".contains(c))
}

pub fn topic(project: &str, id: &str) -> Result<String, BrokerError> {
    path(project, "topic", id)
}

pub fn subscription(project: &str, id: &str) -> Result<String, BrokerError> {
    path(project, "subscription", id)
}

fn path(project: &str, kind: &str, id: &str) -> Result<String, BrokerError> {
    match is_valid(id) {
        true => Ok(format!("projects/{project}/{kind}s/{id}")),
        false => Err(BrokerError::rejected(format!("{id:?} cannot name a Pub/Sub {kind}, which must be {RULE}"))),
    }
}

/// The last part of a topic's or a subscription's full name.
pub fn id_in(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

pub fn subscription_id(group: &Group) -> String {
    format!("{}-{}", group.consumer_id, group.topic)
}

/// The id of a side queue of the subscription `owner`, which must be valid. `v1` is the version of their layout.
pub fn side_id(role: &str, owner: &str) -> String {
    let id = format!("pillion-v1-{role}-{owner}");
    if id.len() <= LONGEST {
        return id;
    }
    let hash: String = digest(&SHA256, id.as_bytes()).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{hash}", &id[..LONGEST - hash.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_beyond_its_project() {
        for id in ["../../other/topics/a", "a/b", "ab", "1st", "google", "a b", "é-topic", &"a".repeat(256)] {
            assert!(topic("p", id).unwrap_err().cause.contains("3 to 255"), "{id}");
        }
    }

    #[test]
    fn long_side_names_fit_and_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| side_id("dead", &format!("{}{end}", "x".repeat(254))));
        assert!(is_valid(&a) && is_valid(&b) && a != b);
    }
}
