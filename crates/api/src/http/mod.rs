//! The HTTP API, the public port and the metrics port.

mod body;
mod control;
mod cors;
mod path;
mod publish;
mod route;

use std::sync::Arc;
use std::time::Instant;

use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use pillion_config::Configuration;

use self::body::Reply;
use self::path::decode;
pub use self::path::normalise;
use self::route::Route;
use crate::APP_ID_HEADER;
use crate::observe::{http_labels, log_call, user_agent};
use crate::service::{Api, ApiError};

pub async fn serve_api(api: Arc<Api>, request: Request<Incoming>) -> Reply {
    let (_in_flight, start, resources) = (api.in_flight.token(), Instant::now(), api.resources());
    let origins = &api.settings.allowed_origins;
    let cors = (!origins.is_empty()).then(|| cors::headers(origins, &request));
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let path = normalise(uri.path());
    let route = Route::of(&method, &path);
    let logging = resources.configuration.api_logging;
    let logged = api.logs_calls(logging.enabled)
        && !(logging.omit_health_checks && route.is_health())
        && route != Route::Control("activity");
    let agent = user_agent(request.headers(), logged);

    // Only the exact spelling of a health path needs no token.
    let admitted = route.is_health() && path == uri.path() || api.has_token(request.headers());
    let mut reply = if cors.is_some() && cors::is_preflight(&request) {
        body::empty(StatusCode::OK)
    } else if !admitted {
        body::text(StatusCode::UNAUTHORIZED, "invalid api token")
    } else {
        dispatch(&api, &resources.configuration, route, &path, request)
            .await
            .unwrap_or_else(|error| refusal(&api, &error))
    };
    if let Some(cors) = cors {
        reply.headers_mut().extend(cors);
    }

    let (status, took) = (reply.status(), start.elapsed());
    if admitted {
        let [verb, label] = http_labels(api.meter.settings(), &method, route.label(&path));
        api.metrics.http.record([verb, label, status.as_str()], took);
    }
    if logged {
        let name = if logging.obfuscate_urls { route.name().to_owned() } else { format!("{method} {path}") };
        log_call("HTTP", &name, status.as_u16(), took, agent.as_ref());
    }
    reply
}

pub async fn serve_public(api: Arc<Api>, request: Request<Incoming>) -> Reply {
    let (head, _) = request.into_parts();
    let path = normalise(head.uri.path());
    match Route::of(&head.method, &path) {
        route @ (Route::Health | Route::OutboundHealth | Route::Metadata)
            if api.resources().configuration.api.allows_http(&path) =>
        {
            describe(&api, route, &head).unwrap_or_else(|error| refusal(&api, &error))
        }
        Route::Control("drained") if head.method == Method::GET => control::drained(&api).await,
        _ => body::text(StatusCode::NOT_FOUND, "this port serves only health and metadata"),
    }
}

pub async fn serve_metrics(api: Arc<Api>, request: Request<Incoming>) -> Reply {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut reply = body::empty(StatusCode::METHOD_NOT_ALLOWED);
        reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return reply;
    }
    api.engine.measure().await;
    body::content(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", api.meter.render())
}

