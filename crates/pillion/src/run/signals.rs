//! The signals that end a run.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A launcher such as npm passes on the Ctrl-C that we also got from the terminal. That is one request.
pub const ECHO: Duration = Duration::from_millis(100);
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Drain the sidecars, then stop the apps.
    pub requested: CancellationToken,
    /// Wait no longer for running calls.
    pub hurried: CancellationToken,
}

impl Shutdown {
    pub fn on_signals() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut quit = signal(SignalKind::quit())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let shutdown = Self::default();
        let Self { requested, hurried } = shutdown.clone();
        tokio::spawn(async move {
            let mut first = None;
            loop {
                // A terminal that closes may hang up more than once, and nobody meant "hurry" by it.
                let deliberate = tokio::select! {
                    _ = interrupt.recv() => true,
                    _ = terminate.recv() => true,
                    _ = quit.recv() => true,
                    _ = hangup.recv() => false,
                };
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO && deliberate {
                    hurried.cancel();
                }
                requested.cancel();
            }
        });
        Ok(shutdown)
    }

    /// Output waits for a slow reader, such as a pager, until the user insists.
    pub async fn unless_hurried(&self, flush: impl Future<Output = ()>) {
        let impatience = async {
            self.hurried.cancelled().await;
            tokio::time::sleep(LAST_WORDS_WITHIN).await;
        };
        tokio::select! { () = flush => {}, () = impatience => {} }
    }
}
