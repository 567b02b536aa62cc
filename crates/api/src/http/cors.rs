//! `--allowed-origins`.

use http::header::*;
use http::{HeaderMap, Method, Request};

pub fn is_preflight<B>(request: &Request<B>) -> bool {
    request.method() == Method::OPTIONS && request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

/// The headers for the response. An entry of `allowed` may have one `*`.
pub fn headers<B>(allowed: &[String], request: &Request<B>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let varies = "Origin, Access-Control-Request-Method, Access-Control-Request-Headers";
    headers.insert(VARY, HeaderValue::from_static(if is_preflight(request) { varies } else { "Origin" }));
    let Some(origin) = request.headers().get(ORIGIN) else { return headers };
    let sent = origin.to_str().unwrap_or_default().to_ascii_lowercase();
    let fits = |pattern: &&String| match pattern.to_ascii_lowercase().split_once('*') {
        Some((start, end)) => sent.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern.eq_ignore_ascii_case(&sent),
    };
    let Some(pattern) = allowed.iter().find(fits) else { return headers };
    headers.insert(
        ACCESS_CONTROL_ALLOW_ORIGIN,
        if pattern == "*" { HeaderValue::from_static("*") } else { origin.clone() },
    );
    for (asked, granted) in [
        (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        headers.extend(request.headers().get(asked).map(|value| (granted, value.clone())));
    }
    headers
}
