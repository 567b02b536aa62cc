//! One spelling for each path, so that every check, the dispatch and a forwarded request see the same one.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::service::ApiError;

/// Decodes what need not be encoded (RFC 3986, 6.2.2), resolves dots, and drops repeated and last slashes.
pub fn normalise(path: &str) -> Cow<'_, str> {
    let is_plain = |segment: &str| !matches!(segment, "" | "." | "..") && !segment.contains('%');
    if path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain)) {
        return Cow::Borrowed(path);
    }
    let mut segments = Vec::new();
    for segment in path.split('/').map(decode_unreserved) {
        match &*segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    Cow::Owned(format!("/{}", segments.join("/")))
}

/// A `%` that starts no escape is escaped, or what follows it could become one: `%%361`.
fn decode_unreserved(segment: &str) -> String {
    let mut parts = segment.split('%');
    let mut decoded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                decoded.push(byte.into());
                decoded.push_str(&part[2..]);
            }
            Some(_) => decoded.extend(["%", part]),
            None => decoded.extend(["%25", part]),
        }
    }
    decoded
}

/// Whether a server that decodes `%2F` before routing would take this normalised path for another API's.
pub fn hides_another_route(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let is_api = |path: &str| path.starts_with("/v1.0");
    decoded.split('/').any(|segment| segment == "..")
        || is_api(&normalise(&decoded)) && !path.split('/').take(3).eq(normalise(&decoded).split('/').take(3))
}

/// A parameter's value. As in daprd, `+` means a space.
pub fn decode(parameter: &str) -> Result<Cow<'_, str>, ApiError> {
    if !parameter.contains(['%', '+']) {
        return Ok(Cow::Borrowed(parameter));
    }
    match percent_decode_str(&parameter.replace('+', " ")).decode_utf8() {
        Ok(text) => Ok(Cow::Owned(text.into_owned())),
        Err(_) => Err(ApiError::malformed("a name in the path is not UTF-8 text")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_comes_to_one_and_stays_there() {
        for (sent, expected) in [
            ("/v1.0/publish/p/a/b", "/v1.0/publish/p/a/b"),
            ("//v1.0/./x/../publish/p/t/", "/v1.0/publish/p/t"),
            ("/v1%2E0/%70ublish/%2e%2E/secrets", "/v1.0/secrets"),
            ("/../a%2Fb;x/%", "/a%2Fb;x/%25"),
            ("/%%361/%é", "/%2561/%25é"),
            ("", "/"),
        ] {
            assert_eq!(normalise(sent), expected);
            assert_eq!(normalise(expected), expected);
        }
    }

    #[test]
    fn encoded_slashes_cannot_change_the_api() {
        for path in ["/v1.0%2Fstate/s", "/v1.0/state%2Fs", "/%2Fv1.0/state", "/v1.0/invoke/a/method/..%2F..%2Fstate"] {
            assert!(hides_another_route(path), "{path}");
        }
        assert!(!hides_another_route("/v1.0/state/s/a%2Fb") && !hides_another_route("/files/a%2Fb"));
    }
}
