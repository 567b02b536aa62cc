//! Configuration files.

use std::time::Duration;

use pillion_config::Configuration;
use pillion_config::Severity::{Error, Fatal, Notice, Warning};

use crate::folder::{Folder, assert_reports, component, memory};

fn configured(specs: &[&str]) -> Folder {
    let mut folder = Folder::new();
    for (index, spec) in specs.iter().enumerate() {
        let file = folder.write(&format!("{index}.yaml"), format!("kind: Configuration\nspec: {{{spec}}}"));
        folder.sources.config_files.push(file);
    }
    folder
}

#[test]
fn has_daprs_defaults() {
    let defaults = Configuration::default();
    assert!(defaults.hot_reload && defaults.metrics.enabled && defaults.metrics.http_paths);
    assert_eq!((defaults.metrics.latency_buckets.len(), defaults.metrics.rules.match_path("/a")), (34, None));
    assert!(defaults.api.allows_http("/v1.0/shutdown") && defaults.secret_scopes.allows("a", "b"));
    assert_eq!(configured(&[""]).load_clean().configuration.metrics, defaults.metrics);
}

#[test]
fn later_files_overlay_mappings_and_replace_lists() {
    let mut folder = configured(&[
        "features: [{name: One, enabled: true}], metrics: {enabled: false}, \
         tracing: {samplingRate: '0.5', zipkin: {endpointAddress: 'http://localhost:${PORT}/$PORT'}}",
        "features: [{name: Two, enabled: true}, {name: HotReload, enabled: false}], tracing: {stdout: true}, \
         metric: {enabled: true, latencyDistributionBuckets: [5, 1]}, logging: {apiLogging: {enabled: true}}",
    ]);
    assert_reports(&folder.load().diagnostics, &[(Warning, "a variable on this line is not set")]);
    folder.set("PORT", "9411");
    let Configuration { features, hot_reload, tracing, metrics, api_logging, .. } = folder.load_clean().configuration;
    assert_eq!((features, hot_reload), (vec!["Two".into()], false));
    assert_eq!((tracing.sampling_rate, tracing.zipkin.as_deref()), (Some(0.5), Some("http://localhost:9411/9411")));
    assert_eq!((metrics.enabled, metrics.latency_buckets), (false, vec![1.0, 5.0]));
    assert!(tracing.stdout && api_logging.enabled);
}

#[test]
fn otlp_comes_from_the_file_or_else_the_environment() {
    let written = "tracing: {otel: {endpointAddress: 'localhost:1', protocol: grpc, headers: [a=b=c], timeout: 3s}}";
    let [from_file, from_variables] = [written, ""].map(|spec| {
        let mut folder = configured(&[spec]);
        folder.set("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:2");
        folder.set("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf");
        folder.set("OTEL_EXPORTER_OTLP_HEADERS", "a=b%20c");
        folder.set("OTEL_SERVICE_NAME", "shop");
        let tracing = folder.load_clean().configuration.tracing;
        assert!(tracing.resource.contains(&("service.name".into(), "shop".into())));
        (tracing.sampling_rate, tracing.otlp.unwrap())
    });
    let (rate, otlp) = from_file;
    assert_eq!((rate, &*otlp.endpoint, otlp.grpc, otlp.secure), (None, "localhost:1", true, true));
    assert_eq!((otlp.headers.get("a"), otlp.timeout), (Some("b=c"), Duration::from_secs(3)));
    let (rate, otlp) = from_variables;
    assert_eq!((rate, &*otlp.endpoint, otlp.grpc, otlp.secure), (Some(1.0), "localhost:2", false, false));
    assert_eq!(otlp.headers.get("a"), Some("b c"));
}

#[test]
fn reports_what_is_invalid_or_does_nothing() {
    for (spec, severity, text) in [
        ("a: [", Fatal, "invalid YAML"),
        ("appHttpPipeline: {handlers: [{name: auth}]}", Fatal, "middleware in appHttpPipeline"),
        ("tracing: {otel: {endpointAddress: a, protocol: udp}}", Fatal, "known: grpc, http"),
        ("secrets: {scopes: [{storeName: a}, {storeName: a}]}", Fatal, "two scopes"),
        ("secrets: {scopes: [{storeName: a, defaultAccess: denny}]}", Fatal, "did you mean \"deny\"?"),
        ("api: {denied: [{name: publsh, version: v1, protocol: http}]}", Error, "did you mean \"publish\"?"),
        ("secrets: {scopes: [{storeName: a}]}", Warning, "no such store"),
        ("tracing: {otel: {endpointAddress: a}}", Warning, "no spans are sent"),
        ("tracing: {samplingRate: '0,5'}", Warning, "not a number"),
    ] {
        let mut folder = configured(&[spec]);
        folder.sources.resource_paths.clear();
        assert_reports(&folder.load().diagnostics, &[(severity, text)]);
    }
}

