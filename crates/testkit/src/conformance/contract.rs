//! The broker contract, against `dyn Broker`.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_core::{Broker, Delivery, Group, Loan, Message, Peeked, Queue, Stored};
use tokio::time::sleep;

use super::{Member, QUIET, SHORT_LEASE, Subject, group, publish_each};
use crate::{Quirks, eventually, within};

impl Subject {
    pub(super) fn quirks(&self) -> Quirks {
        self.broker.backend().quirks()
    }

    /// The messages as they were published.
    pub(super) fn messages(&self, deliveries: Vec<Delivery>) -> Vec<Message> {
        deliveries.into_iter().map(|delivery| self.as_published(delivery.message)).collect()
    }

    fn as_published(&self, Message { body, metadata }: Message) -> Message {
        let Quirks { added_metadata, metadata_prefix, .. } = self.quirks();
        let published = metadata.into_iter().filter(|(key, _)| !added_metadata.contains(&key.as_str()));
        let bare =
            |(key, value): (String, _)| (key.strip_prefix(metadata_prefix).expect("the prefix").to_owned(), value);
        Message { body, metadata: published.map(bare).collect() }
    }

    /// The body of a message that was parked with `letter`.
    fn parked<'a>(&self, message: &'a str, letter: &'a str) -> &'a str {
        if self.quirks().peek_locks { message } else { letter }
    }

    /// A member of a second group, if a topic can have one.
    async fn auditor(&self, broker: &Arc<dyn Broker>) -> Option<Member> {
        if self.quirks().one_group {
            return None;
        }
        Some(Member::join(&**broker, &self.group("auditor"), Queue::Live).await)
    }

    /// What another consumer is told of `failures`.
    fn passed_on(&self, failures: u32) -> u32 {
        if self.quirks().forgets_failures { 0 } else { failures }
    }

    pub(super) async fn assert_backlog(
        &self,
        broker: &Arc<dyn Broker>,
        group: &Group,
        queue: Queue,
        waiting: u64,
        running: u64,
    ) {
        let count = async || broker.backlog(group, queue).await.unwrap();
        if self.quirks().sees_only_waiting {
            return eventually(&format!("{waiting} to wait"), async || count().await.waiting == waiting).await;
        }
        if self.quirks().holds_by_connection {
            sleep(QUIET).await;
            eventually("the held messages to be counted", async || count().await.running == Some(running)).await;
        }
        let backlog = count().await;
        match backlog.running {
            Some(counted) => assert_eq!((backlog.waiting, counted), (waiting, running), "waiting and running"),
            None => assert_eq!(backlog.waiting, waiting + running, "unfinished"),
        }
    }

    /// Waits until a request that an earlier fetch left open has ended, and has given back what it took.
    pub(super) async fn outlast_stopped_fetches(&self) {
        sleep(6 * QUIET).await;
    }

    pub(super) async fn join(&self, broker: &Arc<dyn Broker>) -> Member {
        Member::join(&**broker, &self.workers(), Queue::Live).await
    }

    /// A member that competes with `first` for each message. A partition goes to one member only.
    async fn rival(&self, broker: &Arc<dyn Broker>, first: &Member) -> Member {
        if self.shares_by_partition() { first.clone() } else { self.join(&self.open_beside(broker)).await }
    }
}

/// A broker with one member of the workers, for whom `bodies` wait.
async fn start(subject: &Subject, bodies: &[&str]) -> (Arc<dyn Broker>, Member) {
    let broker = subject.open();
    let member = subject.join(&broker).await;
    publish_each(&*broker, &subject.topic(), bodies).await;
    (broker, member)
}

fn bodies(page: &[Peeked]) -> Vec<&str> {
    page.iter().map(|peeked| str::from_utf8(&peeked.message.body).unwrap()).collect()
}

