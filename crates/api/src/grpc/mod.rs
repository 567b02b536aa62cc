//! The gRPC API: the checks that every call passes, and who serves it.

pub mod event;
mod intake;
mod service;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use http::{Request, Response};
use hyper::body::Incoming;
use pillion_config::Configuration;
use pillion_proto::runtime::dapr_server::DaprServer;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::{Code, Status};

use self::service::DaprService;
use crate::observe::{code_name, log_call, user_agent};
use crate::service::{Api, ApiError};

const DAPR: &str = "dapr.proto.runtime.v1.Dapr";
const OUR_METHODS: [&str; 9] = [
    "PublishEvent",
    "BulkPublishEvent",
    "BulkPublishEventAlpha1",
    "SubscribeTopicEventsAlpha1",
    "GetMetadata",
    "SetMetadata",
    "GetSecret",
    "GetBulkSecret",
    "Shutdown",
];

pub struct GrpcApi {
    api: Arc<Api>,
    dapr: DaprServer<DaprService>,
}

impl GrpcApi {
    pub fn new(api: Arc<Api>) -> Self {
        let dapr = DaprServer::new(DaprService(api.clone())).max_decoding_message_size(api.settings.max_body_size);
        Self { api, dapr }
    }

    pub async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let api = &self.api;
        let (_in_flight, start, resources) = (api.in_flight.token(), Instant::now(), api.resources());
        if !api.has_token(request.headers()) {
            return Status::unauthenticated("Unauthorized").into_http();
        }
        let logged = api.logs_calls(resources.configuration.api_logging.enabled);
        let (uri, agent) = (request.uri().clone(), user_agent(request.headers(), logged));
        let method = uri.path_and_query().map_or("", |target| target.as_str());
        let response = self.dispatch(&resources.configuration, method, request).await.unwrap_or_else(|error| {
            api.count_error(&error);
            Status::from(error).into_http()
        });

        // A call that fails before its first message has its status among the headers.
        let (code, took) = (status_of(&response), start.elapsed());
        api.metrics.grpc.record([method, &code_name(code)], took);
        if logged {
            log_call("gRPC", method, code as u16, took, agent.as_ref());
        }
        response
    }

    async fn dispatch(
        &self,
        configuration: &Configuration,
        method: &str,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, ApiError> {
        // Only the plain spelling is let through, so that no server after us can read it another way.
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
        };
        let names = method.strip_prefix('/').and_then(|names| names.split_once('/'));
        let (service, name) = names
            .filter(|(service, name)| is_name(service) && is_name(name))
            .ok_or_else(|| ApiError::unknown("malformed method name"))?;
        if !configuration.api.allows_grpc(method) {
            return Err(ApiError::denied_api());
        }
        if service == DAPR && OUR_METHODS.contains(&name) {
            let request = match name.contains("PublishEvent") {
                true => intake::take_in(&self.api, request, name.starts_with("Bulk")).await?,
                false => request.map(Body::new),
            };
            let Ok(response) = self.dapr.clone().call(request).await;
            // Nothing of ours is OUT_OF_RANGE; that is tonic's word for a message over the limit.
            return match status_of(&response) {
                Code::OutOfRange => Err(ApiError::body_too_large(self.api.settings.max_body_size)),
                _ => Ok(response),
            };
        }
        match &self.api.forward {
            Some(forward) => Ok(Box::pin(forward.grpc(request, method)).await?.map(Body::new)),
            None if service.starts_with("grpc.reflection.") => Ok(Box::pin(reflect(service, request)).await),
            None if service == DAPR => Err(ApiError::other_block(&block_of(name))),
            None => Err(ApiError::other_block(&format!("service invocation ({service})"))),
        }
    }
}

fn status_of(response: &Response<Body>) -> Code {
    response.headers().get(Status::GRPC_STATUS).map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()))
}

/// Built for each call: these are rare, and most sidecars never need the memory.
async fn reflect(service: &str, request: Request<Incoming>) -> Response<Body> {
    let builder = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(pillion_proto::DESCRIPTORS)
        .with_service_name(DAPR);
    let Ok(response) = match service {
        "grpc.reflection.v1alpha.ServerReflection" => {
            builder.build_v1alpha().expect("our descriptors are valid").call(request).await
        }
        _ => builder.build_v1().expect("our descriptors are valid").call(request).await,
    };
    response
}

fn block_of(method: &str) -> String {
    let blocks = [
        ("Actor", "actors"),
        ("State", "state"),
        ("InvokeService", "service invocation"),
        ("Binding", "bindings"),
        ("Configuration", "configuration"),
        ("ock", "locks"),
        ("Workflow", "workflows"),
        ("Job", "jobs"),
        ("Converse", "conversation"),
        ("Subtle", "cryptography"),
        ("crypt", "cryptography"),
    ];
    let block = blocks.iter().find(|(word, _)| method.contains(word));
    block.map_or_else(|| method.to_owned(), |(_, block)| format!("{block} ({method})"))
}
