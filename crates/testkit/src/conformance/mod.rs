//! What every driver must do, in three layers: the broker contract itself, what scaling and the commands need of it,
//! and the promises through the real binary.
//!
//! A case names the promises that it needs. It is waived only for a driver whose own profile gives one of them up,
//! and then says so on standard error.

pub mod contract;
mod member;
pub mod operating;
pub mod sidecars;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

pub use member::{Member, group, publish_each};
use pillion_core::{Broker, Caveat, Descriptor, Group, Lanes, Profile, Promise};

use crate::{Needs, TestBroker};

const TOPIC: &str = "jobs";
const WORKER: &str = "worker";

/// How long a case listens for something that must not happen.
pub const QUIET: Duration = Duration::from_millis(500);
/// Short enough to outlast in a test, and long enough to be renewed on a busy machine.
const SHORT_LEASE: Duration = Duration::from_secs(3);

/// A driver under test, with an empty broker.
pub struct Subject {
    pub driver: &'static Descriptor,
    pub broker: TestBroker,
    /// The path of the `pillion` binary.
    pub binary: &'static str,
}

impl Subject {
    /// The promises that the driver's profile gives up.
    pub fn waived(&self) -> Vec<Promise> {
        let caveats = self.waivers();
        Promise::ALL.into_iter().filter(|&promise| caveats.iter().any(|caveat| caveat.promise == promise)).collect()
    }

    /// Whether a case that needs `promises` applies.
    pub fn runs(&self, case: &str, promises: &[Promise], needs: Needs) -> bool {
        let reason = match self.waivers().into_iter().find(|caveat| promises.contains(&caveat.promise)) {
            Some(caveat) => caveat.instead,
            None if needs.drops && !self.broker.backend().has_server() => "it has no connections".to_owned(),
            None => return true,
        };
        waive(case, &reason);
        false
    }

    /// Makes the topic that every case uses.
    pub async fn prepare(&self, needs: Needs) {
        self.broker.create_topic(TOPIC, if needs.partitions { 4 } else { 1 }).await;
    }

    fn topic(&self) -> String {
        self.broker.name(TOPIC)
    }

    fn group(&self, consumer_id: &str) -> Group {
        let group = group(&self.topic(), &self.broker.name(consumer_id));
        // The cases' messages have no key, so several of them may then be out at once.
        if self.profile().ordered { group.with_lanes(Lanes { by_key: true, per_call: 1 }) } else { group }
    }

    fn workers(&self) -> Group {
        self.group(WORKER)
    }

    fn shares_by_partition(&self) -> bool {
        self.profile().ordered || self.broker.backend().quirks().partitioned
    }

    /// Sharing by partition waives no case: each says what holds there.
    fn waivers(&self) -> Vec<Caveat> {
        let (caveats, partitioned) = (self.profile().caveats, self.shares_by_partition());
        caveats.into_iter().filter(|caveat| !(partitioned && caveat.promise == Promise::SharedFairly)).collect()
    }

    fn keeps(&self, promise: Promise) -> bool {
        !self.waived().contains(&promise)
    }

    fn profile(&self) -> Profile {
        self.open().profile().clone()
    }

    fn open(&self) -> Arc<dyn Broker> {
        self.broker.open(self.driver)
    }

    /// The broker as another process would open it, or `first` where processes share nothing.
    fn open_beside(&self, first: &Arc<dyn Broker>) -> Arc<dyn Broker> {
        if self.keeps(Promise::SharedFairly) { self.open() } else { first.clone() }
    }

    fn with_lease(self, lease: Duration) -> Self {
        Self { broker: self.broker.with_lease(lease), ..self }
    }
}

fn waive(case: &str, reason: &str) {
    // Not `eprintln!`, which a passing test would hide.
    writeln!(std::io::stderr(), "{case} is waived: {reason}").expect("standard error");
}

/// Declares every case as a test. `$subject` makes a [`Subject`], and may await. Written as
/// `|needs| subject`, it is told the case's [`Needs`].
#[macro_export]
macro_rules! conformance_suite {
    (|$needs:ident| $subject:expr) => {
        $crate::conformance_suite!(@contract $needs, $subject,
            publishes_arrive_in_order [],
            bytes_and_metadata_arrive_unchanged [],
            groups_and_topics_are_separate [],
            a_fetch_keeps_to_its_credit [SharedFairly],
            a_waiting_fetch_gets_what_comes [],
            stop_ends_a_fetch_and_loses_nothing [],
            messages_settle_in_any_order [],
            handed_back_messages_come_first_with_their_failures [SharedFairly],
            a_hand_back_reaches_a_waiting_fetch [SharedFairly],
            closing_gives_unsettled_messages_back [],
            renewing_keeps_a_message_and_a_lapse_returns_it [Held],
            a_lost_lease_is_reported_and_fenced [Held],
            parking_and_replay_reach_one_group [],
            backlog_counts_waiting_and_running [],
            peeking_pages_and_takes_nothing [],
            provisioning_keeps_messages_and_changes_nothing [],
            messages_outlast_the_process [Stored] restarts,
            per_process_groups_get_a_copy_and_do_not_last [Stored],
        );
        $crate::conformance_suite!(@operating $needs, $subject,
            work_is_counted_from_before_the_first_replica_to_its_end [],
            partitions_bound_the_usable_replicas [] partitions,
            a_member_that_never_fetches_takes_nothing [Stored],
            a_tail_sees_what_is_new_and_takes_nothing [],
            a_tail_leaves_no_subscription_behind [],
            chosen_dead_letters_go_and_the_rest_stay [],
        );
        $crate::conformance_suite!(@sidecars $needs, $subject,
            replicas_compete_for_messages [SharedFairly] partitions,
            a_limit_of_one_is_one_at_a_time [],
            a_failed_message_is_retried [],
            a_job_may_outlast_many_leases [],
            messages_wait_while_every_replica_is_down [Stored],
            every_app_id_gets_a_copy [SharedFairly],
            a_late_replica_shares_the_backlog [SharedFairly],
            a_killed_sidecars_job_is_recovered_in_time [Held],
            a_thawed_sidecar_repeats_nothing_that_reached_it_meanwhile [Held, SharedFairly],
            draining_repeats_nothing_and_handlers_can_publish [Stored],
            a_broker_restart_under_load_loses_nothing [Stored] restarts,
            dropped_connections_under_load_lose_nothing [Stored] drops,
            a_broker_may_be_down_at_start [Stored] restarts,
            a_broken_envelope_is_parked_and_others_go_on [],
            a_dead_letter_topic_is_kept_for_a_later_subscriber [Stored],
        );
    };
    (@$layer:ident $needs:ident, $subject:expr, $($case:ident [$($promise:ident),*] $($need:ident)*,)*) => {
        mod $layer {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    let $needs = $crate::Needs { $($need: true,)* ..Default::default() };
                    let subject: $crate::conformance::Subject = $subject;
                    let name = concat!(module_path!(), "::", stringify!($case));
                    if subject.runs(name, &[$(pillion_core::Promise::$promise),*], $needs) {
                        subject.prepare($needs).await;
                        $crate::conformance::$layer::$case(subject).await;
                    }
                }
            )*
        }
    };
    ($subject:expr) => {
        $crate::conformance_suite!(|needs| $subject);
    };
}
