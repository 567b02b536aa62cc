//! Starting, stopping and logs.

use super::*;

#[tokio::test]
async fn the_example_finishes_each_job_once() {
    let project = Project::example();
    let run = project.run(&["-f", ".", "--exit-when-idle", "5s", "--fail-on-dead-letter"]);
    assert_eq!(exit_code(&run).await, 0);
    assert!(!run.log().contains("level=error") && !run.log().contains("level=info"));
    let count = |text| run.log().matches(text).count();
    assert_eq!(["published job", "started job", "finished job"].map(count), [JOBS + 1, JOBS, JOBS]);
    assert!(project.path(".pillion/broker.db").exists());
}

#[tokio::test]
async fn jobs_wait_for_an_app_that_starts_after_the_publisher_has_gone() {
    let project = Project::gated_example();
    project.replace("worker/gated.py", "app.main()", "run_inference('')\napp.main()");
    let run = project.run(&["-f", "dapr.yaml"]);
    run.logged("app ingest exited with code 0").await;
    project.write("go", "");
    assert_each_job_finishes_once(&project, run).await;
}

#[tokio::test]
async fn embedded_stands_in_for_a_broker_that_is_not_there() {
    let project = Project::example();
    let redis = format!("[{{name: redisHost, value: '127.0.0.1:{}'}}]", free_port());
    project.replace("components/jobs.yaml", "pubsub.sqlite", "pubsub.redis");
    project.replace("components/jobs.yaml", "[]", &redis);
    assert_each_job_finishes_once(&project, project.run(&["-f", ".", "--embedded"])).await;
}

#[tokio::test]
async fn ctrl_c_lets_running_jobs_finish_and_keeps_the_rest_for_the_next_run() {
    let project = Project::gated_example();
    let first = project.run(&["-f", "."]);
    first.logged("app ingest exited").await;
    logged_times(&first, "started job", 2).await;
    press_ctrl_c(&first);
    first.logged("waiting for the sidecar of worker to finish its running calls").await;
    project.write("go", "");
    assert_eq!(exit_code(&first).await, 0);
    assert_eq!((first.log().matches("started job").count(), first.log().matches("finished job").count()), (2, 2));

    project.write("ingest/app.py", "");
    let second = project.run(&["-f", "."]);
    logged_times(&second, "finished job", JOBS - 2).await;
    press_ctrl_c(&second);
    assert_eq!(exit_code(&second).await, 0);
    let both = first.log() + &second.log();
    assert!((1..=JOBS).all(|job| both.matches(&format!("finished job-{job}")).count() == 1));
}

#[tokio::test]
async fn a_second_ctrl_c_ends_a_drain_and_an_app_that_ignores_sigterm() {
    let project = Project::gated_example();
    project.replace("worker/gated.py", "app.main()", "import signal\nsignal.signal(15, signal.SIG_IGN)\napp.main()");
    let run = project.run(&["-f", "."]);
    run.logged("started job").await;
    press_ctrl_c(&run);
    run.logged("waiting for the sidecar of worker").await;
    press_ctrl_c(&run);
    assert_eq!(exit_code(&run).await, 130);
    assert!(run.log().contains("killed app worker"));
    assert_eq!(project.processes(), []);
}

#[tokio::test]
async fn nothing_is_left_however_the_run_is_ended() {
    for signal in [Signal::TERM, Signal::HUP, Signal::QUIT, Signal::KILL] {
        let project = Project::new();
        let run = project.run(&["--app-id", "parent", "--", "sh", "-c", "sleep 600 & sleep 600 & echo up; wait"]);
        run.logged("== APP - parent == up").await;
        assert!(project.processes().len() >= 5);
        run.signal(signal);
        assert_eq!(run.exited().await.success(), signal != Signal::KILL);
        let is_clean = async || project.processes().is_empty() && project.has_no_temporary_files();
        eventually("all to be gone", is_clean).await;
    }
}

#[tokio::test]
async fn one_app_gets_daprs_environment_and_a_default_pubsub_and_gives_the_run_its_exit_code() {
    let script = r#"
import http.client, os, subprocess, sys
subprocess.Popen(["sleep", "600"])
sidecar = http.client.HTTPConnection("127.0.0.1", int(os.environ["DAPR_HTTP_PORT"]))
sidecar.request("POST", "/v1.0/publish/pubsub/jobs", "1")
print(sidecar.getresponse().status, *(os.environ[name] for name in sys.argv[1:]))
sys.exit(7)
"#;
    let project = Project::new();
    let [app, http, grpc] = [(); 3].map(|()| free_port().to_string());
    let flags = ["-a", "solo", "-p", &app, "-H", &http, "-G", &grpc, "-P", "http", "-M", "-1"];
    let more = ["--app-max-concurrency", "-1", "--enable-api-logging", "--enable-profiling=false"];
    let command = ["--", "python3", "-c", script, "APP_ID", "APP_PORT", "DAPR_HTTP_PORT", "DAPR_GRPC_PORT"];
    let (code, log) = project.finish(&[&flags[..], &more, &command].concat()).await;
    assert_eq!(code, 7, "{log}");
    assert!(log.contains(&format!("== APP - solo == 204 solo {app} {http} {grpc}\n")), "{log}");
    assert!(log.contains("== SIDECAR - solo == "), "{log}");
}

