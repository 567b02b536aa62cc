//! The multi-app run file of `dapr run -f`.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::yaml::{self, Field, Fields, Report};
use crate::{DEFAULT_EMBEDDED_PATH, Diagnostic, Place, Severity, Sources, text};

/// The keys that `common` and an app may both have.
const SHARED_KEYS: &[&str] = &[
    "resourcesPaths",
    "resourcesPath",
    "configFilePath",
    "env",
    "logLevel",
    "appProtocol",
    "appSSL",
    "appMaxConcurrency",
    "apiListenAddresses",
    "maxBodySize",
    "readBufferSize",
    "daprHTTPMaxRequestSize",
    "daprHTTPReadBufferSize",
    "enableAppHealthCheck",
    "appHealthCheckPath",
    "appHealthProbeInterval",
    "appHealthProbeTimeout",
    "appHealthThreshold",
    "enableApiLogging",
    "enableProfiling",
    "placementHostAddress",
    "schedulerHostAddress",
    "appLogDestination",
    "daprdLogDestination",
    "runtimePath",
];
const APP_KEYS: &[&str] = &[
    "appDirPath",
    "appID",
    "command",
    "appPort",
    "appChannelAddress",
    "unixDomainSocket",
    "daprHTTPPort",
    "daprGRPCPort",
    "daprInternalGRPCPort",
    "metricsPort",
    "profilePort",
    "containerImage",
    "containerImagePullPolicy",
    "createService",
    "scale",
];

#[derive(Clone, Debug)]
pub struct RunFile {
    /// The file's folder, as an absolute path; for `-`, the working directory.
    pub dir: PathBuf,
    /// In file order; at least one.
    pub apps: Vec<RunApp>,
    pub warnings: Vec<Diagnostic>,
}

/// One app, with `common` applied. Paths are absolute, and `None` leaves the choice to the runner or the sidecar.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunApp {
    pub app_id: String,
    /// `appDirPath`: the working directory of the app and its sidecar.
    pub dir: PathBuf,
    /// The run file's folder: see [`Sources::broker_dir`].
    pub broker_dir: PathBuf,
    /// Empty for a sidecar alone.
    pub command: Vec<String>,
    /// For the app, not for its sidecar.
    pub env: BTreeMap<String, String>,
    pub resource_paths: Vec<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub app_port: Option<u16>,
    pub app_protocol: Option<String>,
    pub app_ssl: bool,
    pub app_channel_address: Option<String>,
    pub app_max_concurrency: Option<u32>,
    pub http_port: Option<u16>,
    pub grpc_port: Option<u16>,
    pub internal_grpc_port: Option<u16>,
    pub metrics_port: Option<u16>,
    /// The folder of the sidecar's sockets.
    pub unix_domain_socket: Option<PathBuf>,
    /// `apiListenAddresses`, separated by commas.
    pub listen_addresses: Option<String>,
    /// As the flag takes it, such as `4Mi`.
    pub max_body_size: Option<String>,
    pub read_buffer_size: Option<String>,
    pub enable_app_health_check: bool,
    pub app_health_check_path: Option<String>,
    /// Seconds.
    pub app_health_probe_interval: Option<u32>,
    /// Milliseconds.
    pub app_health_probe_timeout: Option<u32>,
    pub app_health_threshold: Option<u32>,
    pub log_level: Option<String>,
    pub enable_api_logging: bool,
    pub app_log_destination: Option<LogDestination>,
    /// `daprdLogDestination`.
    pub sidecar_log_destination: Option<LogDestination>,
    /// Only a daprd beside the sidecar has a use for these two.
    pub placement_host_address: Option<String>,
    pub scheduler_host_address: Option<String>,
    /// Without it there is one replica.
    pub scale: Option<Scale>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// The messages that call for one replica, which is also the most calls that it makes at once.
    pub message_count: u32,
    /// How long a replica stays after it was last needed.
    pub cooldown_period: Duration,
}

