//! The operator's commands, with the real binary and real brokers.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Credit, DeadLetter, Group, Message, Queue};
use pillion_testkit::{PUBSUB, Process, Sidecar, Signal, TestApp, TestBroker, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

const PILLION: &str = env!("CARGO_BIN_EXE_pillion");

/// A working directory and home, with a resources folder named `res`.
struct Folder(TempDir);

struct Output {
    code: i32,
    out: String,
    err: String,
}

impl Folder {
    fn of(documents: &[&str]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::create_dir(folder.0.path().join("res")).unwrap();
        folder.write("res/all.yaml", &documents.join("\n---\n"));
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(PILLION);
        command.args(words.split_whitespace()).current_dir(self.0.path()).env("HOME", self.0.path());
        command.env_remove("DAPR_RUNTIME_PATH").env_remove("NAMESPACE").env_remove("POD_NAME");
        command
    }

    async fn bare(&self, words: &str) -> Output {
        let output = tokio::process::Command::from(self.command(words)).output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { code: output.status.code().unwrap(), out, err }
    }

    async fn run(&self, words: &str) -> Output {
        self.bare(&format!("{words} --resources-path res")).await
    }

    async fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} --json")).await.exits(0).json()
    }
}

impl Output {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in\n{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn never_says(self, text: &str) -> Self {
        assert!(!self.out.contains(text) && !self.err.contains(text), "{text:?} in\n{}{}", self.out, self.err);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

fn component(name: &str, type_name: &str, options: &str) -> String {
    format!(
        "apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {{name: {name}}}\n\
         spec: {{type: {type_name}, version: v1, metadata: [{options}]}}\n"
    )
}

/// `more` is further fields of `spec`, each after a comma.
fn subscription(topic: &str, apps: &str, more: &str) -> String {
    format!(
        "apiVersion: dapr.io/v2alpha1\nkind: Subscription\nmetadata: {{name: {topic}}}\nscopes: [{apps}]\n\
         spec: {{pubsubname: {PUBSUB}, topic: {topic}, routes: {{default: /{topic}}}{more}}}\n"
    )
}

fn group(app: &str, topic: &str) -> Group {
    Group { topic: topic.into(), consumer_id: app.into(), ..Group::default() }
}

fn event(data: impl Into<Value>) -> Message {
    let event = json!({"specversion": "1.0", "id": "e1", "time": "2020-01-01T00:00:00Z", "data": data.into()});
    Message::new(event.to_string())
}

fn letter(from: &Group, message: &Message, response: &str) -> Message {
    let Group { topic, consumer_id, .. } = from.clone();
    let time = jiff::Timestamp::now();
    DeadLetter { topic, consumer_id, reason: "failed".into(), response: response.into(), attempts: 3, time }
        .attach_to(message)
}

/// Parks these in `group` alone, as its sidecar would.
async fn park(broker: &dyn Broker, group: &Group, messages: &[Message], response: &str) {
    let consumer = broker.consume(group, Queue::Live).await.unwrap();
    for messages in messages.chunks(100) {
        futures_util::future::try_join_all(messages.iter().map(|message| broker.replay(group, message))).await.unwrap();
        let mut left = messages.len();
        while left > 0 {
            let batch = consumer.fetch(Credit::of(left), &CancellationToken::new()).await.unwrap();
            let park = async |it: &pillion_core::Delivery| {
                consumer.park(it.loan.receipt, &letter(group, &it.message, response)).await
            };
            left -= futures_util::future::try_join_all(batch.iter().map(park)).await.unwrap().len();
        }
    }
    consumer.close().await;
}

async fn held(broker: &dyn Broker, group: &Group, queue: Queue) -> Vec<Message> {
    let (mut messages, mut after) = (Vec::new(), None::<String>);
    loop {
        let page = broker.peek(group, queue, after.as_deref(), 500).await.unwrap();
        let Some(last) = page.last() else { return messages };
        after = Some(last.id.clone());
        messages.extend(page.into_iter().map(|peeked| peeked.message));
    }
}

/// With leases short enough for a test to wait out.
async fn durable_brokers() -> [(TestBroker, Arc<dyn Broker>); 2] {
    [(TestBroker::sqlite(), &pillion_sqlite::DESCRIPTOR), (TestBroker::redis().await, &pillion_redis::DESCRIPTOR)].map(
        |(broker, driver)| {
            let broker = broker.with_lease(Duration::from_secs(3));
            let opened = broker.open(driver);
            (broker, opened)
        },
    )
}

#[tokio::test]
async fn help_names_the_sidecar_and_the_commands() {
    let help = Folder::of(&[]).bare("--help").await.exits(0);
    help.says("pillion --app-id ID ...").says("pillion --app-id x --help").says("provision").says("dead");
}

#[tokio::test]
async fn check_reports_all_problems_with_their_places_and_ends_with_the_promises() {
    let options = "{name: redisPasword, value: hunter2}, {name: maxLenApprox, value: 10}";
    let folder = Folder::of(&[
        &(component(PUBSUB, "pubsub.redis", options) + "scopes: [worker]"),
        &subscription("jobs", "worker", ""),
        &subscription("bills", "billing", ""),
        &component("old", "pubsub.natsstreaming", "{name: natsURL, value: 'nats://me:hunter2@nats'}"),
    ]);
    let text = folder.run("check").await.exits(1).never_says("hunter2");
    let text = text
        .says("did you mean \"redisPassword\"?")
        .says("which app \"billing\" may not load\n  --> res/all.yaml:14:1");
    let text = text.says("\n      type: pubsub.jetstream\n").says("2 errors, 2 warnings.");
    let (_, end) =
        text.out.split_once("Promises for topic \"jobs\" on \"pubsub\" (pubsub.redis), app worker:\n").unwrap();
    assert!(
        end.starts_with("  NO   stored: with option maxLenApprox") && end.ends_with("  yes  shared fairly\n"),
        "{end}"
    );

    let report = folder.run("check --json").await.exits(1).never_says("hunter2").json();
    let findings = report["findings"].as_array().unwrap();
    let lines: Vec<_> =
        findings.iter().map(|it| (it["severity"].as_str().unwrap(), it["line"].as_u64().unwrap())).collect();
    assert_eq!(lines, [("warning", 4), ("warning", 4), ("error", 14), ("error", 24)]);
    let holds: Vec<_> =
        report["subscriptions"][0]["promises"].as_array().unwrap().iter().map(|it| &it["holds"]).collect();
    assert_eq!((&report["ok"], holds), (&json!(false), [false, false, true, true].map(Value::from).iter().collect()));
}

#[tokio::test]
async fn check_tells_what_a_timeout_or_a_passing_group_gives_up() {
    let resiliency = "apiVersion: dapr.io/v1alpha1\nkind: Resiliency\nmetadata: {name: r}\n\
                      spec: {policies: {timeouts: {DefaultTimeoutPolicy: 1m}}}";
    let pubsub = component(PUBSUB, "pubsub.redis", "{name: consumerID, value: '{podName}'}");
    let with = |more| Folder::of(&[&pubsub, resiliency, &subscription("jobs", "worker", more)]);
    let text = with(", deadLetterTopic: dead").run("check").await.exits(0).says("at the first failure");
    text.says("NO   stored: each replica has a group")
        .says("NO   held as long as the work takes: a Resiliency timeout");
    with(", metadata: {expectedDuration: 1h}").run("check").await.exits(1).says("does not fit in the timeout of 1m");
}

#[tokio::test]
async fn check_never_passes_for_want_of_anything_to_check() {
    Folder::of(&[]).bare("check").await.exits(1).says("say where the files are");
    Folder::of(&[]).run("check").await.exits(1).says("no pub/sub component is loaded");
    let folder = Folder::of(&[&(component(PUBSUB, "pubsub.redis", "") + "scopes: [worker]")]);
    folder.run("check --app-id wroker").await.exits(1).says("(now: worker)");
    folder.run("check --app-id worker").await.exits(0).says("No problems found.\n\nPromises for any subscription");
    folder.write("dapr.yaml", "version: 1\napps: [");
    assert_eq!(folder.bare("check -f . --json").await.exits(1).json()["findings"][0]["severity"], "error");
}

#[tokio::test]
async fn check_holds_the_resources_against_the_run_file() {
    let run_file = |port| {
        let apps =
            format!("{{appID: web, appDirPath: ., appPort: 1}}, {{appID: worker, appDirPath: ., appPort: {port}}}");
        format!("version: 1\ncommon: {{resourcesPath: res}}\napps: [{apps}]")
    };
    let pubsub = component(PUBSUB, "pubsub.sqlite", "") + "scopes: [worker]";
    let folder = Folder::of(&[&pubsub, &subscription("jobs", "", ""), &subscription("typo", "wokrer", "")]);
    folder.write("dapr.yaml", &run_file(2));
    folder.bare("check -f .").await.exits(0).says("did you mean \"worker\"?").says("(pubsub.sqlite), app worker:");
    folder.bare("check -f . --app-id web").await.exits(1).says("which app \"web\" may not load");
    folder.bare("check -f . --app-id wbe").await.exits(1).says("did you mean \"web\"?");

    let folder = Folder::of(&[&pubsub, &subscription("jobs", "worker", "")]);
    folder.write("dapr.yaml", &run_file(0));
    folder.bare("check -f .").await.exits(1).says("does not run for app \"worker\", which has no appPort");
}

#[tokio::test]
async fn check_for_daprd_tells_what_a_move_back_would_change_or_strand() {
    let jobs = subscription("jobs", "worker", ", metadata: {maxAttempts: 3, idempotencyKey: event.id}");
    let embedded = Folder::of(&[&component(PUBSUB, "pubsub.sqlite", ""), &jobs]);
    embedded.run("check").await.exits(0).never_says("daprd");
    embedded.run("check --for daprd").await.exits(1).says("daprd has no embedded broker");

    let broker = TestBroker::redis().await;
    let folder = Folder::of(&[&broker.component(PUBSUB), &jobs]);
    folder.run("check --for daprd --live").await.exits(0).says("ignores idempotencyKey").says("runs past 60 s");
    park(&*broker.open(&pillion_redis::DESCRIPTOR), &group("worker", "jobs"), &[event(1), event(2)], "").await;
    folder.run("check --for daprd --live").await.exits(1).says("strand its parked letters, now 2");
    folder.run("provision --for daprd").await.exits(2).says("--recreate");
    folder.run("provision --recreate --for daprd").await.exits(0);
    assert_eq!(folder.json("status").await["subscriptions"][0]["parked"], 2);
}

#[tokio::test]
async fn the_example_passes_check() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/model-pipeline");
    let output = Command::new(PILLION).args(["check", "-f", example]).output().unwrap();
    assert!(output.status.success() && output.stdout.starts_with(b"No problems found."), "{output:?}");
}

#[tokio::test]
async fn a_broker_that_is_down_is_an_error_and_never_a_count_of_zero() {
    let mut broker = TestBroker::redis().await;
    let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    folder.run("check --live").await.exits(0);
    broker =
        broker.with_option("redisHost", format!("127.0.0.1:{}", free_port())).with_option("redisPassword", "hunter2");
    folder.write("res/all.yaml", &(broker.component(PUBSUB) + "---\n" + &subscription("jobs", "worker", "")));
    folder.run("check").await.exits(0);
    for command in ["check --live", "provision", "status", "dead list", "dead replay --all"] {
        folder.run(command).await.exits(1).says("127.0.0.1").never_says("hunter2");
    }
    let status = &folder.run("status --json").await.exits(1).json()["subscriptions"][0];
    assert!(status["waiting"].is_null() && status["error"].is_string(), "{status}");
}

#[tokio::test]
async fn a_provisioned_subscription_keeps_messages_and_status_counts_them() {
    for (broker, opened) in durable_brokers().await {
        let folder =
            Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", ", deadLetterTopic: dead")]);
        folder.run("provision").await.exits(0).says("Provisioned topic \"jobs\" on \"pubsub\" for app \"worker\"");
        let jobs = group("worker", "jobs");
        park(&*opened, &jobs, &[event(0)], "").await;
        for (topic, job) in [("jobs", 1), ("jobs", 2), ("jobs", 3), ("dead", 4)] {
            opened.publish(topic, &event(job)).await.unwrap();
        }
        assert_eq!(folder.json("provision").await["subscriptions"][0]["entities"].as_array().unwrap().len(), 2);

        let status = &folder.json("status").await["subscriptions"][0];
        let counts = ["waiting", "running", "parked", "onDeadLetterTopic"].map(|key| status[key].as_u64().unwrap());
        assert_eq!(counts, [3, 0, 1, 1]);
        assert!(status["oldestSeconds"].as_u64().unwrap() > 86_400);
        folder.run("status").await.exits(0).says("worker  pubsub  jobs   3        0 ").says("1 parked, 1 on \"dead\"");
    }
}

#[tokio::test]
async fn a_subscription_is_chosen_only_where_the_files_leave_no_doubt() {
    let sqlite = |name, more: &str| component(name, "pubsub.sqlite", "") + more;
    let chosen = async |folder: &Folder, flags: &str| {
        let report = folder.json(&format!("status {flags}")).await;
        let name = |it: &Value| ["appId", "pubsub", "topic"].map(|key| it[key].as_str().unwrap()).join("/");
        report["subscriptions"].as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" ")
    };

