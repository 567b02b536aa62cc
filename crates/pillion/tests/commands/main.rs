//! The operator's commands, with the real binary and real brokers.

mod brokers;
mod check;
mod console;
mod dead;
mod messages;
mod promises;
mod sidecars;
mod status;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Credit, DeadLetter, Group, Message, Queue};
use pillion_testkit::{PUBSUB, Process, Sidecar, SidecarBuilder, Signal, TestApp, TestBroker, eventually, free_port};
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
        command.env_remove("DAPR_API_TOKEN").env_remove("PILLION_CONSOLE_TOKEN");
        command
    }

    async fn bare(&self, words: &str) -> Output {
        self.fed(words, b"").await
    }

    async fn fed(&self, words: &str, input: &[u8]) -> Output {
        let path = self.0.path().join(format!("input-{}", fastrand::u64(..)));
        fs::write(&path, input).unwrap();
        let mut command = tokio::process::Command::from(self.command(words));
        let output = command.stdin(fs::File::open(path).unwrap()).output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { code: output.status.code().unwrap(), out, err }
    }

    async fn run(&self, words: &str) -> Output {
        self.bare(&format!("{words} --resources-path res")).await
    }

    fn sidecar(&self, app_id: &str) -> SidecarBuilder {
        Sidecar::builder(PILLION, app_id).args(["--resources-path"]).args([self.0.path().join("res")])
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

/// The payloads of a report's messages, which are numbers, in their own order.
fn data(messages: &Value) -> Vec<u64> {
    let mut data: Vec<_> = messages.as_array().unwrap().iter().map(|it| it["data"].as_u64().unwrap()).collect();
    data.sort();
    data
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
async fn every_command_has_an_example_and_a_completion() {
    let folder = Folder::of(&[]);
    let script = folder.bare("completions bash").await.exits(0).out;
    let commands = "run,check,provision,subscriptions export,status,console,publish,peek,tail,dead list,dead show,\
                    dead replay,dead purge,pause,resume,cancel,drain,scaler,manifest kubernetes,manifest containerapp,completions";
    for command in commands.split(',') {
        folder.bare(&format!("{command} --help")).await.exits(0).says("Example");
        assert!(script.contains(&format!(",{})", command.rsplit(' ').next().unwrap())), "{command}");
    }
    folder.bare("dead replay").await.exits(2);
}