pub async fn publishes_arrive_in_order(subject: Subject) {
    let (broker, member) = start(&subject, &[]).await;
    broker.ping().await.unwrap();
    let sent: Vec<_> = (0..900).map(|number| Message::new(number.to_string())).collect();
    let (topic, (together, bulk)) = (subject.topic(), sent.split_at(600));
    let publishing = async {
        let mut results = join_all(together.iter().map(|message| broker.publish(&topic, message))).await;
        results.extend(broker.publish_all(&subject.topic(), &bulk.iter().collect::<Vec<_>>(), pending()).await);
        results.into_iter().map(Result::unwrap).collect::<Vec<_>>()
    };
    let (results, taken) = tokio::join!(within("publishes", publishing), member.take(sent.len()));
    assert_eq!(results, vec![Stored::Confirmed; sent.len()]);
    assert!(taken.iter().all(|delivery| delivery.loan.failures == 0));
    assert_eq!(subject.messages(taken), sent);
}

pub async fn bytes_and_metadata_arrive_unchanged(subject: Subject) {
    let (broker, member) = start(&subject, &[]).await;
    let pairs = [("Key", "a"), ("key", ""), ("", "b"), ("data", "\"\\\r\n\0"), ("ключ 🔑", "<é>")];
    let metadata = pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let sent = [
        Message { body: Vec::from_iter(0..=255).into(), metadata },
        Message::new(""),
        Message::new(Vec::from_iter((0..=250).cycle().take(1 << 20))),
    ];
    for message in &sent {
        broker.publish(&subject.topic(), message).await.unwrap();
    }
    let take = async |which: &str| {
        let taken = member.take(sent.len()).await;
        let loans: Vec<_> = taken.iter().map(|delivery| delivery.loan).collect();
        assert!(subject.messages(taken) == sent, "changed on the {which} delivery");
        loans
    };
    member.hand_back(&take("first").await).await.unwrap();
    for (loan, letter) in take("second").await.iter().zip(&sent) {
        member.park(loan.receipt, letter).await.unwrap();
    }
    let dead = broker.peek(&subject.workers(), Queue::Dead, None, 10).await.unwrap();
    assert!(dead.into_iter().map(|peeked| subject.as_published(peeked.message)).eq(sent), "changed as dead letters");
}

pub async fn groups_and_topics_are_separate(subject: Subject) {
    let (broker, member) = start(&subject, &[]).await;
    let (topic, consumer_id) = subject.broker.backend().odd_names();
    let odd = group(&subject.broker.create_topic(topic, 1).await, &subject.broker.name(consumer_id));
    let auditor = subject.auditor(&broker).await.map(|auditor| (auditor, "job"));
    let elsewhere = Member::join(&*broker, &odd, Queue::Live).await;
    publish_each(&*broker, &subject.topic(), ["job"]).await;
    publish_each(&*broker, &odd.topic, ["other"]).await;
    broker.publish(&subject.broker.create_topic("unheard", 1).await, &Message::new("nobody's")).await.unwrap();
    for (member, body) in [(member, "job"), (elsewhere, "other")].into_iter().chain(auditor) {
        member.finish_all(&member.expect([body]).await).await;
        member.expect_nothing(QUIET).await;
    }
}

pub async fn a_fetch_keeps_to_its_credit(subject: Subject) {
    let (broker, first) = start(&subject, &["1", "2", "3", "4"]).await;
    first.expect(["1"]).await;
    let second = subject.rival(&broker, &first).await;
    second.expect(["2", "3"]).await;
    first.expect(["4"]).await;

    // The credit covers published and replayed messages together.
    for body in ["a", "b", "c"] {
        publish_each(&*broker, &subject.topic(), [body]).await;
        broker.replay(&subject.workers(), &Message::new(body.to_uppercase())).await.unwrap();
    }
    let mut taken = Vec::new();
    for (member, credit) in [(&first, 1), (&second, 2), (&first, 3)] {
        taken.extend(subject.messages(member.take(credit).await).into_iter().map(|message| message.body));
    }
    taken.sort();
    assert_eq!(taken, ["A", "B", "C", "a", "b", "c"]);
}