    let folder = Folder::of(&[&sqlite(PUBSUB, ""), &sqlite("other", ""), &subscription("jobs", "a, b", "")]);
    assert_eq!(chosen(&folder, "").await, "a/pubsub/jobs b/pubsub/jobs");
    assert_eq!(chosen(&folder, "--app-id b").await, "b/pubsub/jobs");
    assert_eq!(chosen(&folder, "--app-id c --pubsub other --topic in-code").await, "c/other/in-code");
    folder.run("dead replay --all").await.exits(1).says("2 subscriptions fit");
    folder.run("dead replay --app-id a").await.exits(2).says("--all");
    folder.run("status --app-id c").await.exits(1).says("no subscription in the files fits");
    folder.run("status --app-id c --topic t").await.exits(1).says("several pub/subs (other, pubsub)");
    folder.run("status --pubsub other --topic t").await.exits(1).says("name it with --app-id");
    folder.run("status --app-id c --pubsub othre --topic t").await.exits(1).says("did you mean \"other\"?");

    let for_all = subscription("jobs", "", "");
    Folder::of(&[&sqlite(PUBSUB, "scopes: [a, b]"), &for_all]).run("provision").await.exits(1).says("which app");
    assert_eq!(chosen(&Folder::of(&[&sqlite(PUBSUB, "scopes: [a]"), &for_all]), "").await, "a/pubsub/jobs");
    let shared = component(PUBSUB, "pubsub.sqlite", "{name: consumerID, value: crew}");
    assert_eq!(chosen(&Folder::of(&[&shared, &for_all]), "").await, "/pubsub/jobs");
    assert_eq!(chosen(&Folder::of(&[&shared, &subscription("jobs", "a, b", "")]), "").await, "a/pubsub/jobs");

