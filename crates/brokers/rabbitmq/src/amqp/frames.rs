//! Frames to bytes and back.

use std::mem::take;

use amq_protocol::frame::{
    AMQPContentHeader, AMQPFrame, FRAME_HEADER_SIZE, FRAME_OVERHEAD, frame_len, gen_frame, parse_frame,
};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{CONTENT_TOO_LARGE, Content, Fault, Result};

/// RabbitMQ's own default.
pub const FRAME_MAX: usize = 128 * 1024;
/// The broker adds headers such as `x-death`, and then sends the frame whatever its size.
const LARGEST_RECEIVED: u64 = 8 * FRAME_MAX as u64;
const READ_SIZE: usize = 64 * 1024;

pub fn put(out: &mut Vec<u8>, frame: &AMQPFrame) {
    *out = gen_frame(frame)(take(out).into()).expect("a frame of checked names").write;
}

/// The codec reads a name with a NUL in it, but will not write one.
pub fn is_writable(properties: BasicProperties) -> bool {
    let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: 0, properties };
    AMQPFrame::Header(1, header).serialized_len().is_ok()
}

/// Writes all of a publish or none of it.
pub fn put_publish(out: &mut Vec<u8>, id: u16, method: basic::Publish, content: Content, most: usize) -> Result<()> {
    let Content { properties, body } = content;
    let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
    let header = AMQPFrame::Header(id, header);
    if !header.serialized_len().is_ok_and(|size| size <= most as u64) {
        let text = format!("a message's metadata must fit in one of RabbitMQ's frames of {most} bytes");
        return Err(Fault { code: CONTENT_TOO_LARGE, text });
    }
    put(out, &AMQPFrame::Method(id, AMQPClass::Basic(basic::AMQPMethod::Publish(method))));
    put(out, &header);
    // The codec would want its own copy of each part.
    for part in body.chunks(most - FRAME_OVERHEAD) {
        out.push(FRAME_BODY);
        out.extend(id.to_be_bytes());
        out.extend((part.len() as u32).to_be_bytes());
        out.extend_from_slice(part);
        out.push(FRAME_END);
    }
    Ok(())
}

#[derive(Default)]
pub struct Reader(BytesMut);

impl Reader {
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<()> {
        self.0.reserve(READ_SIZE);
        match socket.read_buf(&mut self.0).await {
            Ok(0) => Err(Fault::passing("it closed the connection")),
            Ok(_) => Ok(()),
            Err(error) => Err(Fault::passing(error.to_string())),
        }
    }

    /// `None` until a whole frame has been read.
    pub fn next(&mut self) -> Result<Option<AMQPFrame>> {
        let foreign = || Fault::passing("it does not answer in AMQP 0-9-1; check the port, and amqp against amqps");
        let size = match frame_len(&self.0[..]) {
            Ok(size) if size > LARGEST_RECEIVED => return Err(foreign()),
            Ok(size) if size as usize <= self.0.len() => size as usize,
            _ => return Ok(None),
        };
        let frame = decode(&mut self.0[..size]).ok_or_else(foreign)?;
        self.0.advance(size);
        Ok(Some(frame))
    }
}

fn decode(bytes: &mut [u8]) -> Option<AMQPFrame> {
    let id = u16::from_be_bytes([bytes[1], bytes[2]]);
    if bytes[0] == FRAME_BODY {
        return Some(AMQPFrame::Body(id, bytes[FRAME_HEADER_SIZE..bytes.len() - 1].to_vec()));
    }
    if let Ok((_, frame)) = parse_frame(&*bytes) {
        return Some(frame);
    }
    // The codec refuses names that are not UTF-8, but the broker passes them on. One such message must not end
    // every connection that it is delivered to.
    if bytes[0] == FRAME_HEADER {
        let body_size = u64::from_be_bytes(*bytes.get(FRAME_HEADER_SIZE + 4..)?.first_chunk()?);
        let properties = BasicProperties::default();
        return Some(AMQPFrame::Header(id, AMQPContentHeader { class_id: basic::CLASS_ID, body_size, properties }));
    }
    make_names_ascii(&mut bytes[FRAME_HEADER_SIZE..])?;
    parse_frame(&*bytes).ok().map(|(_, frame)| frame)
}

fn make_names_ascii(method: &mut [u8]) -> Option<()> {
    let (ids, fields) = method.split_first_chunk_mut::<4>()?;
    let (mut at, names) = match ids {
        // connection.close and channel.close, whose text may be cut in mid-character.
        [0, 10, 0, 50] | [0, 20, 0, 40] => (2, 1),
        // basic.deliver and basic.get-ok: the exchange and the routing key.
        [0, 60, 0, 60] => (1 + usize::from(*fields.first()?) + 9, 2),
        [0, 60, 0, 71] => (9, 2),
        _ => return None,
    };
    for _ in 0..names {
        let end = at + 1 + usize::from(*fields.get(at)?);
        fields.get_mut(at + 1..end)?.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        at = end;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frame as it is read once each `~` in it is no longer UTF-8.
    fn spoilt(frame: AMQPFrame) -> AMQPFrame {
        let mut bytes = Vec::new();
        put(&mut bytes, &frame);
        let bytes = bytes.into_iter().map(|byte| if byte == b'~' { 0xff } else { byte });
        Reader(bytes.collect()).next().unwrap().unwrap()
    }

    #[test]
    fn names_that_are_not_utf8_do_not_end_the_connection() {
        let deliver = |key: &str| {
            let (consumer_tag, routing_key) = ("tag".into(), key.into());
            let method = basic::Deliver { consumer_tag, delivery_tag: 200, routing_key, ..Default::default() };
            AMQPFrame::Method(1, AMQPClass::Basic(basic::AMQPMethod::Deliver(method)))
        };
        assert_eq!(spoilt(deliver("a~b")), deliver("a?b"));
        let header = |properties| AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size: 300, properties });
        let plain = BasicProperties::default();
        assert_eq!(spoilt(header(plain.clone().with_message_id("~".into()))), header(plain));
    }
}