pub async fn a_waiting_fetch_gets_what_comes(subject: Subject) {
    let (broker, member) = start(&subject, &[]).await;
    let other = subject.open_beside(&broker);
    tokio::join!(member.expect(["published"]), async {
        sleep(QUIET).await;
        publish_each(&*other, &subject.topic(), ["published"]).await;
    });
    tokio::join!(member.expect(["replayed"]), async {
        sleep(QUIET).await;
        other.replay(&subject.workers(), &Message::new("replayed")).await.unwrap();
    });
}

pub async fn stop_ends_a_fetch_and_loses_nothing(subject: Subject) {
    let (broker, member) = start(&subject, &[]).await;
    let other = subject.rival(&broker, &member).await;
    member.expect_nothing(QUIET).await;
    let topic = subject.topic();
    for round in 0..60 {
        let body = round.to_string();
        let stopped = member.fetch_for(Duration::from_millis(round % 3));
        let (mut taken, ()) = tokio::join!(stopped, publish_each(&*broker, &topic, [&body]));
        // What a stopped fetch did not return is free for others, long before any lease lapses.
        let holder = if taken.is_empty() { &other } else { &member };
        if taken.is_empty() {
            taken = other.fetch_for(Duration::from_secs(5)).await;
        }
        holder.finish_all(&Vec::from_iter(taken.iter().map(|delivery| delivery.loan))).await;
        assert_eq!(subject.messages(taken), [Message::new(body)]);
    }
}

pub async fn messages_settle_in_any_order(subject: Subject) {
    let (broker, member) = start(&subject, &["1", "2", "3", "4"]).await;
    let [one, two, three, four] = member.expect(["1", "2", "3", "4"]).await;
    for _and_again in 0..2 {
        member.finish_all(&[four, one]).await;
        member.park(three.receipt, &Message::new("3")).await.unwrap();
        member.hand_back(&[two]).await.unwrap();
    }
    member.hand_back(&[one]).await.unwrap();
    member.renew(&[four]).await.unwrap();
    assert!(member.expect(["2"]).await == [two] || subject.quirks().holds_by_connection);
    member.expect_nothing(QUIET).await;
    subject.assert_backlog(&broker, &subject.workers(), Queue::Dead, 1, 0).await;
}

pub async fn handed_back_messages_come_first_with_their_failures(subject: Subject) {
    let (broker, first) = start(&subject, &["1", "2", "3", "4", "5", "6"]).await;
    let second = subject.rival(&broker, &first).await;
    let [one, two, three] = first.expect(["1", "2", "3"]).await;
    second.expect(["4"]).await;
    first.hand_back(&[Loan { failures: 7, ..three }, one, Loan { failures: 1, ..two }]).await.unwrap();
    if subject.quirks().requeues_last {
        second.expect(["5", "6"]).await;
        assert_eq!(first.expect(["3"]).await, [Loan { failures: 7, ..three }]);
        return assert_eq!(second.expect(["1", "2"]).await.map(|loan| loan.failures), [0, subject.passed_on(1)]);
    }
    if subject.quirks().requeues_failures_last {
        let again = second.expect(["1", "5", "6", "3", "2"]).await;
        second.hand_back(&again[3..]).await.unwrap();
        return assert_eq!(first.expect(["3", "2"]).await.map(|loan| loan.failures), [7, 1]);
    }

    let again = second.expect(["1", "2"]).await;
    assert_eq!(again.map(|loan| loan.failures), [0, subject.passed_on(1)]);
    assert_eq!(first.expect(["3", "5"]).await[0], Loan { failures: 7, ..three });
    second.hand_back(&again).await.unwrap();
    assert_eq!(second.expect(["1", "2", "6"]).await.map(|loan| loan.failures), [0, subject.passed_on(1), 0]);
}

pub async fn a_hand_back_reaches_a_waiting_fetch(subject: Subject) {
    let (broker, first) = start(&subject, &["job"]).await;
    let loans = first.expect(["job"]).await;
    let second = subject.rival(&broker, &first).await;
    let (taken, ()) = tokio::join!(second.fetch_for(Duration::from_secs(5)), async {
        sleep(QUIET).await;
        first.hand_back(&loans).await.unwrap();
    });
    assert_eq!(subject.messages(taken), [Message::new("job")]);
}

