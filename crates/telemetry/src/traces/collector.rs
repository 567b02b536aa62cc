//! Posting a batch to a collector, by HTTP or as a unary gRPC call.

use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use pillion_config::Otlp;
use pillion_tls::Trust;

const OTLP_GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const OTLP_HTTP_PATH: &str = "/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 64 * 1024;

type Failure = Box<dyn Error + Send + Sync>;

/// Its errors name the host and never the rest of the URL or a header, which may be secrets.
pub struct Collector {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Uri,
    headers: HeaderMap,
    grpc: bool,
    timeout: Duration,
}

impl Collector {
    pub async fn otlp(settings: &Otlp) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in settings.headers.iter() {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or("one of the headers has a character that HTTP does not allow")?;
            headers.append(name, value);
        }
        let (host, path) = settings.endpoint.split_once('/').unwrap_or((&settings.endpoint, ""));
        let path = path.trim_end_matches('/');
        let (path, content_type) = if settings.grpc {
            headers.insert(TE, HeaderValue::from_static("trailers"));
            (OTLP_GRPC_METHOD.to_owned(), "application/grpc")
        } else {
            let base = if path.is_empty() { String::new() } else { format!("/{path}") };
            (if base.contains(OTLP_HTTP_PATH) { base } else { base + OTLP_HTTP_PATH }, "application/x-protobuf")
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let scheme = if settings.secure { "https" } else { "http" };
        let timeout = if settings.timeout.is_zero() { DEFAULT_TIMEOUT } else { settings.timeout };
        Self::new(&format!("{scheme}://{host}{path}"), headers, settings.grpc, timeout).await
    }

    pub async fn zipkin(url: &str) -> Result<Self, String> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        Self::new(url, headers, false, DEFAULT_TIMEOUT).await
    }

    async fn new(url: &str, mut headers: HeaderMap, grpc: bool, timeout: Duration) -> Result<Self, String> {
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or("endpointAddress is not a usable address")?;
        if let Some((user, _)) = url.authority().and_then(|authority| authority.as_str().rsplit_once('@')) {
            let basic = format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(user).collect::<Vec<_>>()));
            headers.extend(HeaderValue::try_from(basic).map(|value| (AUTHORIZATION, value)));
        }
        let secure = url.scheme_str() == Some("https");
        let trust = if secure { Trust::SYSTEM } else { Trust::Only(Vec::new()) };
        let tls = tokio::task::spawn_blocking(move || pillion_tls::config(trust, None))
            .await
            .map_err(|error| error.to_string())?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        let connector = if grpc {
            connector.enable_http2().wrap_connector(tcp)
        } else {
            connector.enable_http1().wrap_connector(tcp)
        };
        let client = Client::builder(TokioExecutor::new()).http2_only(grpc).build(connector);
        Ok(Self { client, url, headers, grpc, timeout })
    }

    pub async fn post(&self, body: Vec<u8>) -> Result<(), String> {
        let outcome = tokio::time::timeout(self.timeout, self.exchange(body)).await;
        outcome.unwrap_or_else(|_| Err(format!("no answer in {:?}", self.timeout).into())).map_err(|error| {
            let address = self.url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
            format!("collector {}: {}", address.unwrap_or_default(), pillion_core::root_cause(&*error))
        })
    }

    async fn exchange(&self, mut body: Vec<u8>) -> Result<(), Failure> {
        if self.grpc {
            let length = u32::try_from(body.len())?.to_be_bytes();
            body.splice(..0, [0].into_iter().chain(length));
        }
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.url.clone();
        *request.headers_mut() = self.headers.clone();
        let (head, body) = self.client.request(request).await?.into_parts();
        if !head.status.is_success() {
            return Err(format!("HTTP {}", head.status).into());
        }
        let body = Limited::new(body, LONGEST_ANSWER).collect().await?;
        match body.trailers().unwrap_or(&head.headers).get("grpc-status") {
            Some(status) if status != "0" => Err(format!("gRPC status {status:?}").into()),
            None if self.grpc => Err("the answer is not gRPC".into()),
            _ => Ok(()),
        }
    }
}
