//! What the `rdkafka` crate's safe API cannot do.

#![allow(unsafe_code, reason = "these are calls into librdkafka")]

use std::ffi::{CStr, CString, c_char};
use std::time::UNIX_EPOCH;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers, rd_kafka_oauthbearer_set_token};
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK;

use crate::client::Context;
use crate::oidc::{Oidc, Token};

/// Each header's name and value. The safe API panics on a name that is not UTF-8, which any producer can write.
pub fn headers<'a>(message: &'a BorrowedMessage) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let mut list = ptr::null_mut();
    // SAFETY: the message is alive, and owns the list.
    let has_headers = unsafe { rd_kafka_message_headers(message.ptr(), &mut list) } == OK;
    (0..).take_while(move |_| has_headers).map_while(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list lives as long as the message. On success, `name` is a C string in it, and `value` is
        // null or has `size` bytes in it.
        unsafe {
            (rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size) == OK).then(|| {
                let value = if value.is_null() { &[] } else { slice::from_raw_parts(value.cast::<u8>(), size) };
                (CStr::from_ptr(name).to_bytes(), value)
            })
        }
    })
}

/// False if SASL does not allow the token or an extension. The safe API takes no extensions, which Confluent needs.
pub fn set_token(client: &Client<Context>, oidc: &Oidc, token: &Token) -> bool {
    let extensions = oidc.extensions.iter().flat_map(|(name, value)| [name, value]);
    let texts = [&token.text, &oidc.client_id].into_iter().chain(extensions).map(|text| CString::new(text.as_str()));
    let Ok(texts) = texts.collect::<Result<Vec<_>, _>>() else { return false };
    let mut pairs: Vec<_> = texts[2..].iter().map(|text| text.as_ptr()).collect();
    let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    // librdkafka's explanation quotes the token, so nobody reads it.
    let mut explanation: [c_char; 256] = [0; 256];
    // SAFETY: the client is alive, every pointer is valid for the call with its stated length, and librdkafka
    // copies what it keeps.
    let result = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            texts[0].as_ptr(),
            expires,
            texts[1].as_ptr(),
            pairs.as_mut_ptr(),
            pairs.len(),
            explanation.as_mut_ptr(),
            explanation.len(),
        )
    };
    result == OK
}