pub async fn closing_gives_unsettled_messages_back(subject: Subject) {
    let subject = subject.with_lease(SHORT_LEASE);
    let (broker, first) = start(&subject, &["done", "unsettled"]).await;
    let [done, _] = first.expect(["done", "unsettled"]).await;
    let second = subject.join(&subject.open_beside(&broker)).await;
    first.finish_all(&[done]).await;
    first.close().await;
    assert_eq!(second.expect(["unsettled"]).await[0].failures, 0);
}

pub async fn renewing_keeps_a_message_and_a_lapse_returns_it(subject: Subject) {
    let subject = subject.with_lease(SHORT_LEASE);
    let (_broker, holder) = start(&subject, &["job"]).await;
    let loan = Loan { failures: 2, ..holder.expect(["job"]).await[0] };
    holder.call_failed(loan);
    assert!(holder.call_starts(loan.receipt, loan.receipt));
    let rival = subject.join(&subject.open()).await;
    let period = holder.renew_every().expect("leases that lapse");
    assert!(period <= SHORT_LEASE / 2);
    let renewing = async {
        loop {
            assert_eq!(holder.renew(&[loan]).await.unwrap(), []);
            sleep(period).await;
        }
    };
    tokio::select! {
        () = rival.expect_nothing(2 * SHORT_LEASE) => {}
        never = renewing => never,
    }
    if subject.quirks().holds_by_connection {
        drop(holder);
        return assert_eq!(rival.expect(["job"]).await[0].failures, 0);
    }
    // A partition is held for as long as its member is in the group.
    if subject.shares_by_partition() {
        holder.close().await;
    }
    assert_eq!(rival.expect(["job"]).await[0].failures, subject.passed_on(2));
}

pub async fn a_lost_lease_is_reported_and_fenced(subject: Subject) {
    if subject.shares_by_partition() {
        let reason = "a partition is lost only with its member, which the driver's own tests freeze";
        return super::waive("a_lost_lease_is_reported_and_fenced", reason);
    }
    let subject = subject.with_lease(SHORT_LEASE);
    let (broker, loser) = start(&subject, &["lost"]).await;
    let [lost] = loser.expect(["lost"]).await;
    let by_connection = subject.quirks().holds_by_connection;
    if by_connection {
        subject.broker.backend().drop_connections().await;
    }
    let winner = subject.join(&subject.open()).await;
    let won = winner.expect(["lost"]).await;
    assert_eq!(won[0].failures, 0);
    publish_each(&*broker, &subject.topic(), ["kept"]).await;
    let [kept] = loser.expect(["kept"]).await;

    assert_eq!(loser.renew(&[kept, lost]).await.unwrap(), [lost.receipt]);
    loser.hand_back(&[lost]).await.unwrap();
    assert_eq!(winner.renew(&won).await.unwrap(), []);
    loser.finish_all(&[lost, kept]).await;
    if by_connection || subject.quirks().peek_locks || subject.quirks().sees_only_waiting {
        winner.finish_all(&won).await;
    }
    subject.assert_backlog(&broker, &subject.workers(), Queue::Live, 0, 0).await;
}

