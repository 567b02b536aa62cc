//! Apps with `scale`.

use std::time::Duration;

use serde_json::Value;

use super::*;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/checkout");

impl Project {
    async fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.succeed("status --json").await).unwrap()["subscriptions"][0].take()
    }

    async fn reaches(&self, key: &str, value: u64) {
        eventually(&format!("{key} to be {value}"), async || self.status().await[key] == value).await;
    }

    /// Each job runs until the file of its name exists.
    async fn publish(&self, names: &[&str]) {
        for name in names {
            self.succeed(&format!("publish --topic jobs {{\"name\":\"{name}\"}}")).await;
        }
    }

    /// Starts the run, and waits until the first replica has come and gone.
    async fn at_zero(&self) -> Process {
        let run = self.run(&["-f", "."]);
        run.logged("scaling to 0").await;
        self.reaches("replicas", 0).await;
        run
    }
}

/// The numbers that the run has scaled to, in order.
fn course(run: &Process) -> Vec<u32> {
    run.log()
        .split("scaling to ")
        .skip(1)
        .map(|rest| rest.split([',', '\n']).next().unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn the_checkout_example_goes_from_zero_to_five_to_zero_and_handles_each_order_once() {
    let project = Project::new();
    for file in ["dapr.yaml", "components/orders.yaml", "checkout/app.py", "order-processor/app.py"] {
        project.write(file, &fs::read_to_string(Path::new(CHECKOUT).join(file)).unwrap());
    }
    project.replace("dapr.yaml", "8472", &free_port().to_string());
    project.replace(
        "checkout/app.py",
        "def main() -> None:\n",
        "def main():\n    while not os.path.exists('../open'): time.sleep(0.02)\n",
    );
    let run = Process::spawn("pillion run", project.command(&["-f", "."]).env("SECONDS_BETWEEN_RUSHES", "600"));
    run.logged("scaling to 0").await;
    project.reaches("replicas", 0).await;
    project.write("open", "");
    project.reaches("replicas", 5).await;
    logged_times(&run, "scaling to 0", 2).await;
    project.reaches("replicas", 0).await;

    assert_eq!(course(&run).iter().max(), Some(&5));
    for order in 1..=150 {
        assert_eq!(run.log().matches(&format!("processed order {order}\n")).count(), 1, "order {order}");
    }
    eventually("the replicas to end", async || {
        !project.processes().iter().any(|(_, line)| line.contains("order-processor"))
    })
    .await;
    press_ctrl_c(&run);
    assert_eq!((exit_code(&run).await, project.processes()), (0, vec![]));
}

#[tokio::test]
async fn each_replica_takes_its_share_on_its_own_port_up_to_the_maximum() {
    let project = Project::with_worker("scale: {maxReplicas: 2, messageCount: 2}");
    let run = project.at_zero().await;
    project.publish(&["a", "b", "c", "d", "e", "f", "g"]).await;
    project.reaches("runningCalls", 4).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let status = project.status().await;
    assert_eq!([&status["replicas"], &status["runningCalls"], &status["waiting"]], [2, 4, 3]);
    for replica in ["worker.1", "worker.2"] {
        assert_eq!(run.log().matches(&format!("APP - {replica} == started")).count(), 2);
    }
}

#[tokio::test]
async fn the_message_count_never_raises_a_lower_limit() {
    let project = Project::with_worker("appMaxConcurrency: 1, scale: {messageCount: 30}");
    let _run = project.at_zero().await;
    project.publish(&["a", "b"]).await;
    project.reaches("runningCalls", 1).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(project.status().await["runningCalls"], 1);
}

#[tokio::test]
async fn the_idle_replica_goes_and_the_busy_one_finishes_its_job() {
    for (ends, stays) in [("a", "b"), ("b", "a")] {
        let project = Project::with_worker("scale: {messageCount: 1, cooldownPeriod: 0}");
        let run = project.at_zero().await;
        for (name, calls) in [("a", 1), ("b", 2)] {
            project.publish(&[name]).await;
            project.reaches("runningCalls", calls).await;
        }
        project.write(ends, "");
        project.reaches("replicas", 1).await;
        assert!(!run.log().contains("to finish its running calls"));
        project.write(stays, "");
        project.reaches("replicas", 0).await;
        assert_eq!((run.log().matches("== started").count(), run.log().matches("== finished").count()), (2, 2));
        assert_eq!(course(&run), [0, 1, 2, 1, 0]);
    }
}

#[tokio::test]
async fn a_crashed_replica_is_restarted_ever_later_and_its_job_is_not_lost() {
    let project = Project::with_worker("scale: {maxReplicas: 1}");
    let run = project.at_zero().await;
    project.write("crash", "");
    project.publish(&["a"]).await;
    logged_times(&run, "another may start in", 3).await;
    let pause = |rest: &str| pillion_core::duration::parse(rest.lines().next().unwrap()).unwrap();
    let pauses: Vec<_> = run.log().split("another may start in ").skip(1).map(pause).collect();
    assert!(pauses[0] < pauses[2], "{pauses:?}");
    project.write("a", "");
    fs::remove_file(project.path("crash")).unwrap();
    run.logged("finished a").await;
}

#[tokio::test]
async fn a_pause_holds_for_replicas_to_come_and_wakes_none() {
    let project = Project::with_worker("scale: {minReplicas: 0, messageCount: 1, cooldownPeriod: 0}");
    let two = r#"[{"pubsubname": "pubsub", "topic": "jobs", "route": "/"}, {"pubsubname": "pubsub", "topic": "other", "route": "/"}]"#;
    project.write("subscriptions.json", two);
    let run = project.at_zero().await;
    assert!(project.succeed("pause --topic jobs").await.contains("Paused topic \"jobs\""));
    tokio::time::sleep(Duration::from_secs(1)).await;
    project.publish(&["a", "b"]).await;
    project.succeed("publish --topic other {\"name\":\"c\"}").await;
    run.logged("started c").await;
    let status = project.status().await;
    assert_eq!((&status["paused"], &status["waiting"], &status["replicas"]), (&true.into(), &2.into(), &1.into()));
    project.succeed("resume").await;
    project.reaches("runningCalls", 2).await;
}

#[tokio::test]
async fn work_that_waited_is_done_and_then_an_idle_run_ends() {
    let project = Project::with_worker("scale: {messageCount: 1}");
    project.succeed("provision -f . --topic jobs").await;
    for name in ["a", "b"] {
        project.succeed(&format!("publish -f . --topic jobs {{\"name\":\"{name}\"}}")).await;
        project.write(name, "");
    }
    let (code, log) = project.finish(&["-f", ".", "--exit-when-idle", "300ms"]).await;
    assert_eq!((code, log.matches("== finished").count()), (0, 2), "{log}");
}

#[tokio::test]
async fn work_that_cannot_be_counted_is_never_taken_for_none() {
    let project = Project::with_worker("scale: {cooldownPeriod: 0}");
    let mut broker = pillion_testkit::TestBroker::redis().await;
    project.write("res/pubsub.yaml", &broker.component("pubsub"));
    let run = project.at_zero().await;
    project.publish(&["a"]).await;
    run.logged("started a").await;
    broker.go_down();
    run.logged("worker is not scaled for now, as cannot count topic \"jobs\"").await;
    assert_eq!(course(&run), [0, 1]);

    let unsubscribed = Project::with_worker("scale: {cooldownPeriod: 0}");
    unsubscribed.write("subscriptions.json", "[]");
    let run = unsubscribed.run(&["-f", "."]);
    run.logged("no subscription of this app is known").await;
    run.logged("scaling to 1").await;
}

#[tokio::test]
async fn a_broken_subscription_file_is_named_and_its_work_still_counts() {
    let project = Project::with_worker("scale: {cooldownPeriod: 0}");
    let more = "apiVersion: dapr.io/v2alpha1\nkind: Subscription\nmetadata: {name: more}
spec: {pubsubname: pubsub, topic: more, routes: {default: /}}";
    project.write("res/more.yaml", more);
    let run = project.at_zero().await;
    project.succeed("publish --topic more {\"name\":\"a\"}").await;
    run.logged("started a").await;
    project.write("res/more.yaml", "kind: [");
    run.logged("worker is scaled by the subscriptions last known, as the files have an error").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(course(&run), [0, 1]);
    project.write("a", "");
    logged_times(&run, "scaling to 0", 2).await;
}

#[tokio::test]
async fn an_exported_subscription_wakes_the_app_until_its_code_turns_out_to_lack_it() {
    let project = Project::with_worker("scale: {cooldownPeriod: 0}");
    let run = project.at_zero().await;
    project.succeed("subscriptions export -o exported.yaml").await;
    project.write("res/exported.yaml", &project.read("exported.yaml").replace("jobs", "old"));
    project.succeed("provision --topic old").await;
    project.succeed("publish --topic old {\"name\":\"a\"}").await;
    logged_times(&run, "scaling to 0", 2).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(course(&run), [0, 1, 0]);
}

#[tokio::test]
async fn a_scale_that_cannot_be_is_refused_with_its_place() {
    let project = Project::with_worker("scale: {minReplicas: 3, maxReplicas: 2, messageCount: 0, cooldown: 5}");
    let (code, log) = project.finish(&["-f", "."]).await;
    assert_eq!(code, 1);
    for cause in ["maxReplicas is below minReplicas", "from 1 to 1000000", "cooldown", "dapr.yaml:2:"] {
        assert!(log.contains(cause), "{cause} in {log}");
    }
}

#[cfg(feature = "rabbitmq")]
#[tokio::test]
async fn a_queue_that_goes_with_its_last_consumer_is_made_anew_and_still_wakes_the_app() {
    let broker = pillion_testkit::rabbitmq::broker().await;
    let project = Project::with_worker("scale: {cooldownPeriod: 0}");
    let broker = broker.with_option("deletedWhenUnused", true);
    project.write("res/pubsub.yaml", &broker.component("pubsub"));
    let run = project.at_zero().await;
    for name in ["a", "b"] {
        project.write(name, "");
        // Nothing can keep what is published before the queue is back.
        let publish = format!("publish --topic jobs {{\"name\":\"{name}\"}}");
        eventually("the queue", async || !project.succeed(&publish).await.contains("no subscription")).await;
        run.logged(&format!("finished {name}")).await;
        project.reaches("replicas", 0).await;
    }
}

#[tokio::test]
async fn an_app_without_a_port_is_scaled_by_its_streams_and_they_can_be_exported() {
    let (project, python) =
        (Project::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/sdks/python/bin/python"));
    let script = "from dapr.clients import DaprClient
client = DaprClient()
stream = client.subscribe(pubsub_name='pubsub', topic='jobs')
for message in stream:
    print('handled', message.data())
    stream.respond_success(message)
";
    project.write("app.py", script);
    project.write("res/none.txt", "");
    let app = format!(
        "appID: worker, appDirPath: ., resourcesPath: res, command: [{python:?}, app.py], scale: {{cooldownPeriod: 0}}"
    );
    project.write("dapr.yaml", &format!("version: 1\napps: [{{{app}}}]"));
    let run = project.at_zero().await;
    project.publish(&["a"]).await;
    run.logged("handled {'name': 'a'}").await;
    logged_times(&run, "scaling to 0", 2).await;
    assert_eq!(course(&run), [0, 1, 0]);

    project.succeed("subscriptions export -o res/exported.yaml").await;
    assert!(project.read("res/exported.yaml").contains("declared-in: stream"));
    assert!(project.succeed("check").await.contains("No problems found"));
    assert!(project.ask("check --for daprd").await.1.contains("daprd would run it with no route"));
}
