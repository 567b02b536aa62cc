//! Reading the resources, which may have to wait for a vault.

use std::time::Duration;

use pillion_config::{Loader, Resources, Severity};
use pillion_engine::Backoff;
use pillion_telemetry::log_diagnostic;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const ASK_AGAIN: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(15));

/// A reading blocks on files and vaults, so it has a thread of its own.
pub async fn read(mut loader: Loader) -> (Resources, Loader) {
    spawn_blocking(move || (loader.load(), loader)).await.expect("reading resources does not panic")
}

/// Without its secrets a component would be missing, and the app's publishes refused by a sidecar that looks healthy.
pub async fn first_reading(new_loader: impl Fn() -> Loader) -> (Resources, Loader) {
    let mut failures = 0;
    loop {
        let (resources, loader) = read(new_loader()).await;
        if !resources.awaits_vault || resources.severity() == Some(Severity::Fatal) {
            return (resources, loader);
        }
        resources.diagnostics.iter().filter(|found| found.severity == Severity::Error).for_each(log_diagnostic);
        tracing::error!("the sidecar starts once its secret store answers, and keeps asking");
        failures += 1;
        sleep(ASK_AGAIN.after(failures)).await;
    }
}