/// Those of Azure Container Apps and KEDA's Service Bus scaler.
impl Default for Scale {
    fn default() -> Self {
        Self { min_replicas: 0, max_replicas: 10, message_count: 5, cooldown_period: Duration::from_secs(300) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogDestination {
    Console,
    File,
    FileAndConsole,
}

impl RunFile {
    /// `path` is a file, a directory that holds `dapr.yaml`, or `-` for standard input.
    pub fn load(path: &Path) -> Result<Self, Vec<Diagnostic>> {
        let file = if path.is_dir() { path.join("dapr.yaml") } else { path.to_owned() };
        let unusable = |cause: String| {
            let remedy = "name a Dapr multi-app run file, or a folder that holds dapr.yaml";
            vec![Diagnostic::new(Severity::Fatal, cause, Some(Place::whole(&file)), remedy)]
        };
        let unreadable = |error: io::Error| unusable(format!("cannot read the run file: {error}"));
        let text = if path == "-" { text::read(io::stdin(), 0) } else { text::read_file(&file) }.map_err(unreadable)?;
        let dir = Path::new(".").join(&file).with_file_name(".").canonicalize().map_err(unreadable)?;
        let node = yaml::documents(&file, &text).into_iter().next();
        let node = node.ok_or_else(|| unusable("the run file is empty".into()))?.map_err(|error| vec![error])?;

        let report = Report::new(&file, "run file", Severity::Fatal);
        let apps = read_apps(report.root(&node), &dir);
        let failed = report.failed();
        let mut warnings = report.finish();
        // A mistake under `common` is found once for each app.
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.to_line()));
        if failed { Err(warnings) } else { Ok(Self { dir, apps, warnings }) }
    }

    /// The embedded broker that all of the file's apps share.
    pub fn embedded_path(&self) -> PathBuf {
        self.dir.join(DEFAULT_EMBEDDED_PATH)
    }
}

impl RunApp {
    /// What this app's sidecar loads. With no pub/sub component it gets the embedded broker.
    pub fn sources(&self) -> Sources {
        Sources {
            resource_paths: self.resource_paths.clone(),
            config_files: self.config_file.iter().cloned().collect(),
            embed_default: Some(self.broker_dir.join(DEFAULT_EMBEDDED_PATH)),
            working_dir: Some(self.dir.clone()),
            broker_dir: Some(self.broker_dir.clone()),
            ..Sources::default()
        }
    }
}

fn read_apps(root: Field, dir: &Path) -> Vec<RunApp> {
    let root = root.fields(&["version", "name", "common", "apps"]);
    let version = root.get("version");
    if version.text().is_none() {
        version.fail("version is missing", "add `version: 1` here");
    } else if version.number::<u32>("1").is_some_and(|version| version != 1) {
        version.warn("this version is unknown, so the file is read as version 1", "write `version: 1`");
    }
    let common = root.get("common").fields(SHARED_KEYS);
    let keys = [APP_KEYS, SHARED_KEYS].concat();
    let (mut apps, mut ids) = (Vec::new(), HashSet::new());
    for item in root.get("apps").items() {
        let app = read_app(item.fields(&keys), common, dir);
        if !ids.insert(app.app_id.clone()) && !app.app_id.is_empty() {
            item.fail(format!("two apps have the id {:?}", app.app_id), "give each app an appID of its own");
        }
        apps.push(app);
    }
    if apps.is_empty() {
        root.get("apps").fail("it has no apps", "list them under `apps`, each with an appDirPath");
    }
    apps
}

fn read_app<'a>(own: Fields<'a>, common: Fields<'a>, file_dir: &Path) -> RunApp {
    // As in Dapr's CLI, an app's zero counts as not written.
    let is_zero = |field: Field| field.node().is_none_or(|node| matches!(node.text(), Some("" | "0")));
    let shared = |key| if is_zero(own.get(key)) { common.get(key) } else { own.get(key) };
    let text = |key| shared(key).text().map(str::to_owned);
    let flag = |key| [own, common].iter().any(|fields| fields.get(key).flag() == Some(true));
    let count = |key| shared(key).number::<i32>("a whole number").and_then(positive);
    let port = |key| {
        let parse = |text: &str| if text == "-1" { Some(0) } else { text.parse::<u16>().ok() };
        own.get(key).parse("a port from 1 to 65535", parse).filter(|port| *port > 0)
    };
    let destination = |key| {
        use LogDestination::{Console, File, FileAndConsole};
        shared(key).choice(&[("console", Console), ("file", File), ("fileAndConsole", FileAndConsole)])
    };

    let dir = own.get("appDirPath").required().and_then(|_| existing_path(own.get("appDirPath"), file_dir));
    let folder_name = dir.as_ref().and_then(|dir| Some(dir.file_name()?.to_string_lossy().into_owned()));
    let dir = dir.unwrap_or_else(|| file_dir.to_owned());
    let runtime_dir = existing_path(own.get("runtimePath"), &dir)
        .or_else(|| existing_path(common.get("runtimePath"), file_dir))
        .or_else(std::env::home_dir);
    let installed = |name: &str| Some(runtime_dir.as_ref()?.join(".dapr").join(name)).filter(|path| path.exists());
    let in_app_dir = |name: &str| Some(dir.join(".dapr").join(name)).filter(|path| path.exists());
    let env = common.get("env").entries().chain(own.get("env").entries());

