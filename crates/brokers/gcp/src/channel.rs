//! One HTTP/2 connection to Google or to an emulator, opened on first use and again after a failure.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Builder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use pillion_core::BrokerError;
use pillion_tls::Trust;
use pillion_tls::rustls::ClientConfig;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tonic::body::Body;

use crate::credentials::Signer;
use crate::settings::Settings;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

pub type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>;

/// What all of a component's connections share.
pub struct Access {
    /// `None` for an emulator.
    signer: Option<Signer>,
    connector: OnceCell<HttpsConnector<HttpConnector>>,
}

impl Access {
    pub fn new(settings: &Settings) -> Arc<Self> {
        let signer = settings.cloud.as_ref().map(|cloud| Signer::new(cloud.identity.clone()));
        Arc::new(Self { signer, connector: OnceCell::new() })
    }

    async fn connector(&self) -> Result<&HttpsConnector<HttpConnector>, BrokerError> {
        let secure = self.signer.is_some();
        let load = async || {
            let tls = tokio::task::spawn_blocking(move || tls(secure)).await.map_err(std::io::Error::other)?;
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            tcp.set_connect_timeout(Some(DIAL_TIMEOUT));
            Ok(HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http2().wrap_connector(tcp))
        };
        self.connector.get_or_try_init(load).await.map_err(|error: std::io::Error| {
            BrokerError::unavailable(format!("cannot load the system's root certificates: {error}"))
        })
    }
}

fn tls(secure: bool) -> ClientConfig {
    // Google's credentials library signs and connects with the process's provider.
    let _may_be_there = pillion_tls::cryptography().install_default();
    pillion_tls::config(if secure { Trust::SYSTEM } else { Trust::Only(Vec::new()) }, None)
}

pub struct Channel {
    access: Arc<Access>,
    pub origin: Uri,
    client: Mutex<Option<Arc<Client>>>,
}

impl Channel {
    pub fn new(access: Arc<Access>, origin: Uri) -> Self {
        Self { access, origin, client: Mutex::default() }
    }

    /// Another connection to the same place.
    pub fn twin(&self) -> Self {
        Self::new(self.access.clone(), self.origin.clone())
    }

    pub fn host(&self) -> &str {
        self.origin.authority().map_or("", |authority| authority.as_str())
    }

    /// Runs `exchange` with a client and the headers that authorise it. A connection that leaves it unanswered
    /// is given up: we send no pings, since a gRPC server may answer them by ending every call.
    pub async fn within<T, F: Future<Output = T>>(
        &self,
        limit: Duration,
        exchange: impl FnOnce(Client, HeaderMap) -> F,
    ) -> Result<T, BrokerError> {
        let connector = self.access.connector().await?;
        let headers = match &self.access.signer {
            Some(signer) => timeout(limit, Box::pin(signer.headers()))
                .await
                .map_err(|_| BrokerError::unavailable("the source of Google credentials gave no token in time"))??,
            None => HeaderMap::new(),
        };
        let open = || Arc::new(Builder::new(TokioExecutor::new()).http2_only(true).build(connector.clone()));
        let client = self.client.lock().get_or_insert_with(open).clone();
        timeout(limit, exchange(Client::clone(&client), headers)).await.map_err(|_| {
            self.client.lock().take_if(|current| Arc::ptr_eq(current, &client));
            BrokerError::unavailable(format!("{} gave no answer in {} s", self.host(), limit.as_secs()))
        })
    }
}
