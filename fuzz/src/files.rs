//! What users write.

use bytes::Bytes;
use pillion_config::{Identity, Loader, Origin, RunFile, Sources, SubscriptionSpec, steers_terminal};
use pillion_core::envelope::Event;
use pillion_core::{Metadata, duration};

use crate::drivers::DRIVERS;
use crate::first_line;

pub fn duration(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(parsed) = duration::parse_or_count(&text, std::time::Duration::from_secs(1)) {
        let again = duration::parse(&duration::format(parsed)).expect("what we write can be read");
        assert!(parsed.abs_diff(again).as_millis() <= 1);
    }
}

/// An expression, as a rule and as a key, and the event that it reads.
pub fn cel(input: &[u8]) {
    let (source, json) = first_line(input);
    let spec = SubscriptionSpec { pubsub: "bus".into(), topic: "jobs".into(), ..SubscriptionSpec::default() };
    let with_rule = SubscriptionSpec { routes: vec![(source.to_string(), "/a".into())], ..spec.clone() };
    if let Ok(subscription) = with_rule.check(Origin::Programmatic) {
        assert!(matches!(subscription.routes.choose(json), Ok(None | Some("/a")) | Err(_)));
    }
    let with_key = SubscriptionSpec { metadata: [("idempotencyKey".into(), source.into())].into(), ..spec };
    if let Ok(subscription) = with_key.check(Origin::Programmatic)
        && let Some(key) = &subscription.settings.idempotency_key
        && let Ok(event) = Event::parse(&Bytes::copy_from_slice(json))
    {
        assert_ne!(key.of(&event, &Metadata::new()).as_deref(), Ok(""));
    }
}

/// The same file as resources, as a Configuration, and as a run file.
pub fn yaml(input: &[u8]) {
    let folder = tempfile::tempdir().expect("a folder");
    let file = folder.path().join("all.yaml");
    std::fs::write(&file, input).expect("a file");
    let sources = Sources {
        resource_paths: vec![folder.path().into()],
        config_files: vec![file.clone()],
        working_dir: Some(folder.path().into()),
        ..Sources::default()
    };
    let resources = Loader::new(sources, Identity { app_id: "app".into(), ..Identity::default() }, DRIVERS).load();
    for diagnostic in resources.diagnostics.iter().chain(&RunFile::load(&file).err().unwrap_or_default()) {
        assert!(!diagnostic.to_line().contains(steers_terminal), "{diagnostic:?}");
    }
}
