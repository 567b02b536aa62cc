//! Counting and reading messages without taking them.

use base64::prelude::{BASE64_STANDARD, Engine};
use pillion_core::{BrokerError, Message, Peeked};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Api;
use crate::source::Source;
use crate::wire;

/// Marks the ids of a queue's second source.
const REPLAYED: &str = "replay-";

pub async fn unfinished(api: &Api, source: &Source) -> Result<u64, BrokerError> {
    if let Some(info) = source.info(api).await? {
        return Ok(info.num_pending + info.num_ack_pending);
    }
    let (mut count, mut subjects) = (0, 0);
    loop {
        let request = json!({ "subjects_filter": source.subject, "offset": subjects });
        let info = api.stream_info(&source.stream, request).await?.unwrap_or_default();
        let Some(page) = info["state"]["subjects"].as_object().filter(|page| !page.is_empty()) else { break };
        count += page.values().filter_map(Value::as_u64).sum::<u64>();
        subjects += page.len() as u64;
        if info["total"].as_u64().is_none_or(|total| subjects >= total) {
            break;
        }
    }
    Ok(match source.config["deliver_policy"].as_str() {
        Some("new") => 0,
        Some("last") => count.min(1),
        _ => count,
    })
}

/// Reads the sources one after the other.
pub async fn peek(
    api: &Api,
    sources: &[Source],
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<Peeked>, BrokerError> {
    let cursor = after.unwrap_or("0");
    let (first, sequence) = cursor.strip_prefix(REPLAYED).map_or((0, cursor), |sequence| (1, sequence));
    let mut after: u64 = sequence.parse().map_err(|_| {
        BrokerError::rejected(format!(
            "{cursor:?} is not a message id: those are sequence numbers, as in 7 or replay-7"
        ))
    })?;
    let mut page = Vec::new();
    for (source, mark) in sources.iter().zip(["", REPLAYED]).skip(first) {
        after = after.max(match source.info(api).await? {
            Some(info) => info.ack_floor.stream_seq,
            None if source.config["deliver_policy"] == "new" => u64::MAX,
            None => source.config["opt_start_seq"].as_u64().map_or(0, |start| start - 1),
        });
        while page.len() < limit
            && let Some((sequence, message)) = next_after(api, source, after).await?
        {
            page.push(Peeked { id: format!("{mark}{sequence}"), message });
            after = sequence;
        }
        after = 0;
    }
    Ok(page)
}

async fn next_after(api: &Api, source: &Source, after: u64) -> Result<Option<(u64, Message)>, BrokerError> {
    #[derive(Deserialize)]
    struct Found {
        message: Encoded,
    }
    #[derive(Deserialize)]
    struct Encoded {
        seq: u64,
        #[serde(default)]
        hdrs: String,
        #[serde(default)]
        data: String,
    }
    let Some(from) = after.checked_add(1) else { return Ok(None) };
    let path = format!("STREAM.MSG.GET.{}", source.stream);
    let Some(Found { message }) = api.ask(&path, json!({ "seq": from, "next_by_subj": source.subject })).await? else {
        return Ok(None);
    };
    let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|_| api.unexpected(&path));
    let (metadata, body) = (wire::stored_metadata(&decode(&message.hdrs)?), decode(&message.data)?.into());
    Ok(Some((message.seq, Message { body, metadata })))
}
