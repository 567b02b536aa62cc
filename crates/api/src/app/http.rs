//! Calls to an HTTP app.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use pillion_config::SubscriptionSpec;
use pillion_core::envelope::{CLOUD_EVENT_JSON, Event, OCTET_STREAM};
use pillion_engine::meter::{Counter, Family, Meter, Timing};
use pillion_engine::{Answer, Call, Failure, Handler, Status};
use tokio::sync::watch;
use tonic::body::Body;

use super::dialer::{Dialer, TransportError};
use super::{AppSettings, Channel, Protocol, SEE_PROTOCOL, excerpt, headers, http_bulk, http1, http2, subscriptions};
use crate::observe::http_labels;
use crate::{APP_ID_HEADER, TOKEN_HEADER, root_cause};

const LONGEST_RESPONSE: usize = 16 << 20;
const JSON: &str = "application/json";
const NOT_IN_A_URL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'{')
    .add(b'}')
    .add(b'\\')
    .add(b'^')
    .add(b'|');

pub struct HttpApp {
    dialer: Arc<Dialer>,
    transport: Transport,
    /// What every request carries.
    host: Option<HeaderValue>,
    app_id: Option<HeaderValue>,
    token: Option<HeaderValue>,
    /// By route as declared.
    uris: Mutex<HashMap<String, Uri>>,
    meter: Meter,
    calls: Family<Timing, 3>,
    probes: Family<Counter, 1>,
}

enum Transport {
    Http1(http1::Pool),
    Http2(http2::Channel),
}

impl HttpApp {
    pub fn new(app_id: &str, settings: &AppSettings, dialer: Arc<Dialer>, meter: &Meter) -> Self {
        let (transport, host) = match settings.protocol {
            Protocol::H2c => (Transport::Http2(http2::Channel::new(dialer.clone(), false)), None),
            _ => (Transport::Http1(http1::Pool::new(dialer.clone())), dialer.authority.as_str().try_into().ok()),
        };
        Self {
            dialer,
            transport,
            host,
            app_id: app_id.try_into().ok(),
            token: settings.token.clone(),
            uris: Mutex::default(),
            meter: meter.clone(),
            calls: meter.timings(
                ["dapr_http_client_completed_count", "dapr_http_client_roundtrip_latency"],
                "Calls to an HTTP app",
                ["method", "path", "status"],
            ),
            probes: meter.counters(
                "dapr_http_healthprobes_completed_count",
                "Health probes of an HTTP app",
                ["status"],
            ),
        }
    }

    fn request(&self, method: Method, route: &str, content_type: HeaderValue, body: Bytes) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (method, self.uri(route));
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(CONTENT_TYPE, content_type);
        for (name, value) in [(HOST, &self.host), (TOKEN_HEADER, &self.token)] {
            headers.extend(value.clone().map(|value| (name, value)));
        }
        *request.headers_mut() = headers;
        request
    }

    fn get(&self, route: &str) -> Request<Full<Bytes>> {
        let mut request = self.request(Method::GET, route, HeaderValue::from_static(JSON), Bytes::new());
        request.headers_mut().extend(self.app_id.clone().map(|id| (APP_ID_HEADER, id)));
        request
    }

    fn uri(&self, route: &str) -> Uri {
        let mut uris = self.uris.lock();
        if let Some(uri) = uris.get(route) {
            return uri.clone();
        }
        let encoded = utf8_percent_encode(route, NOT_IN_A_URL).to_string();
        let (path, query) = encoded.split_at(encoded.find('?').unwrap_or(encoded.len()));
        // Only a route past 64 KiB fails here. No app serves this in its place, so its messages are parked.
        let uri = Uri::try_from(format!("{}{query}", crate::http::normalise(path)))
            .unwrap_or(Uri::from_static("/route-too-long"));
        uris.entry(route.to_owned()).or_insert(uri).clone()
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Option<Bytes>>, TransportError> {
        match &self.transport {
            Transport::Http1(pool) => pool.send(request).await,
            Transport::Http2(channel) => {
                Box::pin(async { read_response(channel.send(request.map(Body::new)).await?).await }).await
            }
        }
    }

    /// The body of a 2xx, or else what the response means for every message in the call.
    async fn deliver(&self, route: &str, request: Request<Full<Bytes>>) -> Result<Bytes, Answer> {
        let start = Instant::now();
        let (head, body) = self.send(request).await.map_err(|error| Answer::from(&error))?.into_parts();
        let [method, path] = http_labels(self.meter.settings(), &Method::POST, route);
        self.calls.record([method, path, head.status.as_str()], start.elapsed());
        let said = || {
            format!("HTTP {} {}", head.status.as_str(), excerpt(body.as_deref().unwrap_or_default()))
                .trim_end()
                .to_owned()
        };
        match head.status {
            status if status.is_success() => {
                body.ok_or_else(|| Answer::UnknownStatus(format!("a response of over {LONGEST_RESPONSE} bytes")))
            }
            StatusCode::NOT_FOUND => Err(Answer::NoHandler(format!("POST {route} gave {}", said()))),
            status => {
                let may_pause = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
                let retry_after = head.headers.get(RETRY_AFTER).filter(|_| may_pause).and_then(retry_after);
                Err(Answer::Failed(Failure {
                    status: Some(Status::Http(status.as_u16())),
                    retry_after,
                    response: said(),
                }))
            }
        }
    }
}