    let folder = Folder::of(&[&sqlite(PUBSUB, ""), &for_all]);
    let apps = "apps: [{appID: ingest, appDirPath: .}, {appID: worker, appDirPath: ., appPort: 1}]";
    folder.write("dapr.yaml", &format!("version: 1\ncommon: {{resourcesPath: res}}\n{apps}"));
    for flags in ["", "--topic in-code"] {
        folder.bare(&format!("provision -f . {flags}")).await.exits(0).says("app \"worker\"").never_says("ingest");
    }
}

#[tokio::test]
async fn what_may_be_missing_from_a_report_is_said() {
    let jobs = subscription("jobs", "worker", "");
    let folder = Folder::of(&[&component(PUBSUB, "pubsub.sqlite", ""), &jobs, "kind: [Subscription"]);
    folder.run("provision").await.exits(1).says("invalid YAML").says("Provisioned");
    folder.run("provision --topic jobs").await.exits(0);

    let folder = Folder::of(&[&component(PUBSUB, "pubsub.in-memory", ""), &jobs]);
    folder.run("status").await.exits(0).says("jobs   ? ").says("lives inside each sidecar");
    folder.run("dead replay --all").await.exits(1).says("lives inside each sidecar");
}

#[tokio::test]
async fn dead_list_shows_why_and_what_with_no_control_character_and_takes_nothing() {
    let hostile = "\x1b[2J\u{9b}\u{202e}\r\nforged";
    let big = Message::new(r#"{"specversion": "1.0", "data": {"n": 18446744073709551616}}"#);
    let messages = [event(hostile), big, Message::new(&b"\xff\x00"[..])];
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
        park(&*opened, &group("worker", "jobs"), &messages, &format!("HTTP 500: {hostile}")).await;

        let text =
            folder.run("dead list").await.exits(0).says("3 dead letters of").says("failed after 3 attempts, parked");
        let json = folder.run("dead list --json").await.exits(0).says(r#"{"n": 18446744073709551616}"#);
        for out in [&text.out, &json.out] {
            assert!(!out.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']) && !out.contains("\nforged"), "{out}");
        }
        let letters = &json.json()["letters"];
        assert_eq!((&letters[0]["data"], &letters[2]["dataBase64"]), (&json!(hostile), &json!("/wA=")));
        assert_eq!(letters[0]["response"], format!("HTTP 500: {hostile}"));

        let first = folder.json("dead list --limit 2").await;
        assert_eq!((first["letters"].as_array().unwrap().len(), &first["more"]), (2, &json!(true)));
        assert_eq!(folder.json("dead list --limit 3").await["more"], false);
    }
}

#[tokio::test]
async fn a_replay_reaches_only_the_subscription_that_failed() {
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker, audit", "")]);
        folder.run("provision").await.exits(0);
        let [worker, audit] = ["worker", "audit"].map(|app| group(app, "jobs"));
        let mut messages: Vec<_> = (0..150).map(event).collect();
        messages[0].metadata.insert("tenant".into(), "a".into());
        park(&*opened, &worker, &messages, "").await;
        park(&*opened, &audit, &messages[..1], "").await;

        folder.run("dead replay --all --app-id worker").await.exits(0).says("Replayed 150 of 150 dead letters");
        assert_eq!(held(&*opened, &worker, Queue::Live).await, messages);
        assert_eq!(held(&*opened, &worker, Queue::Dead).await, []);
        assert_eq!(held(&*opened, &audit, Queue::Live).await, []);
        assert_eq!(held(&*opened, &audit, Queue::Dead).await.len(), 1);
        assert_eq!(folder.json("dead replay --all --app-id worker").await["replayed"], 0);
    }
}

#[tokio::test]
async fn a_shared_dead_letter_topic_keeps_what_is_not_the_subscriptions() {
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB)]);
        let flags = "--app-id worker --topic jobs --dead-letter-topic dead";
        folder.run(&format!("provision {flags}")).await.exits(0);
        let [jobs, dead, others] = [group("worker", "jobs"), group("worker", "dead"), group("worker", "other")];
        let mut foreign: Vec<_> = (0..100).map(|job| letter(&others, &event(job), "")).collect();
        foreign.extend([letter(&group("audit", "jobs"), &event("audit's"), ""), event("a daprd's")]);
        let own = ["first", "last"].map(event);
        let [first, last] = own.each_ref().map(|message| letter(&jobs, message, ""));
        let all: Vec<_> = [&first].into_iter().chain(&foreign).chain([&last]).collect();
        assert!(opened.publish_all("dead", &all).await.iter().all(Result::is_ok));

        folder.run("dead list --app-id worker --topic jobs").await.exits(0).says("add --dead-letter-topic");
        folder.run(&format!("dead list {flags}")).await.exits(0).says("2 dead letters of").says("also holds 102");
        let report = folder.json(&format!("dead replay --all {flags}")).await;
        assert_eq!(["found", "replayed", "others"].map(|key| &report[key]), [2, 2, 102].map(Value::from).each_ref());
        assert_eq!(held(&*opened, &jobs, Queue::Live).await, own);
        let kept = held(&*opened, &dead, Queue::Live).await;
        assert!(kept.len() == foreign.len() && foreign.iter().all(|letter| kept.contains(letter)));
    }
}