    RunApp {
        app_id: own.get("appID").text().map(str::to_owned).or(folder_name).unwrap_or_default(),
        broker_dir: file_dir.to_owned(),
        command: own.get("command").strings(),
        env: env.map(|variable| (variable.name.to_owned(), variable.string())).collect(),
        resource_paths: resource_paths(own, &dir)
            .or_else(|| Some(vec![in_app_dir("resources")?]))
            .or_else(|| resource_paths(common, file_dir))
            .unwrap_or_else(|| installed("components").into_iter().collect()),
        config_file: existing_path(own.get("configFilePath"), &dir)
            .or_else(|| in_app_dir("config.yaml"))
            .or_else(|| existing_path(common.get("configFilePath"), file_dir))
            .or_else(|| installed("config.yaml")),
        app_port: port("appPort"),
        app_protocol: text("appProtocol"),
        app_ssl: flag("appSSL"),
        app_channel_address: own.get("appChannelAddress").text().map(str::to_owned),
        app_max_concurrency: count("appMaxConcurrency"),
        http_port: port("daprHTTPPort"),
        grpc_port: port("daprGRPCPort"),
        internal_grpc_port: port("daprInternalGRPCPort"),
        metrics_port: port("metricsPort"),
        unix_domain_socket: existing_path(own.get("unixDomainSocket"), &dir),
        listen_addresses: text("apiListenAddresses"),
        max_body_size: text("maxBodySize").or_else(|| Some(format!("{}Mi", count("daprHTTPMaxRequestSize")?))),
        read_buffer_size: text("readBufferSize").or_else(|| Some(format!("{}Ki", count("daprHTTPReadBufferSize")?))),
        enable_app_health_check: flag("enableAppHealthCheck"),
        app_health_check_path: text("appHealthCheckPath"),
        app_health_probe_interval: count("appHealthProbeInterval"),
        app_health_probe_timeout: count("appHealthProbeTimeout"),
        app_health_threshold: count("appHealthThreshold"),
        log_level: text("logLevel"),
        enable_api_logging: flag("enableApiLogging"),
        app_log_destination: destination("appLogDestination"),
        sidecar_log_destination: destination("daprdLogDestination"),
        placement_host_address: text("placementHostAddress"),
        scheduler_host_address: text("schedulerHostAddress"),
        scale: read_scale(own),
        dir,
    }
}

fn read_scale(app: Fields) -> Option<Scale> {
    const MOST_REPLICAS: u32 = 1000;
    app.get("scale").node()?;
    let (scale, default) = (app.get("scale"), Scale::default());
    let scale = scale.fields(&["minReplicas", "maxReplicas", "messageCount", "cooldownPeriod"]);
    let number = |key, least: u32, most: u32| {
        let parse = |text: &str| text.parse().ok().filter(|number| (least..=most).contains(number));
        scale.get(key).parse(&format!("a whole number from {least} to {most}"), parse)
    };
    let min_replicas = number("minReplicas", 0, MOST_REPLICAS).unwrap_or(default.min_replicas);
    let max_replicas = number("maxReplicas", 1, MOST_REPLICAS).unwrap_or(default.max_replicas.max(min_replicas));
    if max_replicas < min_replicas {
        scale.get("maxReplicas").fail("maxReplicas is below minReplicas", "raise it, or lower minReplicas");
    }
    if max_replicas > 1 && app.get("unixDomainSocket").is_written() {
        app.get("unixDomainSocket").fail("an app's replicas cannot share a socket", "remove it, or remove `scale`");
    }
    let seconds = |text: &str| text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    let cooldown = |text: &str| seconds(text).or_else(|| pillion_core::duration::parse(text));
    Some(Scale {
        min_replicas,
        max_replicas,
        message_count: number("messageCount", 1, 1_000_000).unwrap_or(default.message_count),
        cooldown_period: scale
            .get("cooldownPeriod")
            .parse("a number of seconds", cooldown)
            .unwrap_or(default.cooldown_period),
    })
}

fn positive(number: i32) -> Option<u32> {
    u32::try_from(number).ok().filter(|number| *number > 0)
}

fn resource_paths(fields: Fields, base: &Path) -> Option<Vec<PathBuf>> {
    let written = fields.get("resourcesPaths").items().chain([fields.get("resourcesPath")]);
    let paths: Vec<_> = written.filter_map(|field| existing_path(field, base)).collect();
    (!paths.is_empty()).then_some(paths)
}

fn existing_path(field: Field, base: &Path) -> Option<PathBuf> {
    let written = Path::new(field.text()?);
    let path = match (written.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(written),
    };
    // Links stay unresolved: an app's id may come from one's name, and a deployment may point one elsewhere.
    let tidy = if written.components().any(|part| part.as_os_str() == "..") {
        path.canonicalize()
    } else {
        path.metadata().map(|_| path.components().collect())
    };
    tidy.inspect_err(|error| {
        let remedy = format!("create it or correct the path, which starts at {}", base.display());
        field.fail(format!("{} {written:?} cannot be used: {error}", field.name), remedy);
    })
    .ok()
}
