//! `pillion check`.

use super::*;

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
    folder.run("dead replay --all").await.exits(0);
    folder.run("check --for daprd --live").await.says("unfinished messages, now 2, that was replayed");
    Folder::of(&[&broker.component(PUBSUB)]).run("check --live").await.exits(0).says("no queue was looked at");
    folder.run("provision --for daprd").await.exits(2).says("--recreate");
    folder.run("provision --recreate --for daprd").await.exits(0);
    assert_eq!(folder.json("status").await["subscriptions"][0]["waiting"], 2);
}

#[tokio::test]
async fn the_example_passes_check() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/model-pipeline");
    let output = Command::new(PILLION).args(["check", "-f", example]).output().unwrap();
    assert!(output.status.success() && output.stdout.starts_with(b"No problems found."), "{output:?}");
}

#[tokio::test]
async fn the_sidecar_reports_at_start_what_check_does() {
    let folder = Folder::of(&[
        &TestBroker::sqlite().component(PUBSUB),
        &subscription("jobs", "worker", ", metadata: {expectedDuration: 1h}"),
        &subscription("kinds", "worker", "")
            .replace("default: /kinds", "rules: [{match: 'event.data.kind == 1', path: /one}]"),
        "apiVersion: dapr.io/v1alpha1\nkind: Resiliency\nmetadata: {name: short}\n\
         spec: {policies: {timeouts: {short: 1m}}, targets: {components: {pubsub: {inbound: {timeout: short}}}}}",
    ]);
    let findings = folder.run("check --app-id worker --json").await.exits(1).json()["findings"].take();
    let causes: Vec<_> = findings.as_array().unwrap().iter().map(|it| it["cause"].as_str().unwrap()).collect();
    assert_eq!(causes.len(), 3, "{causes:?}");
    let sidecar = folder.sidecar("worker").args(["--log-as-json"]).spawn();
    for (cause, about) in causes.iter().zip(["gives up the promise", "does not fit", "lacks what the rule"]) {
        assert!(cause.contains(about), "{cause}");
        sidecar.logged(json!(cause).to_string().trim_matches('"')).await;
    }
}

#[tokio::test]
async fn a_live_check_asks_the_claim_store() {
    let (broker, keyed) = (TestBroker::sqlite(), ", metadata: {idempotencyKey: event.id, claimStore: claims}");
    let with_store =
        |store: String| Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", keyed), &store]);
    let absent = with_store(component(
        "claims",
        "state.redis",
        &format!("{{name: redisHost, value: '127.0.0.1:{}'}}", free_port()),
    ));
    absent.run("check").await.exits(0);
    absent.run("check --live").await.exits(1).says("its claimStore \"claims\"");
    with_store(component("claims", "state.sqlite", "{name: connectionString, value: claims.db}"))
        .run("check --live")
        .await
        .exits(0);
}
