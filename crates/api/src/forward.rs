//! Passing the calls of other building blocks to a daprd, untouched and streamed both ways.

use std::str::FromStr;

use http::uri::Authority;
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use pillion_proto::runtime::dapr_client::DaprClient;
use tonic::Code;
use tonic::body::Body;

use crate::root_cause;
use crate::service::ApiError;

#[derive(Clone, Debug)]
pub struct ForwardTo {
    http: Authority,
    grpc: Authority,
}

impl ForwardTo {
    pub fn ports(&self) -> impl Iterator<Item = (&str, Option<u16>)> {
        [&self.http, &self.grpc].into_iter().map(|address| (address.host(), address.port_u16()))
    }
}

impl FromStr for ForwardTo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = |text: &str| text.trim().parse::<Authority>().ok().filter(|address| address.port().is_some());
        let addresses =
            text.split_once(',').and_then(|(http, grpc)| Some(Self { http: address(http)?, grpc: address(grpc)? }));
        addresses.ok_or("give the daprd's HTTP and gRPC addresses, such as 127.0.0.1:3600,127.0.0.1:50101")
    }
}

type Channel = Client<HttpConnector, Body>;

pub struct Forward {
    to: ForwardTo,
    http: Channel,
    grpc: Channel,
}

impl Forward {
    pub fn new(to: ForwardTo) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = Client::builder(TokioExecutor::new()).build(connector.clone());
        Self { to, http, grpc: Client::builder(TokioExecutor::new()).http2_only(true).build(connector) }
    }

    /// `target` is the path that was checked, with the request's query.
    pub async fn http(&self, mut request: Request<Incoming>, target: &str) -> Result<Response<Incoming>, ApiError> {
        *request.version_mut() = Version::HTTP_11;
        send(&self.http, &self.to.http, request, target).await
    }

    pub async fn grpc(&self, request: Request<Incoming>, method: &str) -> Result<Response<Incoming>, ApiError> {
        send(&self.grpc, &self.to.grpc, request, method).await
    }

    /// For calls that had to be decoded to learn whose they are.
    pub fn client(&self) -> DaprClient<Channel> {
        DaprClient::with_origin(self.grpc.clone(), uri(&self.to.grpc, "/").expect("a valid path"))
    }
}

fn uri(address: &Authority, target: &str) -> http::Result<Uri> {
    Uri::builder().scheme("http").authority(address.clone()).path_and_query(target).build()
}

async fn send(
    channel: &Channel,
    address: &Authority,
    mut request: Request<Incoming>,
    target: &str,
) -> Result<Response<Incoming>, ApiError> {
    *request.uri_mut() = uri(address, target).map_err(|_| ApiError::malformed("the path is not valid"))?;
    channel.request(request.map(Body::new)).await.map_err(|error| {
        let message = format!("the daprd at {address} (--forward-to) did not answer: {}", root_cause(&error));
        tracing::error!("{message}");
        ApiError::new(StatusCode::BAD_GATEWAY, Code::Unavailable, "ERR_FORWARD", message)
    })
}
