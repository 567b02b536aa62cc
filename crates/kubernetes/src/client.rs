//! One GET from the API server. Secrets are asked for rarely, so no connection is kept.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use pillion_core::{BrokerError, root_cause};
use pillion_tls::Trust;
use pillion_tls::rustls::ClientConfig;
use pillion_tls::rustls::pki_types::pem::PemObject;
use pillion_tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use pillion_tls::rustls::sign::CertifiedKey;
use serde_json::Value;

use crate::access::Access;

const PATIENCE: Duration = Duration::from_secs(15);
const LARGEST_ANSWER: usize = 64 << 20;

/// `None` if there is no such object.
pub async fn get(access: &Access, path: &str) -> Result<Option<Value>, BrokerError> {
    let unusable = |what| BrokerError::rejected(format!("the cluster's {what} cannot be used"));
    let tls = tls(access).ok_or_else(|| unusable("certificates or key"))?;
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    let mut request = Request::get(format!("{}{path}", access.server));
    // As with kubectl, a token never travels in the clear. `kubectl proxy` needs none.
    if let Some(token) = access.token.as_ref().filter(|_| access.server.starts_with("https://")) {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(|_| unusable("address or token"))?;
    let server = format!("the Kubernetes API at {}", request.uri().host().unwrap_or_default());
    let exchange = async {
        let (head, body) = Client::builder(TokioExecutor::new()).build(connector).request(request).await?.into_parts();
        Ok::<_, Box<dyn Error + Send + Sync>>((head.status, Limited::new(body, LARGEST_ANSWER).collect().await?))
    };
    let answer = tokio::time::timeout(PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
    let unreachable = |error: Box<dyn Error + Send + Sync>| format!("cannot reach {server}: {}", root_cause(&*error));
    let (status, body) = answer.map_err(unreachable).map_err(BrokerError::unavailable)?;
    let body: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    let cause = format!("{server} answered {status}: {}", body["message"].as_str().unwrap_or("it gave no reason"));
    match status {
        StatusCode::OK if body["kind"].is_string() => Ok(Some(body)),
        StatusCode::NOT_FOUND if body["reason"] == "NotFound" => Ok(None),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(BrokerError::denied(cause)),
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(BrokerError::unavailable(cause))
        }
        _ => Err(BrokerError::rejected(cause)),
    }
}

fn tls(access: &Access) -> Option<ClientConfig> {
    let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let trust = match &access.authority {
        Some(pem) => Trust::Only(certificates(pem).filter(|found| !found.is_empty())?),
        None if access.trusts_anyone => Trust::Anyone,
        None => Trust::SYSTEM,
    };
    let identity = match &access.certificate_and_key {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_slice(key).ok()?;
            Some(Arc::new(CertifiedKey::from_der(certificates(chain)?, key, &pillion_tls::cryptography()).ok()?))
        }
        None => None,
    };
    Some(pillion_tls::config(trust, identity))
}
