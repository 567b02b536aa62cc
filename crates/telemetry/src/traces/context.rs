//! W3C trace context and baggage, as they travel in headers and envelopes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: u128,
    pub span_id: u64,
    pub flags: u8,
}

impl TraceContext {
    /// What an app is sent when there is no trace. It is not valid, so it does not parse.
    pub const ZERO: Self = Self { trace_id: 0, span_id: 0, flags: 0 };
    pub(crate) const SAMPLED: u8 = 1;

    /// Reads a `traceparent`. A later version may have more fields, and flags that mean nothing to us.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_ascii().split('-');
        let mut hex = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
        match version {
            0 if fields.next().is_none() => Self { trace_id, span_id, flags }.valid(),
            0 | 0xff => None,
            _ => Self { trace_id, span_id, flags: flags & Self::SAMPLED }.valid(),
        }
    }

    /// Reads `grpc-trace-bin`, in which the flags are optional.
    pub fn from_grpc_bin(bytes: &[u8]) -> Option<Self> {
        let (trace_id, rest) = bytes.strip_prefix(&[0, 0])?.split_first_chunk()?;
        let (span_id, rest) = rest.strip_prefix(&[1])?.split_first_chunk()?;
        let flags = if let [2, flags, ..] = rest { *flags } else { 0 };
        Self { trace_id: u128::from_be_bytes(*trace_id), span_id: u64::from_be_bytes(*span_id), flags }.valid()
    }

    pub fn to_grpc_bin(&self) -> [u8; 29] {
        let mut bytes = [0; 29];
        bytes[2..18].copy_from_slice(&self.trace_id.to_be_bytes());
        bytes[18] = 1;
        bytes[19..27].copy_from_slice(&self.span_id.to_be_bytes());
        bytes[27..].copy_from_slice(&[2, self.flags]);
        bytes
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & Self::SAMPLED != 0
    }

    pub(crate) fn valid(self) -> Option<Self> {
        (self.trace_id != 0 && self.span_id != 0).then_some(self)
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

/// Whether a `baggage` header follows the W3C grammar, and is within its limits of 180 members and 8,192 bytes.
pub fn valid_baggage(text: &str) -> bool {
    let valid_member = |member: &str| {
        let mut parts = member.split(';').map(|part| part.trim_matches(BLANKS));
        parts.next().is_some_and(is_pair) && parts.all(|part| part.is_empty() || is_key(part) || is_pair(part))
    };
    text.is_empty() || (text.len() <= 8192 && text.split(',').count() <= 180 && text.split(',').all(valid_member))
}

const BLANKS: [char; 2] = [' ', '\t'];

fn is_pair(text: &str) -> bool {
    text.split_once('=')
        .is_some_and(|(key, value)| is_key(key.trim_matches(BLANKS)) && is_value(value.trim_matches(BLANKS)))
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

fn is_value(text: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
        && text.split('%').skip(1).all(is_escape)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn both_forms_carry_the_same_context() {
        let context = TraceContext::parse(PARENT).unwrap();
        assert_eq!(context.to_string(), PARENT);
        let bytes = context.to_grpc_bin();
        assert_eq!(
            (&bytes[..4], &bytes[18..21], &bytes[26..]),
            (&[0, 0, 0x0a, 0xf7][..], &[1, 0, 0xf0][..], &[0xb7, 2, 1][..])
        );
        assert_eq!(TraceContext::from_grpc_bin(&bytes), Some(context));
        assert_eq!(TraceContext::parse(&format!("01{}-more", &PARENT[2..])), Some(context));
    }

    #[test]
    fn malformed_contexts_are_none() {
        let changed =
            [("00-0a", "ff-0a"), ("0af", "0AF"), ("0af", "+af"), ("0af", "éf"), ("-01", "-01-x"), ("-01", "")];
        for (from, to) in changed {
            assert_eq!(TraceContext::parse(&PARENT.replace(from, to)), None, "{to}");
        }
        assert_eq!(TraceContext::parse(&TraceContext::ZERO.to_string()), None);
        assert_eq!(TraceContext::from_grpc_bin(&TraceContext::ZERO.to_grpc_bin()), None);
        let bytes = TraceContext::parse(PARENT).unwrap().to_grpc_bin();
        assert!((0..27).all(|length| TraceContext::from_grpc_bin(&bytes[..length]).is_none()));
    }

    #[test]
    fn baggage_follows_the_grammar() {
        for text in ["", "a=1", "a=", "a = x%20y ; p ; q=2 , b=c=d"] {
            assert!(valid_baggage(text), "{text}");
        }
        for text in ["a", "=1", "a=1,", "a b=1", "a=x y", "a=%2", "a=é", "a=1\r\nb: 2", &["a=1"; 181].join(",")] {
            assert!(!valid_baggage(text), "{text}");
        }
    }
}