#[test]
fn an_invalid_change_keeps_the_last_good_configuration() {
    let folder = configured(&["metrics: {enabled: false}"]);
    let mut loader = folder.loader();
    let first = loader.load().configuration;
    folder.write("0.yaml", "kind: Configuration\nspec: {metrics: {enabled: perhaps}}");
    let next = loader.load();
    assert_eq!((next.severity(), next.configuration), (Some(Error), first));
}

#[test]
fn api_rules_are_judged_for_each_protocol() {
    let api = configured(&["api: {allowed: [{name: publish, version: v1, protocol: http}, \
        {name: state/orders, version: v1.0, protocol: HTTP}, {name: secrets, version: v1, protocol: http}], \
        denied: [{name: secrets, version: v1.0, protocol: http}, {name: publish, version: v1alpha1, protocol: grpc}, \
        {name: state, version: v1, protocol: grpc}, {name: crypto, version: v1alpha1, protocol: grpc}]}"]);
    let api = api.load_clean().configuration.api;
    for path in ["/v1.0/publish/p/t", "/v1.0/publish/bulk/p/t", "/v1.0/healthz/outbound", "/v1.0/state/orders/1"] {
        assert!(api.allows_http(path), "{path}");
    }
    for path in
        ["/v1.0-alpha1/publish/bulk/p/t", "/v1.0/metadata", "/v1.0/secrets/s/k", "/v1.0/state/users", "/a/healthz"]
    {
        assert!(!api.allows_http(path), "{path}");
    }
    let allows = |method| api.allows_grpc(&format!("/dapr.proto.runtime.v1.Dapr/{method}"));
    assert_eq!(["BulkPublishEvent", "GetSecret", "GetActorState", "SubtleEncryptAlpha1"].map(allows), [true; 4]);
    assert_eq!(["BulkPublishEventAlpha1", "ExecuteStateTransaction", "DecryptAlpha1"].map(allows), [false; 3]);
}

#[test]
fn secret_scopes_and_denied_types() {
    let folder = configured(&["components: {deny: [pubsub.in-memory/v1]}, secrets: {scopes: [{storeName: a, \
        allowedSecrets: [x], deniedSecrets: [x]}, {storeName: b, deniedSecrets: [x]}, {storeName: c, defaultAccess: Deny}]}"]);
    folder.write("all.yaml", ["a", "b", "c"].map(|name| component(name, "secretstores.local.env", &[])).join("---\n"));
    folder.write("bus.yaml", memory("bus", &[]));
    let resources = folder.load();
    assert!(resources.pubsubs.is_empty());
    assert_reports(&resources.diagnostics, &[(Notice, "denies its type")]);
    let allows = |store| ["x", "y"].map(|secret| resources.configuration.secret_scopes.allows(store, secret));
    assert_eq!(["a", "b", "c", "d"].map(allows), [[true, false], [false, true], [false, false], [true, true]]);
}

#[test]
fn labels_are_rewritten_and_paths_matched() {
    let folder = configured(&[
        "metrics: {http: {pathMatching: ['/v1.0/', '/v1.0/publish/{p}/{t}', 'v1.0/publish/bus/{t}']}, \
        rules: [{name: dapr_component_pubsub_egress_count, labels: [{name: topic, regex: {'orders/': 'orders/.+$'}}]}]}",
    ]);
    let rules = folder.load_clean().configuration.metrics.rules;
    assert_eq!(rules.rewrite("dapr_component_pubsub_egress_count", "topic", "orders/7"), "orders/");
    assert_eq!(rules.rewrite("dapr_component_pubsub_ingress_count", "topic", "orders/7"), "orders/7");
    assert_eq!(
        ["/v1.0/publish/bus/a", "/v1.0/publish/x/a", "/v1.0/publish/x/a/b", "/other"]
            .map(|path| rules.match_path(path)),
        ["/v1.0/publish/bus/{t}", "/v1.0/publish/{p}/{t}", "/v1.0/", ""].map(Some)
    );
}
