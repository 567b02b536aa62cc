//! Messages and their sections. A body is passed along as bytes.

use bytes::{Buf, Bytes};
use fe2o3_amqp_types::definitions::Fields;
use fe2o3_amqp_types::messaging::{Header, Properties};
use fe2o3_amqp_types::primitives::{OrderedMap, Value};

use super::Fault;
use super::frame::{decode, encode, take_value};

const HEADER: u8 = 0x70;
const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION: u8 = 0x74;
const DATA: u8 = 0x75;
const SEQUENCE: u8 = 0x76;
const VALUE: u8 = 0x77;
const BATCH_FORMAT: u32 = 0x8001_3700;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub header: Option<Header>,
    pub annotations: Fields,
    pub properties: Properties,
    pub application: OrderedMap<String, Value>,
    pub body: Body,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Body {
    #[default]
    None,
    /// The data sections, joined.
    Data(Bytes),
    /// An AMQP value or sequence, still encoded.
    Value(Bytes),
}

impl Message {
    /// A request to a management node.
    pub fn request<'a>(properties: impl IntoIterator<Item = (&'a str, Value)>, body: Value) -> Self {
        let mut encoded = Vec::new();
        encode(&mut encoded, &body);
        let application = properties.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { application, body: Body::Value(encoded.into()), ..Self::default() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let body = match &self.body {
            Body::None => &[][..],
            Body::Data(bytes) | Body::Value(bytes) => bytes,
        };
        let mut out = Vec::with_capacity(body.len() + 128);
        if let Some(header) = &self.header {
            encode(&mut out, header);
        }
        if !self.annotations.is_empty() {
            encode(section(&mut out, ANNOTATIONS), &self.annotations);
        }
        if self.properties != Properties::default() {
            encode(&mut out, &self.properties);
        }
        if !self.application.is_empty() {
            encode(section(&mut out, APPLICATION), &self.application);
        }
        match self.body {
            Body::None => {}
            Body::Data(_) => write_data(&mut out, body),
            Body::Value(_) => section(&mut out, VALUE).extend_from_slice(body),
        }
        out
    }

    pub fn decode(mut bytes: Bytes) -> Result<Self, Fault> {
        let (mut message, mut parts, mut is_data) = (Self::default(), Vec::new(), true);
        while !bytes.is_empty() {
            let whole = take_value(&mut bytes)?;
            let mut value = whole.slice(1..);
            match section_code(&take_value(&mut value)?) {
                Some(HEADER) => message.header = Some(decode(&whole)?),
                Some(ANNOTATIONS) => message.annotations = decode::<Option<_>>(&value)?.unwrap_or_default(),
                Some(PROPERTIES) => message.properties = decode(&whole)?,
                Some(APPLICATION) => message.application = decode::<Option<_>>(&value)?.unwrap_or_default(),
                Some(DATA) => parts.push(contents(&value).unwrap_or_default()),
                Some(SEQUENCE | VALUE) => {
                    is_data = false;
                    parts.push(value);
                }
                _ => {}
            }
        }
        let body = if parts.len() > 1 { Some(parts.concat().into()) } else { parts.pop() };
        message.body = body.map_or(Body::None, if is_data { Body::Data } else { Body::Value });
        Ok(message)
    }

    /// The body for an app: the data, a value's text or bytes, or any other value as it is encoded.
    pub fn bytes(&self) -> Bytes {
        match &self.body {
            Body::None => Bytes::new(),
            Body::Data(data) => data.clone(),
            Body::Value(value) => contents(value).unwrap_or_else(|| value.clone()),
        }
    }

    pub fn annotation(&self, name: &str) -> Option<&Value> {
        self.annotations.get(name)
    }

    /// An entry of a reply whose body is a map.
    pub fn field(&self, name: &str) -> Option<Value> {
        let Body::Value(body) = &self.body else { return None };
        field_of(decode(body).ok()?, name)
    }
}

/// What one transfer carries.
pub struct Payload {
    pub(super) format: u32,
    pub(super) bytes: Bytes,
}

impl Payload {
    pub fn single(message: &Message) -> Self {
        Self { format: 0, bytes: message.encode().into() }
    }

    /// Encoded messages that are stored all or none. The envelope has no body; its annotations choose the partition.
    pub fn batch<'a>(envelope: &Message, messages: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut out = envelope.encode();
        messages.into_iter().for_each(|message| write_data(&mut out, message));
        Self { format: BATCH_FORMAT, bytes: out.into() }
    }

    /// What each message adds to a batch beyond its own bytes.
    pub const BATCH_OVERHEAD: usize = 8;
}

fn section(out: &mut Vec<u8>, code: u8) -> &mut Vec<u8> {
    out.extend([0x00, 0x53, code]);
    out
}

fn write_data(out: &mut Vec<u8>, data: &[u8]) {
    section(out, DATA).push(0xb0);
    out.extend((data.len() as u32).to_be_bytes());
    out.extend_from_slice(data);
}