#[tokio::test]
async fn an_app_starts_once_its_sidecar_answers_on_a_unix_socket() {
    let args = ["-a", "solo", "-u", ".", "--", "test", "-S", "dapr-solo-http.socket"];
    let (code, log) = Project::new().finish(&args).await;
    assert_eq!(code, 0, "{log}");
}

#[tokio::test]
async fn the_other_apps_go_on_after_one_fails_and_the_run_fails_at_their_end() {
    let patient = "until [ -e go ]; do sleep 0.02; done; echo done";
    let project = Project::with_apps(&[("failing", "exit 3", ""), ("patient", patient, "")]);
    let run = project.run(&["-f", "."]);
    run.logged("error: app failing exited with code 3").await;
    let has_stopped = async || !project.processes().iter().any(|(_, line)| line.contains("--app-id=failing"));
    eventually("its sidecar to stop", has_stopped).await;
    project.write("go", "");
    assert_eq!(exit_code(&run).await, 3);
    assert!(run.log().contains("== APP - patient == done"));
}

#[tokio::test]
async fn a_sidecar_that_dies_takes_its_app_along() {
    let project = Project::new();
    let run = project.run(&["-a", "solo", "--", "sh", "-c", "echo up; sleep 600"]);
    run.logged("== up").await;
    let (sidecar, _) = project.processes().into_iter().find(|(_, line)| line.contains("--app-id=solo")).unwrap();
    kill_process(sidecar, Signal::KILL).unwrap();
    assert_eq!(exit_code(&run).await, 1);
    assert!(run.log().contains("error: the sidecar of solo was killed by signal 9"));
    assert_eq!(project.processes(), []);
}

#[tokio::test]
async fn a_start_that_fails_says_why_and_leaves_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = listener.local_addr().unwrap().port();
    let twice = format!("daprHTTPPort: {0}, metricsPort: {0}", free_port());
    for (keys, expected) in [
        ("env: {PATH: /nowhere}".to_owned(), "cannot start app second: \"sh\" was not found".to_owned()),
        (format!("appPort: {busy}"), format!("port {busy}, the app port of second, is in use")),
        (format!("daprGRPCPort: {busy}"), format!("port {busy}, the sidecar's gRPC port of second, is in use")),
        (twice, "is both the sidecar's HTTP port of second and the metrics port of second".to_owned()),
        ("resourcesPath: missing".to_owned(), "\"missing\" cannot be used".to_owned()),
        ("resourcesPath: unknown".to_owned(), "pubsub.carrier-pigeon".to_owned()),
        ("logLevel: loud".to_owned(), "error: the sidecar of second exited with code".to_owned()),
    ] {
        let project = Project::with_apps(&[("first", "sleep 600", ""), ("second", "sleep 600", &keys)]);
        let component = "{apiVersion: dapr.io/v1alpha1, kind: Component, metadata: {name: jobs}, spec: \
                         {type: pubsub.carrier-pigeon, version: v1}}";
        project.write("unknown/jobs.yaml", component);
        let (code, log) = project.finish(&["-f", "."]).await;
        assert!(code == 1 && log.contains(&expected), "{keys}: exit {code}\n{log}");
    }
}

#[tokio::test]
async fn bad_flags_are_refused() {
    for (args, expected) in [
        (&[][..], "say what to run"),
        (&["-a", "../up", "--", "true"], "cannot be an app id"),
        (&["-a", "solo", "-p", "70000"], "a port is a number from 1 to 65535"),
        (&["-f", ".", "-p", "8000"], "cannot be used with"),
        (&["-a", "solo", "--daprd", "./absent", "--", "true"], "cannot start the daprd of solo"),
    ] {
        let (code, log) = Project::new().finish(args).await;
        assert!(code != 0 && log.contains(expected), "{args:?}: exit {code}\n{log}");
    }
}

