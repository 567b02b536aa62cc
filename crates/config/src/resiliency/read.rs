//! Resiliency resources, in Dapr's form and in that of Container Apps.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use pillion_core::duration;

use super::{BreakerPolicy, Matching, Policies, Resiliency, RetryPause, RetryPolicy, Target, Trip};
use crate::container_apps::RESILIENCY_KEYS;
use crate::diagnostic::suggest;
use crate::documents::Document;
use crate::yaml::{Field, Report};
use crate::{Declared, Severity};

const CONSTANT_PAUSE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const BREAKER_TIMEOUT: Duration = Duration::from_secs(60);
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// The policies that a resource defines. Its targets may name those of other resources, so they are read later.
pub(crate) fn read_policies(document: &Document, report: &Report) -> Resiliency {
    let spec = document.root(report, &[]).get("spec").fields(&["policies", "targets"]);
    let policies = spec.get("policies").fields(&["timeouts", "retries", "circuitBreakers"]);
    fn by_name<T>(policies: Field, read: impl Fn(Field) -> T) -> BTreeMap<String, T> {
        policies.entries().map(|policy| (policy.name.to_owned(), read(policy))).collect()
    }
    Resiliency {
        timeouts: by_name(policies.get("timeouts"), |timeout| above_zero(timeout, MILLISECOND)),
        retries: by_name(policies.get("retries"), read_retry),
        breakers: by_name(policies.get("circuitBreakers"), read_breaker),
        targets: BTreeMap::new(),
    }
}

/// `defined` holds the policies of all resources.
pub(crate) fn read_targets(
    document: &Document,
    report: &Report,
    defined: &Resiliency,
    components: &[Declared],
) -> BTreeMap<String, [Target; 2]> {
    fn name_in<T>(field: Field, policies: &BTreeMap<String, T>) -> Option<String> {
        let name = field.text()?;
        if !policies.contains_key(name) {
            let remedy = suggest(name, policies.keys().map(String::as_str), "define it under spec.policies");
            field.fail(format!("there is no {} policy {name:?}", field.name), remedy);
        }
        Some(name.to_owned())
    }
    let targets = report.root(&document.node).peek("spec").peek("targets").fields(&["apps", "actors", "components"]);
    let read_target = |component: Field| {
        if !components.iter().any(|declared| declared.name == component.name) {
            let known = components.iter().map(|declared| declared.name.as_str());
            let remedy = suggest(component.name, known, "remove or correct this target");
            component.warn(format!("there is no component {:?}", component.name), remedy);
        }
        let directions = component.fields(&["inbound", "outbound"]);
        let targets = ["inbound", "outbound"].map(|direction| {
            let names = directions.get(direction).fields(&["timeout", "retry", "circuitBreaker"]);
            Target {
                timeout: name_in(names.get("timeout"), &defined.timeouts),
                retry: name_in(names.get("retry"), &defined.retries),
                breaker: name_in(names.get("circuitBreaker"), &defined.breakers),
            }
        });
        let is_pubsub = components.iter().any(|declared| declared.name == component.name && declared.is_pubsub());
        if let Some(default) = defined.default_target("Inbound").retry
            && is_pubsub
            && targets[0].retry.is_none()
        {
            let cause = format!("being a target turns off {default} for deliveries from {:?}", component.name);
            component.note(Severity::Notice, cause, "name it under `inbound.retry` to keep it");
        }
        (component.name.to_owned(), targets)
    };
    targets.get("components").entries().map(read_target).collect()
}

fn read_duration(field: Field, unit: Duration) -> Option<Duration> {
    let expected = if unit == SECOND { "a number of seconds" } else { "a duration such as 5s, or milliseconds" };
    field.parse(expected, |text| duration::parse_or_count(text, unit))
}

fn above_zero(field: Field, unit: Duration) -> Option<Duration> {
    read_duration(field, unit).filter(|duration| !duration.is_zero())
}

fn read_max_retries(field: Field) -> Option<u32> {
    u32::try_from(field.number::<i64>("a whole number, or -1 for no limit")?).ok()
}