#[tokio::test]
async fn an_interrupted_replay_loses_nothing() {
    const LETTERS: usize = 2000;
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
        let jobs = group("worker", "jobs");
        park(&*opened, &jobs, &Vec::from_iter((0..LETTERS).map(event)), "").await;
        let waiting = async || opened.backlog(&jobs, Queue::Live).await.unwrap().waiting as usize;

        // A letter that is in another's hands keeps each of these replays from ending by itself.
        let (holder, never) = (opened.consume(&jobs, Queue::Dead).await.unwrap(), CancellationToken::new());
        let loans = [holder.fetch(Credit::of(1), &never).await.unwrap()[0].loan];
        for signal in [Signal::INT, Signal::KILL] {
            let before = waiting().await;
            let replay = Process::spawn("replay", &mut folder.command("dead replay --all --resources-path res"));
            eventually("the replay to begin", async || {
                holder.renew(&loans).await.unwrap();
                waiting().await > before || before == LETTERS - 1
            })
            .await;
            replay.signal(signal);
            assert!(!replay.exited().await.success());
            if signal == Signal::INT {
                assert!(replay.log().contains("nothing is lost: it was interrupted"), "{}", replay.log());
                assert_eq!(waiting().await + held(&*opened, &jobs, Queue::Dead).await.len(), LETTERS);
            }
        }
        holder.hand_back(&loans).await.unwrap();

        folder.run("dead replay --all").await.exits(0);
        let live = held(&*opened, &jobs, Queue::Live).await;
        assert_eq!(live.iter().map(|message| &message.body).collect::<BTreeSet<_>>().len(), LETTERS);
        assert!(live.len() <= LETTERS + 64, "more than one batch was repeated");
        assert_eq!(held(&*opened, &jobs, Queue::Dead).await, []);
    }
}

