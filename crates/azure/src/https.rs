//! One request, one whole answer.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pillion_core::{BrokerError, duration, root_cause};
use pillion_tls::{Tls, Trust};

const PATIENCE: Duration = Duration::from_secs(15);
const LARGEST_ANSWER: usize = 32 << 20;

pub(crate) static TLS: Tls = Tls::new(Trust::SYSTEM, None);

type Pool = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// An HTTP and HTTPS client that follows no redirect. It does nothing until it is first used.
#[derive(Clone, Default)]
pub struct Http(Arc<OnceLock<Pool>>);

impl Http {
    /// An answer of any status is `Ok`. An error names the host alone, as a query may hold a secret.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BrokerError> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let exchange = async {
            let (head, body) = self.pool().await?.request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>(Response::from_parts(head, body))
        };
        let cause = match tokio::time::timeout(PATIENCE, exchange).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => root_cause(&*error),
            Err(_) => format!("no answer within {}", duration::format(PATIENCE)),
        };
        Err(BrokerError::unavailable(format!("cannot reach {host}: {cause}")))
    }

    async fn pool(&self) -> std::io::Result<&Pool> {
        let tls = TLS.config().await?;
        Ok(self.0.get_or_init(|| {
            let connector = HttpsConnectorBuilder::new().with_tls_config((*tls).clone()).https_or_http();
            Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector.enable_http1().build())
        }))
    }
}

/// Classifies a status that is not a success.
pub fn status_error(status: StatusCode, cause: impl Into<String>) -> BrokerError {
    match status.as_u16() {
        401 | 403 => BrokerError::denied(cause),
        408 | 429 | 500.. => BrokerError::unavailable(cause),
        _ => BrokerError::rejected(cause),
    }
}

/// Makes text fit to be one segment of a path, or one value of a query or form.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
