//! Each target feeds any bytes to a parser, and panics if it does or if its result breaks a rule.

mod drivers;
mod files;
mod requests;

pub type Target = fn(&[u8]);

/// By the name of its folder in `seeds`.
pub const TARGETS: &[(&str, Target)] = &[
    ("amqp-0-9", drivers::amqp_0_9),
    ("amqp-1-0", drivers::amqp_1_0),
    ("bulk", requests::bulk),
    ("cel", files::cel),
    ("checkpoint", drivers::checkpoint),
    ("duration", files::duration),
    ("envelope", requests::envelope),
    ("options", drivers::options),
    ("path", requests::path),
    ("redis-entry", drivers::redis_entry),
    ("trace", requests::trace),
    ("yaml", files::yaml),
];

pub fn target(name: &str) -> Target {
    TARGETS.iter().find(|(known, _)| *known == name).unwrap_or_else(|| panic!("there is no target {name:?}")).1
}

/// For a target that takes two inputs: the first line as text, and the rest.
fn first_line(input: &[u8]) -> (std::borrow::Cow<'_, str>, &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next().unwrap_or_default())
}
