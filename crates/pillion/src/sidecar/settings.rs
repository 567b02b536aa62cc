//! What the flags and the environment come to, with Dapr's defaults and checked against each other.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pillion_api::{ApiSettings, AppSettings, HealthCheck, Protocol};
use pillion_config::{Identity, Sources};
use pillion_core::parse_flag;
use pillion_telemetry::{LogOptions, LogOutput};

use super::Flags;

impl Flags {
    pub fn log_options(&self) -> LogOptions {
        let file = (!self.log_file.is_empty()).then(|| LogOutput::File(self.log_file.clone().into()));
        let outputs = self.log_outputs.iter().cloned().chain(file).collect();
        LogOptions { app_id: self.app_id.clone(), level: self.log_level, json: self.log_as_json, brief: false, outputs }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.app_id.is_empty(), "--app-id is missing; it names the app and its consumer group");
        ensure!(!self.app_id.contains('.'), "--app-id {:?} has a dot, which Dapr reserves for namespaces", self.app_id);
        match &*self.mode.to_lowercase() {
            "standalone" | "" => {}
            "kubernetes" => bail!(
                "--mode kubernetes takes resources from Dapr's operator, which Pillion does not talk to; \
                 `pillion manifest kubernetes` writes a Deployment that mounts them as files"
            ),
            other => bail!("--mode {other:?} is unknown; use standalone"),
        }
        let app = [("--app-port", &*self.app_channel_address, Some(self.app_port).filter(|port| *port != 0))];
        let daprd = self.forward_to.iter().flat_map(|to| to.ports()).map(|(host, port)| ("--forward-to", host, port));
        for (flag, _, port) in app.into_iter().chain(daprd).filter(|(_, host, _)| is_local(host)) {
            let is_ours = self.unix_domain_socket.is_empty()
                && [Some(self.dapr_http_port), Some(self.dapr_grpc_port)].contains(&port);
            ensure!(!is_ours, "{flag} names a port of the sidecar's own API; change one of them");
        }
        self.unsupported.iter().for_each(|name| tracing::warn!("--{name} has no effect in Pillion"));
        if !self.stray_words.is_empty() {
            tracing::warn!(
                "{} words on the command line belong to no flag, and are ignored; a switch takes its value as --name=false",
                self.stray_words.len()
            );
        }
        Ok(())
    }

    pub fn sources(&self) -> Sources {
        let paths = |written: &[String]| -> Vec<PathBuf> {
            written.iter().filter(|path| !path.is_empty()).map(PathBuf::from).collect()
        };
        let resource_paths = Some(paths(&self.resources_path)).filter(|paths| !paths.is_empty());
        Sources {
            resource_paths: resource_paths.unwrap_or_else(|| paths(self.components_path.as_slice())),
            named_components: self.component.clone(),
            config_files: paths(&self.config),
            embed_all: self.embed_all.clone(),
            embed_default: self.embed_default.clone(),
            working_dir: None,
            broker_dir: self.broker_dir.clone(),
        }
    }

    /// With the variables that daprd sets for its files to use.
    pub fn identity(&self) -> Identity {
        let mut identity = Identity::from_env(&self.app_id);
        let ports = [
            ("APP_PORT", self.app_port),
            ("DAPR_PORT", self.dapr_http_port),
            ("DAPR_HTTP_PORT", self.dapr_http_port),
            ("DAPR_GRPC_PORT", self.dapr_grpc_port),
            ("DAPR_METRICS_PORT", self.metrics_port),
        ];
        identity.variables.extend(ports.map(|(name, port)| (name.into(), port.to_string())));
        identity.variables.insert("APP_ID".into(), self.app_id.clone());
        identity
    }

    pub fn api_settings(&self) -> Result<ApiSettings> {
        let size = |bytes: Option<i64>, old: Option<i32>, shift: u32| {
            let written = [bytes, old.map(|old| i64::from(old) << shift)];
            written.into_iter().flatten().find_map(|bytes| usize::try_from(bytes).ok())
        };
        let max_body_size = size(self.max_body_size, self.dapr_http_max_request_size, 20).unwrap_or(4 << 20);
        // Launchers always pass daprd's default of 4 KiB, beyond which Go's server allows 4 KiB more.
        let header_size = size(self.read_buffer_size, self.dapr_http_read_buffer_size, 10).filter(|size| *size > 0);
        let origins = self.allowed_origins.split(',').map(str::trim).filter(|origin| !origin.is_empty());
        Ok(ApiSettings {
            app_id: self.app_id.clone(),
            token: variable("DAPR_API_TOKEN")?,
            max_body_size: if max_body_size == 0 { usize::MAX } else { max_body_size },
            max_header_size: header_size.map_or(64 << 10, |size| size.saturating_add(4 << 10)),
            allowed_origins: origins.map(String::from).collect(),
            api_logging: self.enable_api_logging,
            h2c: variable("DAPR_HTTP_DISABLE_H2C")?.and_then(|value| parse_flag(&value)) != Some(true),
            forward_to: self.forward_to.clone(),
            is_local: !self.unix_domain_socket.is_empty() || self.dapr_listen_addresses.split(',').all(is_local),
            app: self.app_settings()?,
        })
    }

    fn app_settings(&self) -> Result<AppSettings> {
        let or = |written: i32, default| u32::try_from(written).ok().filter(|value| *value > 0).unwrap_or(default);
        let health = self.enable_app_health_check.then(|| HealthCheck {
            path: Some(&*self.app_health_check_path).filter(|path| !path.is_empty()).unwrap_or("/healthz").into(),
            interval: Duration::from_secs(or(self.app_health_probe_interval, 5).into()),
            timeout: Duration::from_millis(or(self.app_health_probe_timeout, 500).into()),
            threshold: or(self.app_health_threshold, 3),
        });
        let is_coherent = health.as_ref().is_none_or(|health| health.timeout <= health.interval);
        ensure!(
            is_coherent,
            "--app-health-probe-timeout (milliseconds) is longer than --app-health-probe-interval (seconds)"
        );
        let token = variable("APP_API_TOKEN")?.map(TryInto::try_into).transpose();
        Ok(AppSettings {
            host: Some(&*self.app_channel_address).filter(|host| !host.is_empty()).unwrap_or("127.0.0.1").into(),
            port: Some(self.app_port).filter(|port| *port != 0),
            protocol: match (self.app_protocol, self.app_ssl) {
                (Protocol::Http, true) => Protocol::Https,
                (Protocol::Grpc, true) => Protocol::Grpcs,
                (protocol, _) => protocol,
            },
            max_concurrency: usize::try_from(self.app_max_concurrency).ok().filter(|calls| *calls > 0),
            health,
            token: token.ok().context("APP_API_TOKEN has a character that no header can carry")?,
        })
    }
}

fn is_local(host: &str) -> bool {
    matches!(host.trim_matches([' ', '[', ']']), "" | "localhost" | "127.0.0.1" | "::1")
}

/// A value from a secret file often ends in a newline, which no header can carry. An unreadable token must not
/// pass for an unset one.
fn variable(name: &str) -> Result<Option<String>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let text = value.to_str().map(str::trim).filter(|text| !text.is_empty());
    Ok(Some(text.with_context(|| format!("{name} is blank, or is not UTF-8 text"))?.to_owned()))
}
