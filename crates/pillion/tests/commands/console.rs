//! Who may use `pillion console`. The page itself is tested in a browser, under `pillion run`.

use http::Request;
use pillion_testkit::{Reply, send};

use super::*;

struct Console(u16, #[expect(dead_code, reason = "it ends when dropped")] Process);

impl Console {
    async fn start(folder: &Folder, flags: &str, variables: &[(&str, &str)]) -> Self {
        let port = free_port();
        let mut command = folder.command(&format!("console --resources-path res --listen 127.0.0.1:{port} {flags}"));
        let process = Process::spawn("pillion console", command.envs(variables.iter().copied()));
        process.logged(&format!("console on http://127.0.0.1:{port}")).await;
        Self(port, process)
    }

    async fn ask(&self, operation: &str, headers: &[(&'static str, &str)], body: Value) -> Reply {
        let mut request = Request::post(format!("/api/{operation}")).header("content-type", "application/json");
        headers
            .iter()
            .for_each(|(name, value)| _ = request.headers_mut().unwrap().insert(*name, value.parse().unwrap()));
        send(self.0, request.body(body.to_string()).unwrap()).await.unwrap()
    }

    async fn publish(&self, headers: &[(&'static str, &str)]) -> u16 {
        self.ask("publish", headers, json!({"pubsub": PUBSUB, "topic": "jobs", "data": "1"})).await.status
    }
}

async fn files(broker: &TestBroker) -> Folder {
    let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    folder.run("provision").await.exits(0);
    folder
}

#[tokio::test]
async fn another_sites_page_can_neither_read_nor_change_anything() {
    let broker = TestBroker::sqlite();
    let folder = files(&broker).await;
    let console = Console::start(&folder, "", &[]).await;
    for headers in [
        [("host", "shop.example"), ("origin", "http://shop.example")],
        [("host", "localhost.shop.example"), ("accept", "*/*")],
        [("host", "localhost:1"), ("origin", "http://localhost:2")],
        [("host", "localhost"), ("origin", "null")],
    ] {
        assert_eq!(
            (console.publish(&headers).await, console.ask("overview", &headers, json!({})).await.status),
            (403, 403)
        );
    }
    assert_eq!(console.publish(&[("content-type", "text/plain")]).await, 400);
    assert_eq!(console.publish(&[("host", "[::1]:1"), ("origin", "http://[::1]:1")]).await, 200);
    assert_eq!(console.ask("overview", &[], json!({})).await.json()["subscriptions"][0]["waiting"], 1);
    let page = send(console.0, Request::new("")).await.unwrap();
    assert!(page.headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
}

#[tokio::test]
async fn a_token_is_needed_beyond_loopback_and_wherever_the_sidecars_have_one() {
    let broker = TestBroker::sqlite();
    let folder = files(&broker).await;
    folder.run("console --listen 0.0.0.0:0").await.exits(1).says("set PILLION_CONSOLE_TOKEN");
    for variable in ["PILLION_CONSOLE_TOKEN", "DAPR_API_TOKEN"] {
        let console = Console::start(&folder, "", &[(variable, "sesame\n")]).await;
        assert_eq!(console.ask("overview", &[], json!({})).await.status, 401);
        assert_eq!(console.publish(&[("authorization", "Bearer sesam")]).await, 401);
        assert_eq!(console.publish(&[("authorization", "Bearer sesame"), ("host", "console.example")]).await, 200);
    }
}

#[tokio::test]
async fn a_read_only_console_changes_nothing() {
    let broker = TestBroker::sqlite();
    let folder = files(&broker).await;
    let console = Console::start(&folder, "--read-only", &[]).await;
    assert_eq!(console.publish(&[]).await, 403);
    let of = json!({"of": {"appId": "worker", "pubsub": PUBSUB, "topic": "jobs"}});
    for (operation, body) in
        [("replay", of.clone()), ("pause", json!({})), ("resume", json!({})), ("cancel", json!("id"))]
    {
        assert_eq!(console.ask(operation, &[], body).await.status, 403);
    }
    assert_eq!(console.ask("dead", &[], of).await.json()["letters"], json!([]));
    let overview = console.ask("overview", &[], json!({})).await.json();
    assert_eq!((&overview["readOnly"], &overview["subscriptions"][0]["waiting"]), (&json!(true), &json!(0)));
}
