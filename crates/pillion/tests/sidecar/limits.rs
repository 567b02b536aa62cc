//! Each limit, tried at the value that docs/limits.md states for it, and within a cap on memory.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use futures_util::StreamExt;
use pillion_testkit::{PATIENCE, eventually};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::Code;

use super::grpc::{client, publication};
use super::memory::Growth;
use super::*;

/// The first number in the page's row for `what`, in bytes if it has a unit.
pub fn stated(what: &str) -> usize {
    let page = include_str!("../../../../docs/limits.md");
    let cell = page.lines().find_map(|row| row.strip_prefix(&format!("| {what} | "))).expect(what);
    let mut words = cell.split(' ').map(|word| word.trim_end_matches([',', ';']));
    let number: usize = words.next().unwrap().replace(',', "").parse().unwrap();
    match words.next() {
        Some("KiB") => number << 10,
        Some("MiB") => number << 20,
        _ => number,
    }
}

#[tokio::test]
async fn requests_pass_at_each_limit_and_are_refused_past_it() {
    let sidecar = in_memory().start().await;
    let growth = Growth::of(&sidecar);
    let raw = publish_path("jobs?metadata.rawPayload=true");
    for (excess, status) in [(0, 204), (1, 413), (60 << 20, 413)] {
        let mut socket = std::net::TcpStream::connect(("127.0.0.1", sidecar.http_port)).unwrap();
        let length = stated("A request's body") + excess;
        write!(socket, "POST {raw} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n").unwrap();
        socket.write_all(&vec![0; if excess == 0 { length } else { 0 }]).unwrap();
        let mut line = [0; 12];
        socket.read_exact(&mut line).unwrap();
        assert_eq!(line, format!("HTTP/1.1 {status}").as_bytes());
    }

    let fixed = "/v1.0/healthz".len() + "hostlocalhost".len() + "a".len();
    for (excess, status) in [(0, 204), (1, 431)] {
        let value = "x".repeat(stated("A request's URL and headers") - fixed + excess);
        assert_eq!(request(sidecar.http_port, "GET", "/v1.0/healthz", &[("a", &value)], "").await.status, status);
    }

    // Within the limit, the mistake that is found is that an entry lacks its type.
    let most = stated("Entries in a bulk publish");
    for (entries, status) in [(most, 400), (most + 1, 413), (5 * most, 413)] {
        let body = format!("[{}]", vec![r#"{"a":1}"#; entries].join(","));
        assert_eq!(sidecar.post(&format!("/v1.0/publish/bulk/{PUBSUB}/jobs"), JSON, body).await.status, status);
    }

    let longest = "t".repeat(stated("A topic's name in a publish"));
    client(&sidecar).publish_event(publication(&longest, "", "")).await.unwrap();
    let status = client(&sidecar).publish_event(publication(&format!("{longest}t"), "", "")).await.unwrap_err();
    assert!(status.code() == Code::InvalidArgument && status.message().contains("limit"), "{status:?}");

    for (excess, status) in [(0, 204), (1, 413)] {
        let value = vec![b'x'; stated("Extended metadata") - 1 + excess];
        assert_eq!(request(sidecar.http_port, "PUT", "/v1.0/metadata/a", &[], value).await.status, status);
    }
    growth.assert_below(128 << 20);
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_and_calls_have_a_limit() {
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files }).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let sidecar = in_memory().metrics().args(["--unix-domain-socket".as_ref(), folder.path().as_os_str()]).spawn();
    let connect = |api: &str| UnixStream::connect(folder.path().join(format!("dapr-app-{api}.socket")));
    eventually("the socket", async || connect("grpc").is_ok()).await;
    let growth = Growth::of(&sidecar);

    // An HTTP/2 server begins with its settings, each a number and a value. The third is the most streams.
    let (mut socket, mut head) = (connect("grpc").unwrap(), [0; 9]);
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").and_then(|()| socket.read_exact(&mut head)).unwrap();
    let mut settings = vec![0; head[2].into()];
    socket.read_exact(&mut settings).unwrap();
    let streams = (stated("Calls at once on one HTTP/2 connection") as u32).to_be_bytes();
    assert!(settings.chunks(6).any(|setting| setting[..2] == [0, 3] && setting[2..] == streams));

    fn admits_only<S: Read + Write>(most: usize, connect: impl Fn() -> S) {
        let mut open = Vec::from_iter((0..=most).map(|_| connect()));
        let mut is_served = || {
            let mut socket = open.pop().unwrap();
            socket.write_all(b"HEAD / HTTP/1.1\r\nhost: a\r\n\r\n").and_then(|()| socket.read_exact(&mut [0])).is_ok()
        };
        assert_eq!([is_served(), is_served()], [false, true]);
    }
    admits_only(stated("Connections to each API address"), || {
        connect("http").inspect(|socket| socket.set_read_timeout(Some(PATIENCE)).unwrap()).unwrap()
    });
    admits_only(stated("Connections to the metrics or public port"), || {
        std::net::TcpStream::connect(("127.0.0.1", sidecar.metrics_port.unwrap())).unwrap()
    });
    sidecar.logged("refuses a connection").await;
    growth.assert_below(256 << 20);
}

#[tokio::test]
async fn topics_without_end_make_only_so_many_series() {
    let sidecar = in_memory().metrics().start().await;
    let (growth, client, most) = (Growth::of(&sidecar), client(&sidecar), stated("Series of one metric"));
    let long = "t".repeat(stated("A label's value"));
    let topics = [format!("{long}t")].into_iter().chain((0..most + 2).map(|number| number.to_string()));
    let publish = async |topic: String| drop(client.clone().publish_event(publication(&topic, "", "")).await.unwrap());
    futures_util::stream::iter(topics).for_each_concurrent(16, publish).await;
    growth.assert_below(64 << 20);

    let page = request(sidecar.metrics_port.unwrap(), "GET", "/", &[], "").await.text();
    let series = Vec::from_iter(page.lines().filter(|line| line.starts_with("dapr_component_pubsub_egress_count{")));
    assert_eq!(series.len(), most + 1);
    assert!(series.iter().any(|line| line.contains(r#"topic="overflow""#) && line.ends_with(" 3")));
    assert!(series.iter().any(|line| line.contains(&format!(r#"topic="{long}""#))));
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn routed(topic: &str, rule: &str) -> String {
    let routes = format!("routes: {{rules: [{{match: '{rule}', path: /a}}]}}, deadLetterTopic: dead");
    resource("Subscription", topic, &format!("pubsubname: {PUBSUB}, topic: {topic}, {routes}"))
}

#[test]
fn files_past_a_limit_are_refused_by_its_value() {
    let tenfold = |level| format!("k{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 10].join(","));
    let bomb = format!("k0: &a0 x\n{}", String::from_iter((1..30).map(tenfold)));
    let store = "type: secretstores.local.file, version: v1, metadata: [{name: secretsFile, value: secrets.json}]";
    for (text, limit) in [
        (resource("Component", "vault", store), format!("{} levels", stated("Nesting of a secrets file"))),
        (
            resource("Component", "vault", &store.replace("secrets.json", "many.json")),
            format!("{} entries", stated("Entries in a secrets file")),
        ),
        ("#".repeat(64 << 20), format!("{} MiB", stated("A YAML or secrets file") >> 20)),
        ("- ".repeat(1 << 20), format!("{} levels", stated("Nesting of YAML"))),
        (bomb, format!("{} MiB", stated("What a file's aliases add") >> 20)),
        (routed("a", &"!".repeat(1 << 20)), format!("{} bytes", stated("Length of a CEL expression"))),
        (routed("a", &"[".repeat(4000)), format!("{} levels", stated("Nesting of a CEL expression"))),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.yaml"), text).unwrap();
        std::fs::write(folder.path().join("secrets.json"), format!(r#"{{"a":{}}}"#, nested(100_000))).unwrap();
        std::fs::write(folder.path().join("many.json"), format!(r#"{{"a":{:?}}}"#, vec![0; 200_000])).unwrap();
        let capped = r#"ulimit -t 20; ulimit -d 131072; exec "$0" check --resources-path ."#;
        let mut check = std::process::Command::new("sh");
        let output = check.args(["-c", capped, env!("CARGO_BIN_EXE_pillion")]).current_dir(&folder).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(1) && said.contains(&format!(" of {limit}")), "{said}");
    }
}

#[tokio::test]
async fn a_message_that_costs_a_rule_too_much_is_a_dead_letter() {
    let app = TestApp::start([subscription("dead")]).await;
    let rules = [
        routed("steps", "event.data.all(a, event.data.all(b, true))"),
        routed("time", "event.data.all(a, a in event.data)"),
        routed("depth", "event.data != null"),
    ];
    let sidecar = in_memory().app(&app).resource("rules.yaml", rules.join("---\n")).start().await;
    let growth = Growth::of(&sidecar);
    let list = |length: usize| serde_json::Value::from_iter(0..length).to_string();
    let (steps, depth) =
        (stated("Loops of one CEL evaluation"), stated("Nesting of the JSON that an expression reads"));
    let loops = format!("limit of {steps} steps or 1s of CPU");
    for (topic, data, cause) in [
        ("steps", list(1000), Some(&*loops)),
        ("time", list(steps - 1), Some(&*loops)),
        ("depth", nested(depth), Some("recursion limit")),
        ("depth", nested(depth - 1), None),
    ] {
        assert_eq!(sidecar.post(&publish_path(topic), JSON, data).await.status, 204);
        let call = app.next_call().await;
        let response = call.header("pillion-dead-response");
        assert!(cause.map_or(call.path == "/a", |cause| response.unwrap().contains(cause)), "{topic}: {response:?}");
        call.succeed();
    }
    growth.assert_below(128 << 20);
}
