//! Frames, and where an encoded value ends.

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fault;

pub const AMQP: u8 = 0;
pub const SASL: u8 = 1;
pub const HEADER: usize = 8;
/// The largest frame that either side may send.
pub const LARGEST: usize = 256 << 10;
/// How deeply lists, maps, arrays and descriptors may nest.
const DEEPEST: u8 = 32;
pub const HEARTBEAT: [u8; HEADER] = [0, 0, 0, 8, 2, AMQP, 0, 0];

pub struct Frame {
    pub channel: u16,
    /// Empty in a heartbeat.
    pub body: Bytes,
}

impl Frame {
    /// Takes one frame from the front of `input`, once all of it is there.
    pub fn take(input: &mut BytesMut) -> Result<Option<Self>, Fault> {
        let Some(mut header) = input.get(..HEADER) else { return Ok(None) };
        let (size, offset, _kind) = (header.get_u32() as usize, usize::from(header.get_u8()) * 4, header.get_u8());
        let channel = header.get_u16();
        if offset < HEADER || size < offset || size > LARGEST {
            return Err(Fault::unavailable("the broker sent something that is no AMQP frame"));
        }
        Ok((input.len() >= size).then(|| Self { channel, body: input.split_to(size).freeze().slice(offset..) }))
    }

    /// The performative. The payload stays behind as the body.
    pub fn performative<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        decode(&take_value(&mut self.body)?)
    }
}

pub fn write(out: &mut Vec<u8>, kind: u8, channel: u16, performative: &impl Serialize, payload: &[u8]) {
    let start = out.len();
    out.extend([0, 0, 0, 0, 2, kind]);
    out.extend(channel.to_be_bytes());
    encode(out, performative);
    out.extend_from_slice(payload);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

pub fn encode(out: &mut Vec<u8>, value: &impl Serialize) {
    value.serialize(&mut serde_amqp::ser::Serializer::new(out)).expect("AMQP's own types encode into memory");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    // The codec recurses without limit, so one publisher's message could end every process that reads it.
    if skip_value(bytes, DEEPEST).is_none() {
        return Err(Fault::unavailable("the broker sent malformed AMQP: a value is cut short or nested too deeply"));
    }
    serde_amqp::from_slice(bytes)
        .map_err(|error| Fault::unavailable(format!("the broker sent malformed AMQP: {error}")))
}

/// Splits one value, with any descriptors, off the front of `bytes`.
pub fn take_value(bytes: &mut Bytes) -> Result<Bytes, Fault> {
    let skip = || {
        let (code, body) = skip_constructor(bytes, DEEPEST)?;
        Some(bytes.len() - split_body(code, body)?.1.len())
    };
    let length = skip().ok_or_else(|| Fault::unavailable("the broker sent malformed AMQP: a value is cut short"))?;
    Ok(bytes.split_to(length))
}

/// What follows a value, if that nests no deeper than `depth`.
fn skip_value(bytes: &[u8], depth: u8) -> Option<&[u8]> {
    let (code, body) = skip_constructor(bytes, depth)?;
    skip_body(code, body, depth)
}

/// A value's format code, which follows its descriptors, and the bytes after it.
fn skip_constructor(bytes: &[u8], depth: u8) -> Option<(u8, &[u8])> {
    match bytes.split_first()? {
        (0, descriptor) => skip_constructor(skip_value(descriptor, depth.checked_sub(1)?)?, depth - 1),
        (code, body) => Some((*code, body)),
    }
}

fn skip_body(code: u8, bytes: &[u8], depth: u8) -> Option<&[u8]> {
    let (body, rest) = split_body(code, bytes)?;
    if code < 0xc0 {
        return Some(rest);
    }
    let (mut items, depth) =
        (body.get(if code & 0x10 == 0 { 1 } else { 4 }..).unwrap_or_default(), depth.checked_sub(1)?);
    if code < 0xe0 {
        while !items.is_empty() {
            items = skip_value(items, depth)?;
        }
    } else if !items.is_empty() {
        // An array's items share one constructor.
        let (code, mut items) = skip_constructor(items, depth)?;
        while code >= 0xc0 && !items.is_empty() {
            items = skip_body(code, items, depth)?;
        }
    }
    Some(rest)
}

/// A format code's upper four bits give the width of a value, or of its size (AMQP 1.0, section 1.2).
fn split_body(code: u8, mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let size = match code >> 4 {
        0x4 => 0,
        fixed @ 0x5..=0x9 => 1 << (fixed - 0x5),
        0xa | 0xc | 0xe => bytes.try_get_u8().ok()?.into(),
        0xb | 0xd | 0xf => bytes.try_get_u32().ok()? as usize,
        _ => return None,
    };
    bytes.split_at_checked(size)
}