/// A descriptor is a number, short or long, or a name.
fn section_code(descriptor: &[u8]) -> Option<u8> {
    match descriptor {
        [0x53, code] | [0x80, 0, 0, 0, 0, 0, 0, 0, code] => Some(*code),
        named => match text_of(&decode(named).ok()?)?.as_str() {
            "amqp:header:list" => Some(HEADER),
            "amqp:message-annotations:map" => Some(ANNOTATIONS),
            "amqp:properties:list" => Some(PROPERTIES),
            "amqp:application-properties:map" => Some(APPLICATION),
            "amqp:data:binary" => Some(DATA),
            "amqp:amqp-sequence:list" => Some(SEQUENCE),
            "amqp:amqp-value:*" => Some(VALUE),
            _ => None,
        },
    }
}

/// The bytes of an encoded binary or string.
fn contents(value: &Bytes) -> Option<Bytes> {
    let start = match value.first()? {
        0xa0 | 0xa1 => 2,
        0xb0 | 0xb1 => 5,
        _ => return None,
    };
    (value.remaining() >= start).then(|| value.slice(start..))
}

/// An entry of a map, whether its keys are strings or symbols.
pub fn field_of(map: Value, name: &str) -> Option<Value> {
    let Value::Map(map) = map else { return None };
    map.into_iter().find(|(key, _)| text_of(key).is_some_and(|key| key == name)).map(|(_, value)| value)
}

/// A simple value as text. A timestamp is its milliseconds.
pub fn text_of(value: &Value) -> Option<String> {
    Some(match value {
        Value::String(text) => text.clone(),
        Value::Symbol(symbol) => symbol.0.clone(),
        Value::Described(described) => return text_of(&described.value),
        Value::Bool(flag) => flag.to_string(),
        Value::Char(character) => character.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Ulong(number) => number.to_string(),
        Value::Binary(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::Uuid(id) => uuid::Uuid::from_bytes(*id.as_inner()).to_string(),
        other => number_of(other)?.to_string(),
    })
}

/// An integer of any width, or a timestamp's milliseconds.
pub fn number_of(value: &Value) -> Option<i64> {
    Some(match *value {
        Value::Ubyte(number) => number.into(),
        Value::Ushort(number) => number.into(),
        Value::Uint(number) => number.into(),
        Value::Ulong(number) => number.try_into().ok()?,
        Value::Byte(number) => number.into(),
        Value::Short(number) => number.into(),
        Value::Int(number) => number.into(),
        Value::Long(number) => number,
        Value::Timestamp(ref time) => time.milliseconds(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_section_comes_back() {
        let message = Message {
            header: Some(Header { ttl: Some(5), ..Header::default() }),
            annotations: [("x-opt-partition-key".into(), "a".into())].into_iter().collect(),
            properties: Properties { subject: Some("é".into()), ..Properties::default() },
            application: [("tenant".into(), Value::Long(-7))].into_iter().collect(),
            body: Body::Data(vec![0xff; 300].into()),
        };
        assert_eq!(Message::decode(message.encode().into()).unwrap(), message);
    }

    #[test]
    fn bodies_of_other_producers_lose_nothing() {
        let body = |encoded: &'static [u8]| Message::decode(encoded.into()).unwrap().bytes();
        assert_eq!(body(b"\x00\x53\x75\xa0\x02ab\x00\x53\x75\xa0\x01c"), "abc");
        assert_eq!(body(b"\x00\xa3\x10amqp:data:binary\xa0\x01a"), "a");
        assert_eq!(body(b"\x00\x53\x77\xa1\x02{}"), "{}");
        assert_eq!(body(b"\x00\x53\x77\x54\x07"), &b"\x54\x07"[..]);
    }

    #[test]
    fn properties_that_nest_without_end_are_an_error_and_no_crash() {
        let within = |code: u8, count: u32, items: Vec<u8>| {
            [&[code][..], &(items.len() as u32 + 4).to_be_bytes(), &count.to_be_bytes(), &items].concat()
        };
        for (code, name) in [(0xd0, "lists"), (0xf0, "arrays")] {
            for (depth, is_read) in [(8, true), (10_000, false)] {
                let value = (0..depth).fold(vec![0x50, 7], |inner, _| within(code, 1, inner));
                let message = [vec![0, 0x53, APPLICATION], within(0xd1, 2, [b"\xa1\x01k".to_vec(), value].concat())];
                assert_eq!(Message::decode(message.concat().into()).is_ok(), is_read, "{depth} {name}");
            }
        }
    }

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        let encoded = Bytes::from(Message { body: Body::Data("body".into()), ..Message::default() }.encode());
        for length in 1..encoded.len() {
            assert!(Message::decode(encoded.slice(..length)).is_err(), "{length} bytes");
        }
    }
}
