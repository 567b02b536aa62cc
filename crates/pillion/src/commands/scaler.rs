//! `pillion scaler`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use pillion_scale::{Apps, SCALER_PORT, Scaler, Tls};
use pillion_telemetry::{LogLevel, LogOptions, init_logs};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::files::FileArgs;
use crate::drivers;

#[derive(Args)]
#[command(after_help = "A trigger's metadata has appId, and may have topic, pubsub and messageCount.
With --app-id, only that app is served.

Examples:
  pillion scaler --resources-path components
  curl 'http://127.0.0.1:9500/signal?appId=worker'")]
pub struct ScalerArgs {
    /// Where gRPC and JSON are served; a cluster needs 0.0.0.0:9500
    #[arg(long, value_name = "ADDRESS", default_value_t = (Ipv4Addr::LOCALHOST, SCALER_PORT).into())]
    listen: SocketAddr,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve only clients with a certificate of this PEM authority
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// debug, info, warn, error or fatal
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LogLevel,
    /// Log in JSON
    #[arg(long)]
    log_as_json: bool,
    #[command(flatten)]
    files: FileArgs,
}

impl ScalerArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        init_logs(LogOptions { level: self.log_level, json: self.log_as_json, ..LogOptions::default() })?;
        let apps = Apps::new(&self.files.usable_inputs()?, drivers::loader);
        for folder in apps.all_sources().flat_map(|sources| &sources.resource_paths) {
            ensure!(folder.is_dir(), "{folder:?} is not a folder; name one of YAML files with --resources-path");
        }
        let tls = self.tls_cert.zip(self.tls_key);
        let tls = tls.map(|(certificate, key)| Tls { certificate, key, client_authority: self.tls_client_ca });
        tls.as_ref().map(Tls::acceptor).transpose()?;
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener = TcpListener::bind(self.listen).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {}; choose another with --listen", self.listen))?;
        tracing::info!("the scaler listens on {}", listener.local_addr()?);
        tokio::select! {
            never = Scaler::new(apps, self.files.app_id().map(str::to_owned), tls).serve(listener) => match never {},
            _ = terminate.recv() => Ok(ExitCode::SUCCESS),
            _ = interrupt.recv() => Ok(ExitCode::SUCCESS),
        }
    }
}