pub async fn parking_and_replay_reach_one_group(subject: Subject) {
    let (broker, worker) = start(&subject, &[]).await;
    let auditor = subject.auditor(&broker).await;
    publish_each(&*broker, &subject.topic(), ["a", "b"]).await;
    for (loan, letter) in worker.expect(["a", "b"]).await.into_iter().zip(["dead a", "dead b"]) {
        worker.park(loan.receipt, &Message::new(letter)).await.unwrap();
    }
    subject.assert_backlog(&broker, &subject.workers(), Queue::Live, 0, 0).await;
    subject.assert_backlog(&broker, &subject.workers(), Queue::Dead, 2, 0).await;
    if let Some(auditor) = &auditor {
        auditor.finish_all(&auditor.expect(["a", "b"]).await).await;
        subject.assert_backlog(&broker, &subject.group("auditor"), Queue::Dead, 0, 0).await;
    }

    let operator = subject.open_beside(&broker);
    let dead = Member::join(&*operator, &subject.workers(), Queue::Dead).await;
    let dead_b = subject.parked("b", "dead b");
    let [a, b] = dead.expect([subject.parked("a", "dead a"), dead_b]).await;
    operator.replay(&subject.workers(), &Message::new("a again")).await.unwrap();
    dead.finish_all(&[a]).await;
    dead.hand_back(&[b]).await.unwrap();
    assert_eq!(bodies(&operator.peek(&subject.workers(), Queue::Dead, None, 10).await.unwrap()), [dead_b]);
    if subject.quirks().sees_only_waiting {
        subject.outlast_stopped_fetches().await;
    }
    assert_eq!(bodies(&operator.peek(&subject.workers(), Queue::Live, None, 10).await.unwrap()), ["a again"]);
    subject.assert_backlog(&broker, &subject.workers(), Queue::Live, 1, 0).await;

    let [replayed] = worker.expect(["a again"]).await;
    assert_eq!(worker.renew(&[replayed]).await.unwrap(), []);
    for _and_again in 0..2 {
        worker.park(replayed.receipt, &Message::new("dead again")).await.unwrap();
    }
    dead.finish_all(&dead.expect([dead_b, subject.parked("a again", "dead again")]).await).await;
    subject.assert_backlog(&broker, &subject.workers(), Queue::Live, 0, 0).await;
    subject.assert_backlog(&broker, &subject.workers(), Queue::Dead, 0, 0).await;
    if let Some(auditor) = auditor {
        auditor.expect_nothing(QUIET).await;
    }
}

pub async fn backlog_counts_waiting_and_running(subject: Subject) {
    subject.assert_backlog(&subject.open(), &subject.workers(), Queue::Live, 0, 0).await;
    let (broker, member) = start(&subject, &["1", "2", "3", "4", "5"]).await;
    let observer = subject.open_beside(&broker);
    subject.assert_backlog(&observer, &subject.workers(), Queue::Live, 5, 0).await;
    let [one, two, _] = member.expect(["1", "2", "3"]).await;
    subject.assert_backlog(&observer, &subject.workers(), Queue::Live, 2, 3).await;
    member.finish_all(&[two]).await;
    member.hand_back(&[one]).await.unwrap();
    subject.assert_backlog(&observer, &subject.workers(), Queue::Live, 3, 1).await;
    if subject.quirks().one_group {
        return;
    }

    // A group that does not exist is told what it would be given.
    let newcomers = subject.group("newcomer");
    let promised = observer.backlog(&newcomers, Queue::Live).await.unwrap().waiting;
    let newcomer = Member::join(&*observer, &newcomers, Queue::Live).await;
    newcomer.take(promised.try_into().unwrap()).await;
    newcomer.expect_nothing(QUIET).await;
}

pub async fn peeking_pages_and_takes_nothing(subject: Subject) {
    assert!(subject.open().peek(&subject.workers(), Queue::Live, None, 10).await.unwrap().is_empty());
    let (broker, member) = start(&subject, &["1", "2", "3", "4", "5"]).await;
    let [_, two, _] = member.expect(["1", "2", "3"]).await;
    member.finish_all(&[two]).await;
    broker.replay(&subject.workers(), &Message::new("6")).await.unwrap();
    if subject.quirks().sees_only_waiting {
        subject.outlast_stopped_fetches().await;
    }
    for limit in [1, 3, 100] {
        let mut seen: Vec<Peeked> = Vec::new();
        loop {
            let after = seen.last().map(|peeked| peeked.id.as_str());
            let page = broker.peek(&subject.workers(), Queue::Live, after, limit).await.unwrap();
            assert!(page.len() <= limit && seen.len() <= 6);
            if page.is_empty() {
                break;
            }
            seen.extend(page);
        }
        seen.retain(|peeked| !(subject.quirks().peeks_finished && peeked.message.body == "2"));
        if subject.quirks().requeues_last {
            seen.sort_by(|one, other| one.message.body.cmp(&other.message.body));
        }
        let unseen = if subject.quirks().holds_by_connection || subject.quirks().sees_only_waiting { 2 } else { 0 };
        assert_eq!(bodies(&seen), ["1", "3", "4", "5", "6"][unseen..], "in pages of {limit}");
    }
    assert!(member.take(3).await.iter().all(|delivery| delivery.loan.failures == 0));
}

