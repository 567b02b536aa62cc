//! Policies, and which component gets which.

use std::time::Duration;

use pillion_config::Severity::{Error, Notice, Warning};
use pillion_config::{BreakerCounts, Policies, RetryPause};

use crate::folder::{Folder, assert_reports, memory, resiliency};

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn failures(in_a_row: u64) -> BreakerCounts {
    BreakerCounts { requests: 10, total_failures: in_a_row, consecutive_failures: in_a_row, ..BreakerCounts::default() }
}

#[test]
fn targets_use_policies_from_any_resource() {
    let policies = "policies: {timeouts: {short: 1500}, circuitBreakers: {plain: {}, half: \
        {trip: 'totalFailures * 2 >= requests', timeout: 5s, maxRequests: 3, interval: 1m}}, retries: {plain: {}, \
        picky: {policy: Exponential, maxInterval: 8s, maxRetries: '4', matching: {httpStatusCodes: '429, 500-503'}}}}";
    let targets = "targets: {components: {bus: {inbound: {timeout: short, retry: picky, circuitBreaker: half}, \
        outbound: {retry: plain, circuitBreaker: plain}}}}";
    let resources = Folder::of(&[&memory("bus", &[]), &resiliency(targets), &resiliency(policies)]).load_clean();

    let Policies { timeout, retry: Some(retry), breaker: Some(breaker) } = &resources.pubsubs[0].inbound else {
        panic!()
    };
    assert_eq!((*timeout, retry.max_retries), (Some(millis(1500)), Some(4)));
    assert_eq!(retry.pause, RetryPause::Exponential { first: millis(500), longest: millis(8000) });
    assert_eq!([429, 503, 504].map(|status| retry.matching.http(status)), [true, true, false]);
    assert!(retry.matching.grpc(2));
    assert_eq!([4, 5].map(|count| breaker.trip.is_met(&failures(count))), [false, true]);
    assert_eq!((breaker.timeout, breaker.max_requests, breaker.interval), (millis(5000), 3, Some(millis(60_000))));

    let Policies { timeout, retry: Some(retry), breaker: Some(breaker) } = &resources.pubsubs[0].outbound else {
        panic!()
    };
    assert_eq!((*timeout, retry.pause, retry.max_retries), (None, RetryPause::Constant(millis(5000)), None));
    assert_eq!([5, 6].map(|count| breaker.trip.is_met(&failures(count))), [false, true]);
    assert_eq!((breaker.timeout, breaker.max_requests, breaker.interval), (millis(60_000), 1, None));
}

#[test]
fn defaults_go_from_specific_to_general_and_a_target_turns_them_off() {
    let spec = "policies: {timeouts: {DefaultTimeoutPolicy: 1s, DefaultComponentOutboundTimeoutPolicy: 2s}, \
        retries: {DefaultRetryPolicy: {maxRetries: 1}, DefaultPubsubComponentInboundRetryPolicy: {maxRetries: 2}}}, \
        targets: {components: {named: {outbound: {}}}}";
    let resources = Folder::of(&[&memory("bus", &[]), &memory("named", &[]), &resiliency(spec)]).load();
    let summary = |policies: &Policies| (policies.timeout, policies.retry.as_ref().and_then(|retry| retry.max_retries));
    assert_eq!(summary(&resources.pubsubs[0].inbound), (Some(millis(1000)), Some(2)));
    assert_eq!(summary(&resources.pubsubs[0].outbound), (Some(millis(2000)), Some(1)));
    assert_eq!(resources.pubsubs[1].inbound, Policies::default());
    assert_reports(&resources.diagnostics, &[(Notice, "turns off DefaultPubsubComponentInboundRetryPolicy")]);
}

#[test]
fn mistakes_are_named_and_the_sound_policies_apply() {
    let spec = "policies: {retries: {patient: {maxRetries: 9}, odd: {policy: exponental, matching: {gRPCStatusCodes: 99}}}, \
        circuitBreakers: {a: {trip: failures > 1}, b: {trip: requests}}}, \
        targets: {components: {bus: {inbound: {retry: patient}, outbound: {retry: patent}}, buss: {}}}";
    let resources = Folder::of(&[&memory("bus", &[]), &resiliency(spec)]).load();
    assert_eq!(resources.pubsubs[0].inbound.retry.as_ref().unwrap().max_retries, Some(9));
    assert_reports(
        &resources.diagnostics,
        &[
            (Error, "did you mean \"exponential\"?"),
            (Error, "codes from 0 to 16"),
            (Error, "unknown name \"failures\""),
            (Error, "not true or false"),
            (Error, "did you mean \"patient\"?"),
            (Warning, "did you mean \"bus\"?"),
        ],
    );
}

#[test]
fn a_container_apps_file_is_for_the_component_in_its_name() {
    let file = "
inboundPolicy:
  timeoutPolicy: {responseTimeoutInSeconds: 15}
  httpRetryPolicy: {maxRetries: 5, retryBackOff: {initialDelayInMilliseconds: 100, maxIntervalInMilliseconds: 900}}
  circuitBreakerPolicy: {consecutiveErrors: 3, timeoutInSeconds: 10}
";
    let folder = Folder::of(&[&memory("bus", &[]), &memory("other", &[])]);
    folder.write("bus.resiliency.yaml", file);
    let pubsubs = folder.load_clean().pubsubs;
    let Policies { timeout, retry: Some(retry), breaker: Some(breaker) } = &pubsubs[0].inbound else { panic!() };
    assert_eq!((*timeout, retry.max_retries, breaker.interval), (Some(millis(15_000)), Some(5), Some(millis(10_000))));
    assert_eq!(retry.pause, RetryPause::Exponential { first: millis(100), longest: millis(900) });
    assert_eq!([2, 3].map(|count| breaker.trip.is_met(&failures(count))), [false, true]);
    assert_eq!([&pubsubs[0].outbound, &pubsubs[1].inbound], [&Policies::default(); 2]);

    folder.write("policy.yaml", file);
    assert_reports(&folder.load().diagnostics, &[(Error, "not clear which component")]);
}
