//! Which promises hold for a subscription: what its driver declares, less what the user's settings give up.

use pillion_config::PubSub;
use pillion_core::{Profile, Promise, duration};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub promise: String,
    pub holds: bool,
    /// What happens where it does not.
    pub instead: Vec<String>,
}

pub(crate) fn verdicts(pubsub: &PubSub, profile: &Profile) -> Vec<Verdict> {
    let declared = profile.caveats.iter().map(|caveat| match caveat.option {
        Some(option) => (caveat.promise, format!("with option {option}, {}", caveat.instead)),
        None => (caveat.promise, caveat.instead.clone()),
    });
    let has_own = profile.caveats.iter().any(|caveat| caveat.promise == Promise::Held);
    let deadlines = [
        ("a Resiliency timeout", pubsub.inbound.timeout),
        ("the component", profile.call_deadline.filter(|_| !has_own)),
    ];
    let deadlines = deadlines.into_iter().filter_map(|(source, deadline)| {
        let limit = duration::format(deadline?);
        Some((Promise::Held, format!("{source} fails a call after {limit}, while the app may still be at work")))
    });
    let per_process = "each replica has a group of its own, so no message waits for one that is down";
    let per_process = pubsub.per_process.then(|| (Promise::Stored, per_process.to_owned()));

    let given_up: Vec<_> = declared.chain(deadlines).chain(per_process).collect();
    let verdict = |promise: Promise| {
        let instead: Vec<_> = given_up.iter().filter(|(it, _)| *it == promise).map(|(_, what)| what.clone()).collect();
        Verdict { promise: promise.to_string(), holds: instead.is_empty(), instead }
    };
    Promise::ALL.map(verdict).into()
}
