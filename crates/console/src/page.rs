//! The page's files, built into the binary.

use bytes::Bytes;
use http::{Method, Request, StatusCode};

use crate::reply::{Refusal, Reply, content};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_bytes!(concat!("../page/", $name)))),*] };
}

const FILES: &[(&str, &[u8])] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "dead.js",
    "dom.js",
    "findings.js",
    "flow.js",
    "format.js",
    "main.js",
    "plots.js",
    "publish.js",
    "tables.js",
];

pub fn serve<B>(request: &Request<B>) -> Result<Reply, Refusal> {
    let wanted =
        Some(request.uri().path().trim_start_matches('/')).filter(|name| !name.is_empty()).unwrap_or("index.html");
    let file = FILES.iter().find(|(name, _)| *name == wanted && request.method() == Method::GET);
    let (name, bytes) = file.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "there is no such page"))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(content(content_type, Bytes::from_static(bytes)))
}
