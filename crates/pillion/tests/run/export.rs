//! `pillion subscriptions export`, and drift.

use serde_json::json;

use super::*;

fn with_subscriptions() -> Project {
    let project = Project::with_worker("");
    let rules = json!([{"match": "event.type == \"a: #b\"", "path": "/a"}]);
    let subscriptions = json!([
        {"pubsubname": "pubsub", "topic": "jobs", "route": "/jobs", "deadLetterTopic": "no", "metadata": {"maxAttempts": "3"}},
        {"pubsubname": "pubsub", "topic": "*ü\n---", "routes": {"rules": rules, "default": "/"}, "bulkSubscribe": {"enabled": true}},
    ]);
    project.write("subscriptions.json", &subscriptions.to_string());
    project
}

#[tokio::test]
async fn what_is_exported_serves_the_commands_and_the_app_gets_no_message_meanwhile() {
    let project = with_subscriptions();
    project.succeed("provision -f . --topic jobs").await;
    project.succeed("publish -f . --topic jobs {\"name\":\"a\"}").await;
    assert_eq!(project.ask("subscriptions export -f . --check").await.0, 1);

    let said = project.succeed("subscriptions export -f . --output res/exported.yaml").await;
    assert!(said.contains("exported 2 subscriptions") && !said.contains("started a"), "{said}");
    assert_eq!(project.processes(), []);
    assert!(project.succeed("subscriptions export -f . --check").await.contains("The files agree"));
    assert!(project.succeed("check -f .").await.contains("No problems found"));
    let status = project.succeed("status -f .").await;
    assert!(status.contains("0 parked, 0 on \"no\"") && status.contains("*ü\\n---"), "{status}");
}

#[tokio::test]
async fn drift_fails_the_check_and_a_sidecar_reports_it_and_follows_the_code() {
    let project = with_subscriptions();
    project.succeed("subscriptions export -f . -o res/exported.yaml").await;
    let changed = json!([{"pubsubname": "pubsub", "topic": "jobs", "route": "/jobs"}, {"pubsubname": "pubsub", "topic": "new", "route": "/"}]);
    project.write("subscriptions.json", &changed.to_string());

    let (code, checked) = project.ask("subscriptions export -f . --check").await;
    assert_eq!(code, 1);
    let run = project.run(&["-f", "."]);
    for cause in ["the app's code has other metadata", "and not in the files", "no longer in the app's code"] {
        run.logged(cause).await;
        assert!(checked.contains(cause) && project.succeed("status").await.contains(cause), "{cause}");
    }
    assert!(!project.succeed("pause").await.contains('ü'));
    // The run is asked, and no second copy of the app is started.
    project.write("subscriptions.json", "[]");
    assert!(project.succeed("subscriptions export -f .").await.contains("topic: \"new\""));
}

#[tokio::test]
async fn a_listening_app_is_asked_as_it_is_and_half_an_answer_is_no_export() {
    let project = Project::new();
    let app = pillion_testkit::TestApp::start([pillion_testkit::subscription("jobs")]).await;
    let export = format!("subscriptions export --app-id worker --app-port {}", app.port());
    let text = project.succeed(&export).await;
    assert!(text.contains("topic: \"jobs\"\n  routes:\n    default: \"/jobs\"\nscopes: [\"worker\"]"), "{text}");

    app.serve(
        "/dapr/subscribe",
        200,
        json!([pillion_testkit::subscription("jobs"), {"pubsubname": "pubsub"}]).to_string(),
    );
    let (code, text) = project.ask(&export).await;
    assert!(code == 1 && text.contains("topic is missing") && !text.contains("kind: Subscription"), "{text}");
    let (code, text) = project.ask(&format!("subscriptions export --app-id worker --app-port {}", free_port())).await;
    assert!(code == 1 && text.contains("is not listening"), "{text}");
}