pub async fn provisioning_keeps_messages_and_changes_nothing(subject: Subject) {
    let broker = subject.open();
    broker.provision(&subject.workers()).await.unwrap();
    publish_each(&*broker, &subject.topic(), ["1", "2", "3"]).await;
    let member = subject.join(&broker).await;
    let [one, two] = member.expect(["1", "2"]).await;
    member.finish_all(&[one]).await;
    broker.provision(&subject.workers()).await.unwrap();
    assert_eq!(member.renew(&[two]).await.unwrap(), []);
    member.expect(["3"]).await;
    member.expect_nothing(QUIET).await;
}

pub async fn messages_outlast_the_process(mut subject: Subject) {
    let (broker, member) = start(&subject, &["done", "parked", "waiting"]).await;
    let [done, parked] = member.expect(["done", "parked"]).await;
    member.finish_all(&[done]).await;
    member.park(parked.receipt, &Message::new("letter")).await.unwrap();
    member.close().await;
    drop((broker, member));
    if subject.broker.backend().has_server() {
        subject.broker.go_down();
        subject.broker.come_up().await;
    }
    let broker = subject.open();
    let dead = broker.peek(&subject.workers(), Queue::Dead, None, 10).await.unwrap();
    assert_eq!(bodies(&dead), [subject.parked("parked", "letter")]);
    let member = subject.join(&broker).await;
    let mut taken = member.take(1).await;
    if subject.quirks().crash_undoes_last_acks && taken[0].message.body == "done" {
        taken = member.take(1).await;
        if taken[0].message.body == "parked" {
            taken = member.take(1).await;
        }
    }
    assert_eq!(taken[0].message.body, "waiting");
}

pub async fn per_process_groups_get_a_copy_and_do_not_last(subject: Subject) {
    if subject.quirks().one_group {
        return super::waive("per_process_groups_get_a_copy_and_do_not_last", "every consumer id shares a queue");
    }
    let subject = subject.with_lease(Duration::from_millis(500));
    let broker = subject.open();
    let [leaving, staying] = ["pod-1", "pod-2"].map(|id| Group { per_process: true, ..subject.group(id) });
    let mut members = Vec::new();
    for group in [&leaving, &staying] {
        members.push(Member::join(&*broker, group, Queue::Live).await);
    }
    publish_each(&*broker, &subject.topic(), ["news"]).await;
    // The one that stays parks first, so its letter would be the first to expire.
    for member in members.iter().rev() {
        let [news] = member.expect(["news"]).await;
        member.park(news.receipt, &Message::new("letter")).await.unwrap();
    }
    subject.assert_backlog(&broker, &leaving, Queue::Dead, 1, 0).await;

    // As after a reload.
    let successor = Member::join(&*broker, &leaving, Queue::Live).await;
    successor.expect_nothing(QUIET).await;
    members.remove(0).close().await;
    publish_each(&*broker, &subject.topic(), ["more"]).await;
    for member in [&successor, &members[0]] {
        member.finish_all(&member.expect(["more"]).await).await;
    }
    subject.assert_backlog(&broker, &leaving, Queue::Dead, 1, 0).await;
    successor.close().await;
    successor.dissolve().await;
    eventually("the group's end", async || broker.backlog(&leaving, Queue::Dead).await.unwrap().waiting == 0).await;
    subject.assert_backlog(&broker, &staying, Queue::Dead, 1, 0).await;
    members[0].expect_nothing(QUIET).await;
}
