use std::time::Duration;

use pillion_core::{HandlerLimit, Profile, Promise};
use pillion_testkit::assert_options_documented;

use crate::try_open;

fn profile(options: &[(&str, &str)]) -> Profile {
    try_open("nats", options).unwrap().profile().clone()
}

#[test]
fn every_option_is_documented() {
    assert_options_documented(&pillion_jetstream::DESCRIPTOR, include_str!("../../../../../docs/brokers/jetstream.md"));
}

#[test]
fn defaults_keep_every_promise() {
    let profile = profile(&[]);
    assert_eq!(profile.handler_limit, HandlerLimit { calls: 1, shared: false, written: false });
    assert_eq!((profile.caveats, profile.deliveries, profile.recovery), (vec![], None, Some(Duration::from_secs(12))));
}

#[test]
fn written_options_keep_their_meaning() {
    assert!(profile(&[("concurrency", "single")]).handler_limit.written);
    assert_eq!(profile(&[("concurrency", "single"), ("concurrencyMode", "Parallel")]).handler_limit.calls, 256);
    assert_eq!(profile(&[("maxDeliver", "3")]).deliveries, Some(3));
    assert_eq!(profile(&[("maxDeliver", "-1")]).deliveries, Some(u32::MAX));
    assert_eq!(profile(&[("ackWait", "60")]).recovery, Some(Duration::from_secs(62)));
    let pushed = profile(&[("durableName", "a"), ("queueGroupName", "a"), ("maxDeliver", "3")]);
    let given_up = Vec::from_iter(pushed.caveats.iter().map(|caveat| caveat.promise));
    assert_eq!(given_up, [Promise::SharedFairly, Promise::NeverDropped]);
}

#[test]
fn names_the_option_that_is_wrong_and_not_its_value() {
    for (option, value) in [
        ("natsURL", ""),
        ("natsURL", "http://me:hunter2@host"),
        ("natsURL", "nats://me:1234/hunter2@host"),
        ("natsURL", "wss://me:hunter2@host"),
        ("jwt", "hunter2"),
        ("seedKey", "hunter2"),
        ("tls_client_key", "hunter2"),
        ("durableName", "a.b"),
        ("streamName", "a b"),
        ("domain", "*"),
        ("deliverPolicy", "first"),
        ("deliverPolicy", "sequence"),
        ("startTime", "1700000000"),
        ("ackPolicy", "none"),
        ("ackWait", "5ms"),
        ("backOff", "1s,soon"),
        ("rateLimit", "8000"),
        ("concurrencyMode", "4"),
    ] {
        let errors = try_open("nats", &[(option, value)]).err().expect(option);
        assert_eq!(errors.iter().map(|error| error.option).collect::<Vec<_>>(), [option]);
        assert!(!errors[0].to_string().contains("hunter2"));
    }
}