async fn dispatch(
    api: &Api,
    configuration: &Configuration,
    route: Route<'_>,
    path: &str,
    request: Request<Incoming>,
) -> Result<Reply, ApiError> {
    let excess = head_size(&request).saturating_sub(api.settings.max_header_size);
    if excess > 0 {
        let mut error =
            ApiError::malformed(format!("the URL and headers are {excess} bytes too long; raise --read-buffer-size"));
        error.http = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
        return Err(error);
    }
    if let Route::Control(name) = route {
        return Box::pin(control::serve(api, configuration, name, request)).await;
    }
    // daprd takes any request that fits none of its routes for an invocation, if a header names an app.
    let is_ours = !matches!(route, Route::Block(_) | Route::Unknown);
    let may_invoke = route == Route::Unknown || !is_ours && request.headers().contains_key(APP_ID_HEADER);
    if route != Route::Unknown && !configuration.api.allows_http(path)
        || may_invoke && !configuration.api.allows_http("/v1.0/invoke")
    {
        return Err(ApiError::denied_api());
    }
    if !is_ours || matches!(route, Route::Secret { store, .. } if api.forwards_secrets_of(&decode(store)?)) {
        return Box::pin(pass_on(api, route, path, request)).await;
    }

    let (head, mut incoming) = request.into_parts();
    let result = match route {
        Route::Publish { pubsub, topic, bulk } => {
            publish::publish(api, pubsub, topic, publish::Request { head: &head, body: &mut incoming, path, bulk })
                .await
        }
        Route::SetMetadata { key } => Box::pin(set_metadata(api, key, &mut incoming)).await,
        Route::Secret { store, key } => Box::pin(secrets(api, store, key, &head)).await,
        Route::Shutdown => {
            api.shut_down(&head.headers);
            Ok(body::empty(StatusCode::NO_CONTENT))
        }
        _ => describe(api, route, &head),
    };
    if result.is_err() {
        body::discard(incoming);
    }
    result
}

/// Health and metadata.
fn describe(api: &Api, route: Route, head: &Parts) -> Result<Reply, ApiError> {
    if route == Route::Metadata {
        return Ok(body::json(StatusCode::OK, &api.metadata_json()));
    }
    // No port is served before publishing works, so outbound health has nothing to check.
    if route == Route::Health {
        let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        api.health(query.find(|(name, _)| name == "appid").map(|(_, id)| id).as_deref())?;
    }
    Ok(body::empty(StatusCode::NO_CONTENT))
}

/// Without a key, all of them.
async fn secrets(api: &Api, store: &str, key: Option<&str>, head: &Parts) -> Result<Reply, ApiError> {
    let (store, metadata) = (decode(store)?, publish::query_metadata(head.uri.query()));
    Ok(match key {
        Some(key) => body::json(StatusCode::OK, &api.secret(&store, &decode(key)?, &metadata).await?),
        None => body::json(StatusCode::OK, &api.all_secrets(&store, &metadata).await?),
    })
}

async fn set_metadata(api: &Api, key: &str, incoming: &mut Incoming) -> Result<Reply, ApiError> {
    let value = body::read(incoming, api.settings.max_body_size).await?;
    api.set_metadata(decode(key)?.into_owned(), String::from_utf8_lossy(&value).into_owned())?;
    Ok(body::empty(StatusCode::NO_CONTENT))
}

async fn pass_on(api: &Api, route: Route<'_>, path: &str, request: Request<Incoming>) -> Result<Reply, ApiError> {
    let Some(forward) = &api.forward else {
        let error = match route {
            Route::Block(name) => ApiError::other_block(&format!("the {name} API")),
            _ if request.headers().contains_key(APP_ID_HEADER) => ApiError::other_block("service invocation"),
            _ => ApiError::unknown(format!("there is no API at {} {path}", request.method())),
        };
        body::discard(request.into_body());
        return Err(error);
    };
    if path::hides_another_route(path) {
        return Err(ApiError::malformed("an encoded slash in the path would change its meaning"));
    }
    let uri = request.uri();
    let slash = if uri.path().ends_with('/') && path != "/" { "/" } else { "" };
    let target = format!("{path}{slash}{}", uri.query().map(|query| format!("?{query}")).unwrap_or_default());
    Ok(forward.http(request, &target).await?.map(Either::Right))
}

fn refusal(api: &Api, error: &ApiError) -> Reply {
    api.count_error(error);
    body::json(error.http, &error.to_json())
}

fn head_size(request: &Request<Incoming>) -> usize {
    let headers: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    headers + request.uri().path_and_query().map_or(0, |target| target.as_str().len())
}
