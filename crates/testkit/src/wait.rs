use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a test waits for something that should happen. It is reached only on failure, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits `future`, or panics naming `what` after [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}

/// Asks until the answer is yes: `eventually("an empty queue", async || queue.len().await == 0).await`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}
