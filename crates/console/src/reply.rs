//! Responses, each with the headers that keep a user's text from ever running as code.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;
use serde::Serialize;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub type Reply = Response<Full<Bytes>>;

pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, cause.to_string())
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// A broker or a sidecar did not do it.
    pub fn failed(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, cause)
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = json(&serde_json::json!({ "error": self.1 }));
        *reply.status_mut() = self.0;
        reply
    }
}

pub fn json(value: &impl Serialize) -> Reply {
    content("application/json", serde_json::to_vec(value).expect("our answers have only text keys").into())
}

pub fn content(content_type: &str, body: Bytes) -> Reply {
    Response::builder()
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .body(Full::new(body))
        .expect("these headers are valid")
}