#[tokio::test]
async fn logs_go_where_the_run_file_says() {
    let project = Project::with_apps(&[
        ("usual", "echo out; echo err >&2", ""),
        ("filed", "echo hidden", "appLogDestination: file, daprdLogDestination: fileAndConsole"),
        ("shown", "echo seen", "appLogDestination: console, daprdLogDestination: console"),
    ]);
    let (code, log) = project.finish(&["-f", "."]).await;
    assert_eq!(code, 0, "{log}");
    for line in
        ["APP - usual == out", "APP - usual == err", "APP - shown == seen", "SIDECAR - filed", "SIDECAR - shown"]
    {
        assert!(log.contains(line), "no {line:?} in\n{log}");
    }
    assert!(!log.contains("hidden") && !log.contains("SIDECAR - usual"), "{log}");
    assert_eq!(project.log_file("usual_app").unwrap(), b"out\nerr\n");
    assert_eq!(project.log_file("filed_app").unwrap(), b"hidden\n");
    assert!(!project.log_file("usual_sidecar").unwrap().is_empty());
    assert_eq!(project.log_file("shown"), None);
}

#[tokio::test]
async fn any_bytes_pass_and_a_closed_console_stops_nothing() {
    let script = r"head -c 3000000 /dev/zero | tr '\000' x; printf '\n\377\376\nno newline'";
    let expected = [&vec![b'x'; 3_000_000][..], b"\n\xff\xfe\nno newline"].concat();

    let project = Project::with_apps(&[("odd", script, "")]);
    let output = project.command(&["-f", "."]).output().unwrap();
    assert!(output.status.success());
    assert!(output.stdout.ends_with(b"x\n== APP - odd == \xff\xfe\n== APP - odd == no newline\n"));
    assert_eq!(output.stdout.iter().filter(|byte| **byte == b'x').count(), 3_000_000);

    let project = Project::with_apps(&[("odd", script, "")]);
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = project.command(&["-f", "."]);
    assert!(
        command.stdin(Stdio::null()).stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap().success()
    );
    assert!(project.log_file("odd_app").unwrap() == expected);
}

#[tokio::test]
async fn a_daprd_gets_only_its_own_resources_and_the_calls_that_are_not_ours() {
    let stand_in = r#"#!/usr/bin/env python3
import http.server, pathlib, sys
flags = dict(flag[2:].split("=", 1) for flag in sys.argv[1:])
print(*sys.argv[1:], *(file.read_text() for file in pathlib.Path(flags["resources-path"]).iterdir()), flush=True)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204 if "healthz" in self.path else 299)
        self.end_headers()
http.server.HTTPServer((flags["dapr-listen-addresses"], int(flags["dapr-http-port"])), Handler).serve_forever()
"#;
    let app = r#"
import http.client, os
sidecar = http.client.HTTPConnection("127.0.0.1", int(os.environ["DAPR_HTTP_PORT"]))
sidecar.request("GET", "/v1.0/state/store/key")
print(sidecar.getresponse().status)
"#;
    let project = Project::example();
    let store = "{apiVersion: dapr.io/v1alpha1, kind: Component, metadata: {name: store}, spec: \
                 {type: state.in-memory, version: v1}}";
    project.write("components/store.yaml", store);
    project.write("bin/daprd", stand_in);
    fs::set_permissions(project.path("bin/daprd"), fs::Permissions::from_mode(0o755)).unwrap();
    let port = free_port().to_string();
    let flags = ["-a", "worker", "-p", &port, "--resources-path", "components", "--daprd", "bin/daprd"];
    let (code, log) = project.finish(&[&flags[..], &["--", "python3", "-c", app]].concat()).await;
    assert!(code == 0 && log.contains("== APP - worker == 299"), "{log}");
    let daprd: String = log.lines().filter(|line| line.starts_with("== DAPRD - worker ==")).collect();
    let app_port = format!("--app-port={port}");
    for expected in [&app_port, "--disable-init-endpoints=subscribe", "-listen-address=127.0.0.1", "state.in-memory"] {
        assert!(daprd.contains(expected), "no {expected:?} in {daprd}");
    }
    assert!(!daprd.contains("pubsub."), "{daprd}");
}

#[tokio::test]
async fn as_a_containers_first_process_it_reaps_orphans_and_stops_in_order() {
    let orphans = "(sleep 0.1 &); sleep 1; echo zombies: $(cat /proc/[0-9]*/stat | grep -c ') Z '); exec sleep 600";
    let project = Project::with_apps(&[("app", orphans, "")]);
    let mut contained = Command::new("unshare");
    contained.args(["--user", "--map-root-user", "--pid", "--fork", "--mount-proc", env!("CARGO_BIN_EXE_pillion")]);
    contained.args(["run", "-f", "."]).current_dir(project.path("")).env("TMPDIR", project.path("tmp"));
    let run = Process::spawn("pillion run", &mut contained);
    run.logged("zombies: ").await;
    assert!(run.log().contains("zombies: 0\n"));
    let first = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.id())).unwrap();
    kill_process(Pid::from_raw(first.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    assert_eq!(exit_code(&run).await, 0);
    assert!(run.log().contains("stopping: each sidecar drains") && !run.log().contains("killed"));
}
