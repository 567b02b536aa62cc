//! `pillion run`, with the real binary and real apps.

mod browser;
mod export;
mod life;
mod scaling;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pillion_testkit::{Process, Signal, eventually, free_port};
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::TempDir;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/model-pipeline");
const JOBS: usize = 6;

/// The example's worker, with each job held until the file `go` exists.
const GATED_WORKER: &str = r#"
import os, time, app
def run_inference(prompt):
    while not os.path.exists("../go"):
        time.sleep(0.02)
    return prompt
app.run_inference = run_inference
app.main()
"#;

/// A folder that is the working directory, the home and the temporary folder of the runs in it.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::create_dir(project.path("tmp")).unwrap();
        project
    }

    /// A copy of the example, on a free port.
    fn example() -> Self {
        let project = Self::new();
        for file in ["dapr.yaml", "components/jobs.yaml", "ingest/app.py", "worker/app.py"] {
            project.write(file, &fs::read_to_string(Path::new(EXAMPLE).join(file)).unwrap());
        }
        project.replace("dapr.yaml", "8471", &free_port().to_string());
        project
    }

    fn gated_example() -> Self {
        let project = Self::example();
        project.write("worker/gated.py", GATED_WORKER);
        let run_file = project.read("dapr.yaml");
        let (before, after) = run_file.rsplit_once("app.py").unwrap();
        project.write("dapr.yaml", &format!("{before}gated.py{after}"));
        project
    }

    /// One app, `worker`, which is tests/run/worker.py with these further keys.
    fn with_worker(keys: &str) -> Self {
        let project = Self::new();
        let (script, port) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/run/worker.py"), free_port());
        let app = format!(
            "appID: worker, appDirPath: ., appPort: {port}, resourcesPath: res, command: [python3, {script:?}]"
        );
        project.write("dapr.yaml", &format!("version: 1\napps: [{{{app}, {keys}}}]"));
        project.write("res/none.txt", "");
        project.write("subscriptions.json", r#"[{"pubsubname": "pubsub", "topic": "jobs", "route": "/jobs"}]"#);
        project
    }

    /// Each app is an id, a shell script and any more keys.
    fn with_apps(apps: &[(&str, &str, &str)]) -> Self {
        let project = Self::new();
        let app = |(id, script, keys): &(&str, &str, &str)| {
            format!("  - {{appID: {id}, appDirPath: ., command: [sh, -c, {script:?}], {keys}}}\n")
        };
        project.write("dapr.yaml", &format!("version: 1\napps:\n{}", apps.iter().map(app).collect::<String>()));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn replace(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} lacks {old:?}");
        self.write(name, &text.replace(old, new));
    }

    /// The contents of the log file whose name starts so.
    fn log_file(&self, start: &str) -> Option<Vec<u8>> {
        let mut files = fs::read_dir(self.path(".dapr/logs")).ok()?.map(Result::unwrap);
        Some(fs::read(files.find(|file| file.file_name().to_str().unwrap().starts_with(start))?.path()).unwrap())
    }

    fn command(&self, args: &[&str]) -> Command {
        self.pillion(&[&["run"], args].concat())
    }

    /// Another command, in the same folder. Returns its exit code and its output.
    async fn ask(&self, words: &str) -> (i32, String) {
        let command = Process::spawn(words, &mut self.pillion(&Vec::from_iter(words.split(' '))));
        (exit_code(&command).await, command.log())
    }

    async fn succeed(&self, words: &str) -> String {
        let (code, output) = self.ask(words).await;
        assert_eq!(code, 0, "{output}");
        output
    }

    fn pillion(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pillion"));
        command.env_remove("DAPR_API_TOKEN").env_remove("PILLION_CONSOLE_TOKEN");
        command.args(args).current_dir(self.0.path()).process_group(0);
        command.env("HOME", self.0.path()).env("TMPDIR", self.path("tmp")).env_remove("DAPR_RUNTIME_PATH");
        command.env("SECONDS_PER_JOB", "0.05");
        command
    }

    fn run(&self, args: &[&str]) -> Process {
        Process::spawn("pillion run", &mut self.command(args))
    }

    /// Runs to the end, and returns the exit code and the output.
    async fn finish(&self, args: &[&str]) -> (i32, String) {
        let run = self.run(args);
        let code = exit_code(&run).await;
        assert_eq!(self.processes(), [], "left running");
        assert!(self.has_no_temporary_files());
        (code, run.log())
    }

    /// Those that work in this folder, with their command lines. One that has ended has no folder.
    fn processes(&self) -> Vec<(Pid, String)> {
        let root = self.0.path().canonicalize().unwrap();
        let ours = |process: PathBuf| {
            fs::read_link(process.join("cwd")).ok().filter(|folder| folder.starts_with(&root))?;
            let pid = Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)?;
            Some((pid, fs::read_to_string(process.join("cmdline")).ok()?.replace('\0', " ")))
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| ours(entry.ok()?.path())).collect()
    }

    fn has_no_temporary_files(&self) -> bool {
        fs::read_dir(self.path("tmp")).unwrap().next().is_none()
    }
}

async fn exit_code(run: &Process) -> i32 {
    run.exited().await.code().expect("the run ends by itself")
}

/// As a terminal does it: to the whole foreground group.
fn press_ctrl_c(run: &Process) {
    kill_process_group(Pid::from_raw(run.id().cast_signed()).unwrap(), Signal::INT).unwrap();
}

async fn logged_times(run: &Process, text: &str, times: usize) {
    eventually(&format!("{text:?} {times} times"), async || run.log().matches(text).count() >= times).await;
}

async fn assert_each_job_finishes_once(project: &Project, run: Process) {
    logged_times(&run, "== APP - worker == finished", JOBS).await;
    press_ctrl_c(&run);
    assert_eq!(exit_code(&run).await, 0);
    for job in 1..=JOBS {
        assert_eq!(run.log().matches(&format!("started job-{job}\n")).count(), 1, "job {job}");
    }
    assert_eq!(project.processes(), []);
}