#[async_trait]
impl Handler for HttpApp {
    async fn call(&self, call: &Call<'_>) -> Answer {
        let (content_type, body) = match call.unwrap.then(|| call.payload()) {
            None => (const { HeaderValue::from_static(CLOUD_EVENT_JSON) }, call.event.json().clone()),
            Some(Ok(payload)) => (
                HeaderValue::try_from(&*call.event.payload_type()).unwrap_or(HeaderValue::from_static(OCTET_STREAM)),
                payload,
            ),
            Some(Err(answer)) => return answer,
        };
        let mut request = self.request(Method::POST, call.path, content_type, body);
        headers::add(request.headers_mut(), call, false, false);
        match self.deliver(call.path, request).await.map(|body| answer_in(&body)) {
            // A service that knows nothing of Dapr may well answer `{"status":"ok"}`.
            Ok(Answer::UnknownStatus(_)) | Err(Answer::UnknownStatus(_)) if call.unwrap => Answer::Success,
            Ok(answer) | Err(answer) => answer,
        }
    }

    async fn call_bulk(&self, calls: &[Call<'_>]) -> Vec<Answer> {
        let path = calls[0].path;
        let mut request = self.request(Method::POST, path, HeaderValue::from_static(JSON), http_bulk::request(calls));
        headers::add(request.headers_mut(), &calls[0], false, true);
        match self.deliver(path, request).await {
            Ok(body) => http_bulk::answers(calls, &body),
            Err(answer) => vec![answer; calls.len()],
        }
    }

    fn presence(&self) -> watch::Receiver<bool> {
        self.dialer.presence.watch()
    }
}

#[async_trait]
impl Channel for HttpApp {
    async fn subscriptions(&self) -> Result<Vec<Result<SubscriptionSpec, String>>, String> {
        let (head, body) = self
            .send(self.get("/dapr/subscribe"))
            .await
            .map_err(|error| format!("{error}; {SEE_PROTOCOL}"))?
            .into_parts();
        match (head.status, body) {
            (StatusCode::NOT_FOUND, _) => Ok(Vec::new()),
            (status, Some(body)) if status.is_success() => subscriptions::from_json(&body),
            (status, _) => Err(format!("GET /dapr/subscribe gave HTTP {}", status.as_str())),
        }
    }

    async fn probe(&self, path: &str) -> Result<(), String> {
        let mut request = self.get(path);
        request.headers_mut().remove(TOKEN_HEADER);
        let status = self.send(request).await.map_err(|error| error.to_string())?.status();
        self.probes.count([status.as_str()]);
        if status.is_success() { Ok(()) } else { Err(format!("GET {path} gave HTTP {}", status.as_str())) }
    }
}

/// The body is `None` if it is too long.
pub async fn read_response(response: Response<Incoming>) -> Result<Response<Option<Bytes>>, TransportError> {
    let (head, body) = response.into_parts();
    match Limited::new(body, LONGEST_RESPONSE).collect().await {
        Ok(body) => Ok(Response::from_parts(head, Some(body.to_bytes()))),
        Err(error) if error.is::<LengthLimitError>() => Ok(Response::from_parts(head, None)),
        Err(error) => Err(TransportError::Broken(root_cause(&*error))),
    }
}

/// A 2xx is a success unless it is a JSON object whose `status` is a string that says otherwise.
fn answer_in(body: &Bytes) -> Answer {
    let Ok(object) = Event::parse(body) else { return Answer::Success };
    let status =
        object.attributes().rfind(|(key, _)| key.eq_ignore_ascii_case("status")).and_then(|(key, _)| object.text(key));
    status.map_or(Answer::Success, |status| answer_named(&status))
}

pub fn answer_named(status: &str) -> Answer {
    match status {
        "SUCCESS" => Answer::Success,
        "DROP" => Answer::Drop,
        "RETRY" => Answer::failed("status RETRY"),
        other => Answer::UnknownStatus(format!("status {:?}", excerpt(other.as_bytes()))),
    }
}

/// Seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    Some(Timestamp::now().duration_until(date).try_into().unwrap_or_default())
}

#[test]
fn the_docs_state_the_longest_response() {
    crate::assert_stated(&[format!("An HTTP app's response | {} MiB", LONGEST_RESPONSE >> 20)]);
}
