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
    if !super::shape::is_sound(bytes) {
        return Err(Fault::unavailable("the broker sent malformed AMQP: a value is broken, or nests too deeply"));
    }
    serde_amqp::from_slice(bytes)
        .map_err(|error| Fault::unavailable(format!("the broker sent malformed AMQP: {error}")))
}

/// Splits one value, with any descriptors, off the front of `bytes`.
pub fn take_value(bytes: &mut Bytes) -> Result<Bytes, Fault> {
    let length = value_length(bytes).filter(|length| *length <= bytes.len());
    Ok(bytes
        .split_to(length.ok_or_else(|| Fault::unavailable("the broker sent malformed AMQP: a value is cut short"))?))
}

/// A format code's upper four bits give the width of a value, or of its size (AMQP 1.0, section 1.2).
fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut length, mut values) = (0, 1);
    while values > 0 {
        let (code, mut rest) = bytes.get(length..)?.split_first()?;
        length += 1 + match code >> 4 {
            0x0 => {
                values += 2;
                0
            }
            0x4 => 0,
            fixed @ 0x5..=0x9 => 1 << (fixed - 0x5),
            0xa | 0xc | 0xe => 1 + usize::from(rest.try_get_u8().ok()?),
            0xb | 0xd | 0xf => 4 + rest.try_get_u32().ok()? as usize,
            _ => return None,
        };
        values -= 1;
    }
    Some(length)
}