/// With real sidecars: jobs fail, are listed, and come back to the app that failed them and to no other.
async fn dead_letters_make_the_round_trip(broker: TestBroker) {
    const JOBS: usize = 3;
    let mut topics = Vec::new();
    for (name, partitions) in [("parks", 2), ("first", 2), ("second", 1), ("dead", 1)] {
        topics.push(broker.create_topic(name, partitions).await);
    }
    let [parks, first, second, dead] = <[String; 4]>::try_from(topics).unwrap();
    let [worker_id, audit_id] = ["worker", "audit"].map(|app| broker.name(app));
    let (both, to_topic) =
        (format!("{worker_id}, {audit_id}"), format!(", deadLetterTopic: {dead}, metadata: {{maxAttempts: 1}}"));
    let folder = Folder::of(&[
        &broker.component(PUBSUB),
        &subscription(&parks, &both, ", metadata: {maxAttempts: 1}"),
        &subscription(&first, &both, &to_topic),
        &subscription(&second, &worker_id, &to_topic),
    ]);
    folder.run("provision").await.exits(0);
    folder.run("check --live").await.exits(0).says("No problems found.");
    let start = async |app_id: &str| {
        let app = TestApp::start([]).await;
        let sidecar = Sidecar::builder(PILLION, app_id).args(["--resources-path"]).args([folder.0.path().join("res")]);
        (sidecar.app(&app).start().await, app)
    };
    let ((sidecar, worker), (_audits_sidecar, audit)) = tokio::join!(start(&worker_id), start(&audit_id));

    for job in 0..JOBS {
        for topic in [&parks, &second, &first] {
            sidecar.publish(topic, job).await;
            worker.next_call().await.answer(500, "out of tokens");
        }
        audit.next_call().await.succeed();
        audit.next_call().await.succeed();
    }
    let flags = |topic| format!("--app-id {worker_id} --topic {topic}");
    let letters = async |topic| folder.json(&format!("dead list {}", flags(topic))).await["letters"].take();
    for topic in [&parks, &first, &second] {
        eventually("the letters", async || letters(topic).await.as_array().unwrap().len() == JOBS).await;
        assert!(letters(topic).await[0]["response"].as_str().unwrap().contains("out of tokens"));

        assert_eq!(folder.json(&format!("dead replay --all {}", flags(topic))).await["replayed"], JOBS);
        let mut jobs = BTreeSet::new();
        for _ in 0..JOBS {
            let call = worker.next_call().await;
            assert_eq!((&call.path, call.header("pillion-attempt")), (&format!("/{topic}"), Some("1")));
            jobs.insert(call.data().to_string());
            call.succeed();
        }
        assert_eq!((jobs.len(), letters(topic).await), (JOBS, json!([])));
    }
    eventually("nothing to be left", async || {
        let report = folder.json(&format!("status --app-id {worker_id}")).await;
        let counts = |it: &Value| ["waiting", "running", "parked", "onDeadLetterTopic"].map(|key| it[key].as_u64());
        report["subscriptions"].as_array().unwrap().iter().flat_map(counts).flatten().all(|count| count == 0)
    })
    .await;
    tokio::join!(worker.expect_no_call(Duration::from_secs(1)), audit.expect_no_call(Duration::from_secs(1)));
}

