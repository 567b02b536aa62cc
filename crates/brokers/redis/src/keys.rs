//! The names of Pillion's side keys. A topic's own stream is named as the topic.

/// Holds the version of the side keys' format.
const PREFIX: &str = "pillion:v1";

/// A key that belongs to one group of a topic.
pub fn of_group(topic: &str, group: &str, kind: &str) -> String {
    of_topic(topic, &format!("{}:{kind}", escape(group)))
}

/// A key that all groups of a topic share. Its hash tag puts it in the cluster slot of the topic's stream.
pub fn of_topic(topic: &str, kind: &str) -> String {
    let own_tag = topic.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    match own_tag {
        Some(tag) if !tag.is_empty() => format!("{PREFIX}:{{{tag}}}:{}:{kind}", escape(topic)),
        // No tag can hold a closing brace.
        _ if topic.contains('}') => format!("{PREFIX}:{{{0}}}:{0}:{kind}", escape(topic)),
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
    }

    #[test]
    fn different_groups_never_share_a_key() {
        let names = ["a", "{a}", "a:a", "a}", "a%7D", "{a}:a", "{}a", "a}:a", "{a%7D"];
        let keys: std::collections::HashSet<_> =
            names.iter().flat_map(|topic| names.map(|group| of_group(topic, group, "dead"))).collect();
        assert_eq!(keys.len(), names.len() * names.len());
    }
}
