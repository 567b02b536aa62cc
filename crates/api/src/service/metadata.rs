//! The sidecar's account of itself, in its gRPC form and as JSON.

use pillion_config::{Origin, Subscription};
use pillion_core::duration;
use pillion_proto::runtime::actor_runtime::ActorRuntimeStatus;
use pillion_proto::runtime::*;
use serde_json::{Value, json};

use super::{Api, ApiError};
use crate::AppSettings;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MOST_EXTENDED_KEYS: usize = 10_000;
const MOST_EXTENDED_BYTES: usize = 1 << 20;

impl Api {
    pub(crate) fn metadata(&self) -> GetMetadataResponse {
        let (resources, listing) = (self.resources(), self.engine.listing());
        let component = |name: &str, kind: &str, version: &str, capabilities: &[&str]| RegisteredComponents {
            name: name.into(),
            r#type: kind.into(),
            version: version.into(),
            capabilities: capabilities.iter().map(|&name| name.into()).collect(),
        };
        let stores = resources.secret_stores.iter().map(|it| component(&it.name, &it.type_name, &it.version, &[]));
        let pubsubs =
            listing.pubsubs.iter().map(|it| component(&it.name, &it.type_name, &it.version, it.driver.capabilities));
        let mut extended_metadata = self.extended.lock().clone();
        extended_metadata.insert("daprRuntimeVersion".into(), VERSION.into());
        for (index, problem) in self.problems().into_iter().enumerate() {
            extended_metadata.insert(format!("pillionProblem{}", index + 1), problem.cause);
        }
        GetMetadataResponse {
            id: self.settings.app_id.clone(),
            registered_components: stores.chain(pubsubs).collect(),
            extended_metadata,
            subscriptions: listing.subscriptions.iter().map(|subscription| listed(subscription)).collect(),
            app_connection_properties: Some(connection(&self.settings.app)),
            runtime_version: VERSION.into(),
            enabled_features: resources.configuration.features.clone(),
            actor_runtime: Some(ActorRuntime {
                runtime_status: ActorRuntimeStatus::Disabled.into(),
                host_ready: false,
                placement: "placement: disconnected".into(),
            }),
            resiliencies: resources.resiliency_names.iter().cloned().map(|name| MetadataResiliency { name }).collect(),
        }
    }

    pub(crate) fn metadata_json(&self) -> Value {
        let metadata = self.metadata();
        let components = metadata.registered_components.iter().map(|it| {
            without_empties(
                json!({ "name": it.name, "type": it.r#type, "version": it.version, "capabilities": it.capabilities }),
            )
        });
        let (app, actors) =
            (metadata.app_connection_properties.unwrap_or_default(), metadata.actor_runtime.unwrap_or_default());
        let health = app.health.map(|health| {
            without_empties(json!({
                "healthCheckPath": health.health_check_path,
                "healthProbeInterval": health.health_probe_interval,
                "healthProbeTimeout": health.health_probe_timeout,
                "healthThreshold": health.health_threshold,
            }))
        });
        without_empties(json!({
            "id": metadata.id,
            "runtimeVersion": metadata.runtime_version,
            "enabledFeatures": metadata.enabled_features,
            "components": Value::from_iter(components),
            "subscriptions": Value::from_iter(metadata.subscriptions.iter().map(subscription_json)),
            "extended": metadata.extended_metadata,
            "appConnectionProperties": without_empties(json!({
                "port": app.port,
                "protocol": app.protocol,
                "channelAddress": app.channel_address,
                "maxConcurrency": app.max_concurrency,
                "health": health,
            })),
            "actorRuntime": {
                "runtimeStatus": actors.runtime_status().as_str_name(),
                "hostReady": actors.host_ready,
                "placement": actors.placement,
            },
            "resiliencies": Value::from_iter(metadata.resiliencies.iter().map(|it| json!({ "name": it.name }))),
        }))
    }

    pub(crate) fn set_metadata(&self, key: String, value: String) -> Result<(), ApiError> {
        let mut extended = self.extended.lock();
        let others = extended.iter().filter(|(other, _)| **other != key);
        let bytes: usize = others.clone().chain([(&key, &value)]).map(|(key, value)| key.len() + value.len()).sum();
        if bytes > MOST_EXTENDED_BYTES || others.count() >= MOST_EXTENDED_KEYS {
            let limits = format!("{MOST_EXTENDED_KEYS} keys and {MOST_EXTENDED_BYTES} bytes");
            return Err(ApiError::too_large(format!("extended metadata is limited to {limits} in all")));
        }
        if !key.is_empty() {
            extended.insert(key, value);
        }
        Ok(())
    }
}

fn listed(subscription: &Subscription) -> PubsubSubscription {
    let rule =
        |(condition, path): (&str, &str)| PubsubSubscriptionRule { r#match: condition.into(), path: path.into() };
    let origin = match subscription.origin {
        Origin::Declarative => PubsubSubscriptionType::Declarative,
        Origin::Programmatic => PubsubSubscriptionType::Programmatic,
        Origin::Streaming => PubsubSubscriptionType::Streaming,
    };
    PubsubSubscription {
        pubsub_name: subscription.pubsub.clone(),
        topic: subscription.topic.clone(),
        metadata: subscription.metadata.clone(),
        rules: Some(PubsubSubscriptionRules { rules: subscription.routes.iter().map(rule).collect() }),
        dead_letter_topic: subscription.dead_letter_topic.clone().unwrap_or_default(),
        r#type: origin.into(),
    }
}

fn subscription_json(subscription: &PubsubSubscription) -> Value {
    let rules = subscription.rules.iter().flat_map(|rules| &rules.rules);
    let mut json = without_empties(json!({
        "pubsubname": subscription.pubsub_name,
        "topic": subscription.topic,
        "metadata": subscription.metadata,
        "rules": Value::from_iter(rules.map(|rule| without_empties(json!({ "match": rule.r#match, "path": rule.path })))),
        "type": subscription.r#type().as_str_name(),
    }));
    json["deadLetterTopic"] = subscription.dead_letter_topic.as_str().into();
    json
}

fn connection(app: &AppSettings) -> AppConnectionProperties {
    AppConnectionProperties {
        port: app.port.unwrap_or(0).into(),
        protocol: app.protocol.name().into(),
        channel_address: app.host.clone(),
        max_concurrency: app.max_concurrency.map_or(0, |calls| calls.try_into().unwrap_or(i32::MAX)),
        health: app.health.as_ref().map(|health| AppConnectionHealthProperties {
            health_check_path: if app.protocol.is_grpc() { String::new() } else { health.path.clone() },
            health_probe_interval: duration::format(health.interval),
            health_probe_timeout: duration::format(health.timeout),
            health_threshold: health.threshold.try_into().unwrap_or(i32::MAX),
        }),
    }
}

fn without_empties(mut object: Value) -> Value {
    let empties = [Value::Null, json!(""), json!(0), json!([]), json!({})];
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !empties.contains(value)));
    object
}
