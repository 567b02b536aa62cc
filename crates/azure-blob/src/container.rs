//! Reading, writing and listing blobs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Request, Response};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use pillion_azure::{Http, escape, status_error};
use pillion_core::BrokerError;

use crate::account::Account;
use crate::blob::{Blob, header};

const API_VERSION: &str = "2023-11-03";
const QUICK_FAILURE: Duration = Duration::from_secs(5);
const NO_CONTAINER: &str = "ContainerNotFound";
/// Answers that say how things stand, and are no failure.
const OUTCOMES: [&str; 5] =
    [NO_CONTAINER, "BlobNotFound", "ConditionNotMet", "BlobAlreadyExists", "ContainerAlreadyExists"];

/// When a write applies.
#[derive(Clone, Copy)]
pub enum Only<'a> {
    Always,
    IfAbsent,
    /// If the blob still has this ETag.
    IfUnchanged(&'a str),
}

impl<'a> Only<'a> {
    /// If the blob is as it was last seen.
    pub fn as_seen(etag: Option<&'a str>) -> Self {
        etag.map_or(Self::IfAbsent, Self::IfUnchanged)
    }
}

/// The blobs of a container whose names start with one prefix.
#[derive(Clone)]
pub struct Container {
    account: Arc<Account>,
    http: Http,
    name: String,
    pub prefix: String,
    /// A write makes the container if it is missing.
    pub(crate) creates: bool,
}

struct Call<'a> {
    method: Method,
    /// `None` for the container itself.
    blob: Option<&'a str>,
    /// In the order of the names.
    query: &'a [(&'a str, &'a str)],
    metadata: &'a [(&'a str, &'a str)],
    only: Only<'a>,
    body: Bytes,
}

impl<'a> Call<'a> {
    fn new(method: Method, blob: Option<&'a str>) -> Self {
        Self { method, blob, query: &[], metadata: &[], only: Only::Always, body: Bytes::new() }
    }
}

impl Container {
    pub(crate) fn new(account: Account, name: String) -> Self {
        Self { account: Arc::new(account), http: Http::default(), name, prefix: String::new(), creates: true }
    }

    pub fn folder(&self, path: &str) -> Self {
        Self { prefix: format!("{}{path}/", self.prefix), ..self.clone() }
    }

    /// Writes a whole blob. Returns its new ETag, or `None` if `only` did not hold.
    pub async fn put(
        &self,
        name: &str,
        metadata: &[(&str, &str)],
        body: Bytes,
        only: Only<'_>,
    ) -> Result<Option<String>, BrokerError> {
        let call = Call { metadata, only, body, ..Call::new(Method::PUT, Some(name)) };
        let mut response = self.send(&call).await?;
        if error_code(&response) == NO_CONTAINER && self.creates {
            self.send(&Call { query: &[("restype", "container")], ..Call::new(Method::PUT, None) }).await?;
            response = self.send(&call).await?;
        }
        if error_code(&response) == NO_CONTAINER {
            return Err(BrokerError::rejected(self.describe(&response)));
        }
        Ok(etag(&response))
    }

    /// As [`Self::put`] for a blob that is only metadata, except that an existing blob keeps its body.
    pub async fn mark(
        &self,
        name: &str,
        metadata: &[(&str, &str)],
        only: Only<'_>,
    ) -> Result<Option<String>, BrokerError> {
        if !matches!(only, Only::IfUnchanged(_)) {
            return self.put(name, metadata, Bytes::new(), only).await;
        }
        let call = Call { query: &[("comp", "metadata")], metadata, only, ..Call::new(Method::PUT, Some(name)) };
        Ok(etag(&self.send(&call).await?))
    }

    pub async fn get(&self, name: &str) -> Result<Option<(Blob, Bytes)>, BrokerError> {
        let (head, body) = self.send(&Call::new(Method::GET, Some(name))).await?.into_parts();
        Ok(head.status.is_success().then(|| (Blob::from_headers(&head.headers), body)))
    }

    pub async fn delete(&self, name: &str, only: Only<'_>) -> Result<(), BrokerError> {
        self.send(&Call { only, ..Call::new(Method::DELETE, Some(name)) }).await.map(drop)
    }

    /// In the order of their names.
    pub async fn list(&self) -> Result<Vec<Blob>, BrokerError> {
        let (mut blobs, mut marker) = self.page("").await?;
        while !marker.is_empty() {
            let page;
            (page, marker) = self.page(&marker).await?;
            blobs.extend(page);
        }
        Ok(blobs)
    }

    /// Up to 5,000, and the marker of the next page. The first page's marker is empty, and so is the one after the last.
    pub(crate) async fn page(&self, marker: &str) -> Result<(Vec<Blob>, String), BrokerError> {
        let mut query = vec![("comp", "list"), ("include", "metadata")];
        query.extend((!marker.is_empty()).then_some(("marker", marker)));
        query.extend([("prefix", self.prefix.as_str()), ("restype", "container")]);
        let response = self.send(&Call { query: &query, ..Call::new(Method::GET, None) }).await?;
        if error_code(&response) == NO_CONTAINER {
            return Ok(Default::default());
        }
        let unreadable = || BrokerError::unavailable("Blob storage sent a listing that cannot be read");
        Blob::from_listing(&response, &self.prefix).ok_or_else(unreadable)
    }

    async fn send(&self, call: &Call<'_>) -> Result<Response<Bytes>, BrokerError> {
        let mut path = self.name.clone();
        if let Some(blob) = call.blob {
            path.extend(format!("{}{blob}", self.prefix).split('/').map(|part| format!("/{}", escape(part))));
        }
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now()).unwrap_or_default();
        let mut request = Request::builder().method(&call.method).uri(self.account.url(&path, call.query));
        request = request.header("x-ms-date", date).header("x-ms-version", API_VERSION);
        if call.method == Method::PUT {
            request = request.header("content-length", call.body.len());
        }
        if call.method == Method::PUT && call.query.is_empty() {
            request = request.header("x-ms-blob-type", "BlockBlob");
        }
        for (key, value) in call.metadata {
            request = request.header(format!("x-ms-meta-{key}"), *value);
        }
        request = match call.only {
            Only::Always => request,
            Only::IfAbsent => request.header("if-none-match", "*"),
            Only::IfUnchanged(etag) => request.header("if-match", etag),
        };
        let unfit = |error| BrokerError::rejected(format!("the storage options make no valid request: {error}"));
        let mut request = request.body(call.body.clone()).map_err(unfit)?;
        self.account.authorize(&mut request, call.query).await?;
        let sent = Instant::now();
        let response = match self.http.send(request.clone()).await {
            // The service may close an idle connection just as it is used again.
            Err(_) if sent.elapsed() < QUICK_FAILURE => self.http.send(request).await?,
            response => response?,
        };
        if response.status().is_success() || OUTCOMES.contains(&error_code(&response)) {
            return Ok(response);
        }
        Err(status_error(response.status(), self.describe(&response)))
    }

    /// The body is left out, as it can repeat a signature.
    fn describe(&self, response: &Response<Bytes>) -> String {
        let remedy = match response.status().as_u16() {
            401 | 403 => "; check the storage key, or give the identity the role Storage Blob Data Contributor",
            _ => "",
        };
        let (status, code) = (response.status().as_u16(), error_code(response));
        format!("Blob storage answered {status} {code} for the container {:?}{remedy}", self.name)
    }
}

fn error_code(response: &Response<Bytes>) -> &str {
    header(response.headers(), "x-ms-error-code")
}

fn etag(response: &Response<Bytes>) -> Option<String> {
    response.status().is_success().then(|| header(response.headers(), "etag").to_owned())
}
