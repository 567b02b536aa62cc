//! The multi-app run file.

use pillion_config::Severity::{Fatal, Warning};
use pillion_config::{LogDestination, RunFile};

use crate::folder::{Folder, assert_reports, component};

#[test]
fn apps_are_resolved_against_common() {
    let folder = Folder::new();
    for file in ["shared/a", "web/own/a", "jobs/.dapr/resources/a", "plain/a", "config.yaml"] {
        folder.write(file, "");
    }
    let text = r#"
version: 1
common:
  resourcesPath: ./shared
  configFilePath: config.yaml
  appMaxConcurrency: 4
  appLogDestination: console
  env: {A: common, PIN: 007}
apps:
- appID: site
  appDirPath: ./web/
  resourcesPaths: [own, ../shared]
  appPort: "8080"
  appMaxConcurrency: -1
  command: [
    "python3", "app.py", 1.50
  ]
  env: {A: own}
- appDirPath: jobs
  appMaxConcurrency: 0
- appDirPath: plain
  appProt: 1
"#;
    folder.write("dapr.yaml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let run = RunFile::load(&folder.path("")).unwrap();
    assert_reports(&run.warnings, &[(Warning, "did you mean \"appPort\"?")]);
    let [site, jobs, plain] = &run.apps[..] else { panic!() };
    assert_eq!((&*site.app_id, &site.dir, site.app_port), ("site", &run.dir.join("web"), Some(8080)));
    assert_eq!(site.command, ["python3", "app.py", "1.50"]);
    assert_eq!((&*site.env["A"], &*site.env["PIN"]), ("own", "007"));
    assert_eq!(site.resource_paths, [run.dir.join("web/own"), run.dir.join("shared")]);
    assert_eq!((site.app_max_concurrency, jobs.app_max_concurrency), (None, Some(4)));
    assert_eq!((&*jobs.app_id, &jobs.resource_paths[..]), ("jobs", &[run.dir.join("jobs/.dapr/resources")][..]));
    assert_eq!(plain.resource_paths, [run.dir.join("shared")]);
    assert_eq!(plain.config_file, Some(run.dir.join("config.yaml")));
    assert_eq!(plain.app_log_destination, Some(LogDestination::Console));
}

#[test]
fn all_apps_share_one_embedded_broker() {
    let mut folder = Folder::new();
    folder.write("a/.dapr/resources/bus.yaml", component("bus", "pubsub.sqlite", &[]));
    folder.write("b/app.py", "");
    let file =
        folder.write("run.yaml", "{version: 1, common: {runtimePath: .}, apps: [{appDirPath: a}, {appDirPath: b}]}");
    let run = RunFile::load(&file).unwrap();
    assert!(run.apps[1].resource_paths.is_empty());
    for app in &run.apps {
        folder.sources = app.sources();
        assert_eq!(folder.load_clean().pubsubs[0].options.get("path"), run.embedded_path().to_str());
    }
}

#[test]
fn reports_every_mistake_once() {
    let folder = Folder::new();
    assert_reports(&RunFile::load(&folder.path("")).unwrap_err(), &[(Fatal, "cannot read the run file")]);
    let text = "common: {resourcesPath: absent}\napps:\n- {appID: a, appDirPath: ., appPort: 70000}\n\
                - {appID: a, command: python3 app.py}";
    assert_reports(
        &RunFile::load(&folder.write("dapr.yaml", text)).unwrap_err(),
        &[
            (Fatal, "version is missing"),
            (Fatal, "resourcesPath \"absent\" cannot be used"),
            (Fatal, "a port from 1 to 65535"),
            (Fatal, "appDirPath is missing"),
            (Fatal, "command has an invalid value"),
            (Fatal, "two apps have the id \"a\""),
        ],
    );
}
