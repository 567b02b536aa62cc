//! Choosing subscriptions, `provision` and `status`.

use super::*;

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