#[tokio::test]
async fn round_trip_on_sqlite() {
    dead_letters_make_the_round_trip(TestBroker::sqlite()).await;
}

#[tokio::test]
async fn round_trip_on_redis() {
    dead_letters_make_the_round_trip(TestBroker::redis().await).await;
}

#[cfg(feature = "servicebus")]
#[tokio::test]
async fn round_trip_on_servicebus() {
    let topics = pillion_testkit::azure::ServiceBus::topics(Default::default()).await;
    dead_letters_make_the_round_trip(TestBroker::on(topics)).await;
}

#[cfg(feature = "gcp")]
#[tokio::test]
async fn round_trip_on_gcp() {
    let Some(pubsub) = pillion_testkit::gcp::PubSub::emulated().await else { return };
    dead_letters_make_the_round_trip(TestBroker::on(pubsub)).await;
}

#[cfg(feature = "jetstream")]
#[tokio::test]
async fn round_trip_on_jetstream() {
    dead_letters_make_the_round_trip(pillion_testkit::jetstream::broker().await).await;
}

#[cfg(feature = "jetstream")]
#[tokio::test]
async fn what_is_shown_for_nats_streaming_passes_check() {
    let options = "{name: natsURL, value: 'nats://nats:4222'}, {name: ackWaitTime, value: 5m}, \
                   {name: maxInFlight, value: 1}, {name: deliverAll, value: true}";
    let report = Folder::of(&[&component(PUBSUB, "pubsub.natsstreaming", options)]).run("check --json").await.json();
    let head = "apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {name: pubsub}\n";
    let advised = head.to_owned() + report["findings"][0]["example"].as_str().unwrap();
    Folder::of(&[&advised]).run("check").await.exits(0).says("No problems found.").says("(pubsub.jetstream)");
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn round_trip_on_kafka() {
    dead_letters_make_the_round_trip(pillion_testkit::kafka::broker().await).await;
}

#[cfg(feature = "rabbitmq")]
async fn rabbitmq() -> TestBroker {
    use pillion_testkit::rabbitmq::{Rabbit, Version};
    TestBroker::on(Rabbit::shared(Version::Four).await)
}

#[cfg(feature = "rabbitmq")]
#[tokio::test]
async fn round_trip_on_rabbitmq() {
    dead_letters_make_the_round_trip(rabbitmq().await).await;
}

#[cfg(feature = "rabbitmq")]
#[tokio::test]
async fn a_rabbitmq_queue_is_recreated_with_its_messages_only_when_asked() {
    let mut broker = rabbitmq().await;
    let files = |broker: &TestBroker| Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    files(&broker).run("provision").await.exits(0).never_says("warning");
    broker.open(&pillion_rabbitmq::DESCRIPTOR).publish("jobs", &event(1)).await.unwrap();

    broker = broker.with_option("maxLen", 100);
    let folder = files(&broker);
    for command in ["check --live", "provision", "status"] {
        folder.run(command).await.exits(0).says("--recreate");
    }
    folder.run("provision --recreate").await.exits(0).says("recreated queue").never_says("warning");
    folder.run("check --for daprd").await.exits(1).says("provision --recreate --for daprd");
    folder.run("provision --recreate --for daprd").await.exits(0).says("recreated queue");
    assert_eq!(folder.json("status").await["subscriptions"][0]["waiting"], 1);
}

#[cfg(feature = "eventhubs")]
#[tokio::test]
async fn round_trip_on_eventhubs() {
    dead_letters_make_the_round_trip(TestBroker::on(pillion_testkit::azure::EventHubs::start().await)).await;
}