fn read_retry(field: Field) -> RetryPolicy {
    let retry = field.fields(&["policy", "duration", "maxInterval", "maxRetries", "matching"]);
    let constant = read_duration(retry.get("duration"), MILLISECOND).unwrap_or(CONSTANT_PAUSE);
    let longest = above_zero(retry.get("maxInterval"), MILLISECOND).unwrap_or(LONGEST_PAUSE);
    let exponential = RetryPause::Exponential { first: FIRST_PAUSE.min(longest), longest };
    let constant = RetryPause::Constant(constant);
    let matching = retry.get("matching").fields(&["httpStatusCodes", "gRPCStatusCodes"]);
    RetryPolicy {
        name: field.name.to_owned(),
        pause: retry.get("policy").choice(&[("constant", constant), ("exponential", exponential)]).unwrap_or(constant),
        max_retries: read_max_retries(retry.get("maxRetries")),
        matching: Matching {
            http: read_codes(matching.get("httpStatusCodes"), 100..=599, "codes from 100 to 599, such as 429,500-599"),
            grpc: read_codes(matching.get("gRPCStatusCodes"), 0..=16, "codes from 0 to 16, such as 1-4,14"),
        },
    }
}

fn read_codes(field: Field, valid: RangeInclusive<u16>, expected: &str) -> Vec<RangeInclusive<u16>> {
    let code = |text: &str| text.trim().parse().ok().filter(|code| valid.contains(code));
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(code(first)?..=code(last)?).filter(|range| !range.is_empty())
    };
    let ranges = |text: &str| text.split(',').filter(|part| !part.trim().is_empty()).map(range).collect();
    field.parse(expected, ranges).unwrap_or_default()
}

fn read_breaker(field: Field) -> BreakerPolicy {
    let breaker = field.fields(&["trip", "timeout", "maxRequests", "interval"]);
    let trip = breaker.get("trip");
    let written = trip.text().map(Trip::compile).transpose().unwrap_or_else(|problem| {
        let remedy = format!("write a CEL condition over {}", Trip::VARIABLES.join(", "));
        trip.fail(format!("the trip of {:?} {problem}", field.name), remedy);
        None
    });
    BreakerPolicy {
        name: field.name.to_owned(),
        trip: written.unwrap_or_default(),
        timeout: above_zero(breaker.get("timeout"), MILLISECOND).unwrap_or(BREAKER_TIMEOUT),
        max_requests: breaker.get("maxRequests").number("a whole number").unwrap_or(1).max(1),
        interval: above_zero(breaker.get("interval"), MILLISECOND),
    }
}

/// The inbound and outbound policies of a Container Apps file.
pub(crate) fn read_container_apps(document: &Document, report: &Report) -> [Policies; 2] {
    let root = report.root(&document.node).fields(&RESILIENCY_KEYS);
    RESILIENCY_KEYS.map(|direction| {
        let policies = root.get(direction).fields(&["timeoutPolicy", "httpRetryPolicy", "circuitBreakerPolicy"]);
        let timeout = policies.get("timeoutPolicy").fields(&["responseTimeoutInSeconds"]);
        let retry = policies.get("httpRetryPolicy").fields(&["maxRetries", "retryBackOff"]);
        let back_off = retry.get("retryBackOff").fields(&["initialDelayInMilliseconds", "maxIntervalInMilliseconds"]);
        let first = above_zero(back_off.get("initialDelayInMilliseconds"), MILLISECOND).unwrap_or(FIRST_PAUSE);
        let longest = above_zero(back_off.get("maxIntervalInMilliseconds"), MILLISECOND);
        let longest = longest.unwrap_or(LONGEST_PAUSE.max(first));
        let breaker = policies.get("circuitBreakerPolicy");
        let breaker = breaker.fields(&["consecutiveErrors", "timeoutInSeconds", "intervalInSeconds"]);
        let open_for = above_zero(breaker.get("timeoutInSeconds"), SECOND).unwrap_or(BREAKER_TIMEOUT);
        let interval = read_duration(breaker.get("intervalInSeconds"), SECOND).unwrap_or(open_for);
        let errors = breaker.get("consecutiveErrors").number::<std::num::NonZero<u64>>("a whole number above 0");
        Policies {
            timeout: above_zero(timeout.get("responseTimeoutInSeconds"), SECOND),
            retry: retry.0.is_written().then(|| RetryPolicy {
                name: direction.to_owned(),
                pause: RetryPause::Exponential { first: first.min(longest), longest },
                max_retries: read_max_retries(retry.get("maxRetries")),
                matching: Matching::default(),
            }),
            breaker: breaker.0.is_written().then(|| BreakerPolicy {
                name: direction.to_owned(),
                trip: errors.map(|errors| Trip::after_failures_in_a_row(errors.get())).unwrap_or_default(),
                timeout: open_for,
                max_requests: 1,
                interval: Some(interval).filter(|interval| !interval.is_zero()),
            }),
        }
    })
}
