//! `pubsub.rabbitmq` through the binary.
#![cfg(feature = "rabbitmq")]

mod access;
mod article;
mod faults;
mod holding;
mod layout;
mod recreate;
mod support;

use pillion_testkit::conformance::Subject;
use pillion_testkit::rabbitmq::{Rabbit, Version};
use pillion_testkit::{Needs, TestBroker, conformance_suite, mixed_fleet_suite};

use crate::support::{PILLION, QUORUM, workers};

async fn subject(version: Version, needs: Needs) -> Subject {
    let broker = TestBroker::on(Rabbit::for_case(version, needs).await);
    Subject { driver: &pillion_rabbitmq::DESCRIPTOR, broker, binary: PILLION }
}

/// The cases name no queue type, so they adopt the workers' queue as it is made here.
async fn on_quorum_queue(version: Version, needs: Needs) -> Subject {
    let subject = subject(version, needs).await;
    let quorum = workers(&subject.broker, &[QUORUM]);
    subject.broker.open(subject.driver).provision(&quorum).await.unwrap();
    subject
}

macro_rules! on_version {
    ($module:ident, $version:expr) => {
        mod $module {
            use super::*;

            conformance_suite!(|needs| subject($version, needs).await);
            mixed_fleet_suite!(TestBroker::on(Rabbit::shared($version).await).with_option("deletedWhenUnused", false));

            /// Left out are the cases that peek at it or need the order of handed-back messages, which it does not
            /// keep, and those that do not depend on the kind of queue.
            mod quorum {
                use super::*;

                conformance_suite!(@contract needs, on_quorum_queue($version, needs).await,
                    publishes_arrive_in_order [],
                    a_fetch_keeps_to_its_credit [],
                    stop_ends_a_fetch_and_loses_nothing [],
                    messages_settle_in_any_order [],
                    a_hand_back_reaches_a_waiting_fetch [],
                    closing_gives_unsettled_messages_back [],
                    a_lost_lease_is_reported_and_fenced [],
                    backlog_counts_waiting_and_running [],
                );
                conformance_suite!(@operating needs, on_quorum_queue($version, needs).await,
                    work_is_counted_from_before_the_first_replica_to_its_end [],
                );
                conformance_suite!(@sidecars needs, on_quorum_queue($version, needs).await,
                    replicas_compete_for_messages [],
                    a_job_may_outlast_many_leases [],
                    a_late_replica_shares_the_backlog [],
                    a_killed_sidecars_job_is_recovered_in_time [],
                    draining_repeats_nothing_and_handlers_can_publish [],
                    dropped_connections_under_load_lose_nothing [] drops,
                    a_broken_envelope_is_parked_and_others_go_on [],
                );
            }
        }
    };
}

on_version!(version_3, Version::Three);
on_version!(version_4, Version::Four);
