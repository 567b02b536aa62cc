//! Where spans go, from `spec.tracing` and OpenTelemetry's variables.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use pillion_core::{Options, duration, parse_flag};

use super::layers::Layers;
use crate::yaml::{Field, Node};
use crate::{Diagnostic, Identity, Severity};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// With the `OTEL_*` variables applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tracing {
    /// `None` if not written.
    pub sampling_rate: Option<f64>,
    /// The full URL.
    pub zipkin: Option<String>,
    pub otlp: Option<Otlp>,
    pub stdout: bool,
    /// `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`, as resource attributes.
    pub resource: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Otlp {
    /// Host and port, and any path; no scheme.
    pub endpoint: String,
    pub grpc: bool,
    pub secure: bool,
    /// They may hold secrets.
    pub headers: Options,
    pub timeout: Duration,
}

impl Tracing {
    pub(super) fn read(tracing: &Layers, identity: &Identity, diagnostics: &mut Vec<Diagnostic>) -> Self {
        let tracing =
            tracing.clone().fields(&["samplingRate", "stdout", "zipkin", "otel", "expandParams", "includeBody"]);
        let otel = tracing.get("otel").fields(&["endpointAddress", "protocol", "isSecure", "headers", "timeout"]);
        let mut sampling_rate = tracing.get("samplingRate").top().and_then(read_sampling_rate);
        let otlp = match otel.get("endpointAddress").text() {
            Some(endpoint) => Otlp::from_file(endpoint, &otel),
            None => Otlp::from_variables(&otel, identity, diagnostics).inspect(|_| {
                sampling_rate.get_or_insert(1.0);
            }),
        };
        let mut resource = pairs(identity.variable("OTEL_RESOURCE_ATTRIBUTES"));
        if let Some(name) = identity.variable("OTEL_SERVICE_NAME") {
            resource.retain(|(key, _)| key != "service.name");
            resource.push(("service.name".into(), name));
        }
        let zipkin = tracing.get("zipkin").fields(&["endpointAddress"]).get("endpointAddress").text();
        Self {
            sampling_rate,
            zipkin: zipkin.map(str::to_owned),
            otlp,
            stdout: tracing.get("stdout").flag(false),
            resource,
        }
    }
}

impl Otlp {
    fn new(endpoint: &str, grpc: bool, otel: &Layers) -> Self {
        let timeout = otel.get("timeout").top().and_then(|timeout| {
            timeout.parse("a duration such as 10s", |text| duration::parse_or_count(text, Duration::from_millis(1)))
        });
        Self {
            endpoint: endpoint.split_once("://").map_or(endpoint, |(_, rest)| rest).to_owned(),
            grpc,
            secure: otel.get("isSecure").flag(!endpoint.starts_with("http://")),
            headers: otel.get("headers").items().filter_map(read_header).collect(),
            timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(EXPORT_TIMEOUT),
        }
    }

    fn from_file(endpoint: &str, otel: &Layers) -> Option<Self> {
        if otel.get("protocol").text().is_none() {
            otel.top()?.warn("otel has no protocol, so no spans are sent", "add `protocol: grpc` or `protocol: http`");
        }
        Some(Self::new(endpoint, otel.get("protocol").top()?.choice(&[("grpc", true), ("http", false)])?, otel))
    }

    fn from_variables(otel: &Layers, identity: &Identity, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let variable = |name: &str| {
            let specific = identity.variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
            specific.or_else(|| identity.variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let grpc = !variable("PROTOCOL").is_some_and(|protocol| protocol.starts_with("http"));
        let mut otlp = Self::new(&variable("ENDPOINT")?, grpc, otel);
        otlp.secure &= variable("INSECURE").as_deref().and_then(parse_flag) != Some(true);
        let written = otlp.headers.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        otlp.headers = written.chain(pairs(variable("HEADERS"))).collect();
        match variable("TIMEOUT").map(|text| text.parse::<u32>()) {
            None | Some(Ok(0)) => {}
            Some(Ok(millis)) => otlp.timeout = Duration::from_millis(millis.into()),
            Some(Err(_)) => {
                let cause = "the OTLP timeout in the environment is ignored, as it is not a whole number";
                let remedy = "set OTEL_EXPORTER_OTLP_TIMEOUT in milliseconds";
                diagnostics.push(Diagnostic::new(Severity::Warning, cause, None, remedy));
            }
        }
        Some(otlp)
    }
}

fn read_sampling_rate(field: Field) -> Option<f64> {
    let rate = field.text()?.trim().parse::<f64>().ok().filter(|rate| rate.is_finite());
    if rate.is_none() {
        field.warn("samplingRate is ignored, as it is not a number", "write one from 0 to 1, such as \"0.5\"");
    }
    rate.map(|rate| rate.clamp(0.0, 1.0))
}

/// `name=value`, or the mapping that Dapr uses on Kubernetes.
fn read_header(field: Field) -> Option<(String, String)> {
    if field.node().and_then(Node::text).is_none() {
        let header = field.secret_fields(&["name", "value"]);
        return Some((header.get("name").required()?.to_owned(), header.get("value").required()?.to_owned()));
    }
    field
        .parse("name=value", |text| text.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into())))
}

/// `a=b,c=d`, percent-encoded.
fn pairs(list: Option<String>) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pairs = list.iter().flat_map(|list| list.split(',')).filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (decode(name), decode(value))).collect()
}
