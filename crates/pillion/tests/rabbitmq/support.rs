use std::process::Command;
use std::sync::Arc;

use pillion_core::{Broker, Group, Message, Queue};
use pillion_testkit::conformance::{Member, group};
use pillion_testkit::rabbitmq::{Rabbit, Version};
use pillion_testkit::{
    PUBSUB, Process, Sidecar, SidecarBuilder, TestApp, TestBroker, eventually, scratch_folder, subscription,
};

pub const PILLION: &str = env!("CARGO_BIN_EXE_pillion");
pub const QUORUM: (&str, &str) = ("queueType", "quorum");

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

/// Declares each `async fn(Site)` as a test on both versions.
macro_rules! on_both_versions {
    ($($case:ident),* $(,)?) => {
        $(mod $case {
            use pillion_testkit::rabbitmq::Version;
            use $crate::support::Site;

            #[tokio::test]
            async fn version_3() {
                super::$case(Site::shared(Version::Three).await).await;
            }

            #[tokio::test]
            async fn version_4() {
                super::$case(Site::shared(Version::Four).await).await;
            }
        })*
    };
}
pub(crate) use on_both_versions;

pub fn workers(broker: &TestBroker, metadata: Pairs) -> Group {
    let metadata = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Group { metadata, ..group(&broker.name("jobs"), &broker.name("worker")) }
}

pub fn message(body: &str, metadata: Pairs) -> Message {
    Message {
        metadata: metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        ..Message::new(body.to_owned())
    }
}

/// A component, with the topic `jobs` and its subscriber `worker`.
pub struct Site {
    pub broker: TestBroker,
    pub topic: String,
}

impl Site {
    pub async fn shared(version: Version) -> Self {
        Self::on(Rabbit::shared(version).await.behind_proxy())
    }

    pub fn on(rabbit: Rabbit) -> Self {
        let broker = TestBroker::on(rabbit);
        Self { topic: broker.name("jobs"), broker }
    }

    /// An empty value counts as not written.
    pub fn with(self, options: Pairs) -> Self {
        Self {
            broker: options.iter().fold(self.broker, |broker, (name, value)| broker.with_option(name, value)),
            ..self
        }
    }

    pub fn rabbit(&self) -> &Rabbit {
        (self.broker.backend() as &dyn std::any::Any).downcast_ref().unwrap()
    }

    pub fn open(&self) -> Arc<dyn Broker> {
        self.broker.open(&pillion_rabbitmq::DESCRIPTOR)
    }

    pub fn workers(&self, metadata: Pairs) -> Group {
        workers(&self.broker, metadata)
    }

    pub async fn join(&self, metadata: Pairs<'_>) -> Member {
        Member::join(&*self.open(), &self.workers(metadata), Queue::Live).await
    }

    pub async fn app(&self, metadata: Pairs<'_>) -> TestApp {
        let mut jobs = subscription(&self.topic);
        metadata.iter().for_each(|&(key, value)| jobs["metadata"][key] = value.into());
        TestApp::start([jobs]).await
    }

    pub fn sidecar(&self, app_id: &str) -> SidecarBuilder {
        Sidecar::builder(PILLION, &self.broker.name(app_id)).broker(&self.broker)
    }

    pub async fn replica(&self, app: &TestApp) -> Sidecar {
        let sidecar = self.sidecar("worker").app(app).start().await;
        sidecar.subscribed(&self.topic).await;
        sidecar
    }

    /// Waits until the workers' queue has this many waiting and running messages.
    pub async fn backlog_becomes(&self, queue: Queue, waiting: u64, running: u64) {
        let broker = self.open();
        eventually(&format!("{waiting} waiting and {running} running in {queue:?}"), async || {
            let backlog = broker.backlog(&self.workers(&[]), queue).await.unwrap();
            (backlog.waiting, backlog.running) == (waiting, Some(running))
        })
        .await;
    }

    /// Runs a command on the workers' subscription, insists on success, and returns all that it printed.
    pub async fn command(&self, words: &str) -> String {
        let folder = scratch_folder();
        std::fs::write(folder.path().join("pubsub.yaml"), self.broker.component(PUBSUB)).unwrap();
        let mut command = Command::new(PILLION);
        command.args(words.split(' ')).arg("--resources-path").arg(folder.path());
        command.args(["--app-id", &self.broker.name("worker"), "--pubsub", PUBSUB, "--topic", &self.topic]);
        let process = Process::spawn("pillion", &mut command);
        assert!(process.exited().await.success(), "pillion {words} failed");
        process.log()
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no {part:?} in: {text}");
}
