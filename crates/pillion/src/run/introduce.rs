//! A run whose only purpose is to learn the apps' subscriptions. Its broker is thrown away, and no app gets a message.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::{join_all, try_join_all};
use pillion_activity::Activity;
use pillion_config::{LogDestination, RunApp};
use pillion_ops::Sidecar;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::Plan;
use super::replica::Replica;
use super::supervisor::Run;

const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// An app without a port opens its streams one after another.
pub const MORE_STREAMS_WITHIN: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(20);

/// An app that already listens on its port is asked as it is. Any other is started, and stopped again.
pub async fn introduce(mut apps: Vec<RunApp>) -> Result<Vec<(Sidecar, Activity)>> {
    if apps.is_empty() {
        return Ok(Vec::new());
    }
    let broker_dir = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    for app in &mut apps {
        let address = app.app_port.map(|port| (app.app_channel_address.as_deref().unwrap_or("127.0.0.1"), port));
        match address {
            Some(address) if TcpStream::connect(address).await.is_ok() => app.command.clear(),
            _ if !app.command.is_empty() => {}
            _ => bail!("app {:?} is not listening, and there is no command to start it with", app.app_id),
        }
        (app.http_port, app.grpc_port, app.metrics_port, app.unix_domain_socket) = (None, None, None, None);
        (app.listen_addresses, app.scale, app.log_level) = (None, None, Some("fatal".into()));
        (app.app_log_destination, app.sidecar_log_destination) = (Some(LogDestination::Console), None);
        app.broker_dir = broker_dir.path().into();
    }
    let run = Run::prepare(Plan { apps, embedded: true, is_introduction: true, ..Plan::default() })?;
    let learnt = async {
        let mut replicas = run.first_replicas()?;
        let ask = async {
            run.start(&mut replicas).await?;
            try_join_all(replicas.iter_mut().map(learn)).await
        };
        let learnt = run.shutdown.requested.run_until_cancelled(ask).await;
        join_all(replicas.into_iter().map(Replica::stop)).await;
        learnt.context("it was interrupted")?
    };
    let learnt = learnt.await;
    run.finish().await;
    learnt
}

async fn learn(replica: &mut Replica<'_>) -> Result<(Sidecar, Activity)> {
    let (sidecar, app_id, has_port) = (replica.sidecar(), replica.spec.app_id.clone(), replica.spec.app_port.is_some());
    let asking = async {
        let deadline = Instant::now() + ANSWER_WITHIN;
        loop {
            let activity = sidecar.activity(false).await?;
            if activity.subscribed && has_port {
                return Ok(activity);
            } else if activity.subscribed && !activity.subscriptions.is_empty() {
                sleep(MORE_STREAMS_WITHIN).await;
                return Ok(sidecar.activity(false).await?);
            } else if Instant::now() > deadline {
                let cause = activity.problems.first().map_or("it has no port, and opened no stream", |it| &it.cause);
                bail!("app {app_id:?} named no subscriptions within {} s: {cause}", ANSWER_WITHIN.as_secs());
            }
            sleep(ASK_EVERY).await;
        }
    };
    let activity = tokio::select! { activity = asking => activity?, ending = replica.ending() => bail!(ending) };
    Ok((sidecar, activity))
}
