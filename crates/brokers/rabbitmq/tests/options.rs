//! Reading a component's options. The tests that need a server are in the `pillion` crate, where they share one.

use std::time::Duration;

use pillion_core::{Options, Profile, Promise};
use pillion_rabbitmq::DESCRIPTOR;
use pillion_testkit::{Certificates, assert_options_documented};

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn profile(options: Pairs) -> Profile {
    (DESCRIPTOR.open)(&Options::from_iter(options.iter().copied())).unwrap().profile().clone()
}

#[test]
fn the_page_names_every_option() {
    assert_options_documented(&DESCRIPTOR, include_str!("../../../../docs/brokers/rabbitmq.md"));
}

#[test]
fn only_written_options_give_up_promises() {
    assert_eq!((profile(&[]).caveats, profile(&[]).recovery), (vec![], Some(Duration::from_secs(15))));
    for (option, value, promise) in [
        ("durable", "false", Promise::Stored),
        ("deletedWhenUnused", "True", Promise::Stored),
        ("deliveryMode", "0", Promise::Stored),
        ("publisherConfirm", "no", Promise::Stored),
        ("maxLen", " 10 ", Promise::NeverDropped),
        ("maxLenBytes", "1000", Promise::NeverDropped),
        ("autoAck", "true", Promise::NeverDropped),
    ] {
        let caveat = &profile(&[(&option.to_uppercase(), value)]).caveats[0];
        assert_eq!((caveat.option, caveat.promise), (Some(option), promise));
    }
}

#[test]
fn written_options_set_the_attempts_and_the_limit() {
    let (letters, exponential) = (("enableDeadLetter", "true"), ("backOffPolicy", "exponential"));
    for (options, attempts) in [
        (&[][..], None),
        (&[("backOffDuration", "100")], None),
        (&[letters], Some(1)),
        (&[letters, ("queueDeclareMode", "passive")], None),
        (&[("requeueInFailure", "false")], Some(1)),
        (&[letters, ("requeueInFailure", "true")], Some(u32::MAX)),
        (&[letters, ("backOffMaxRetries", "16")], Some(17)),
        (&[("backOffMaxRetries", "-1")], Some(u32::MAX)),
        (&[exponential, ("backOffMultiplier", "2"), ("backOffMaxElapsedTime", "4s")], Some(4)),
    ] {
        assert_eq!(profile(options).deliveries, attempts, "{options:?}");
    }
    let (single, prefetch) = (("concurrencyMode", "single"), ("prefetchCount", "16"));
    let limits =
        [&[][..], &[("prefetchCount", "0")], &[prefetch], &[single, prefetch]].map(|it| profile(it).handler_limit);
    assert_eq!(limits.map(|limit| (limit.calls, limit.written)), [(256, false), (256, false), (16, true), (1, true)]);
}

#[test]
fn a_mistake_names_its_option_and_not_its_value() {
    let (certificates, secure) = (Certificates::generate(), ("protocol", "amqps"));
    let (cert, other_key) = (("clientCert", &*certificates.client_cert.text), &*certificates.server_key.text);
    for options in [
        &[("connectionString", "http://user:hunter2@host")][..],
        &[("connectionString", "amqp://user:hunter2#@host")],
        &[("connectionString", "amqp://user:hunter2@one:5672,two:5672")],
        &[("host", "hunter2")],
        &[("hostname", "user:hunter2@host")],
        &[secure, ("connectionString", "amqp://user:hunter2@host")],
        &[("saslExternal", "true")],
        &[("caCert", "/etc/hunter2.pem"), secure],
        &[cert, secure],
        &[("clientKey", other_key), cert, secure],
        &[("deliveryMode", "3")],
        &[("prefetchCount", "-1")],
        &[("exchangeKind", "hunter2")],
        &[("queueDeclareMode", "hunter2")],
        &[("concurrencyMode", "hunter2")],
        &[("reconnectWait", "soon")],
        &[("backOffMultiplier", "NaN")],
    ] {
        let errors = (DESCRIPTOR.open)(&Options::from_iter(options.iter().copied())).err().expect(options[0].1);
        assert_eq!(Vec::from_iter(errors.iter().map(|error| error.option)), [options[0].0]);
        assert!(!errors[0].problem.contains("hunter2"));
    }
}
