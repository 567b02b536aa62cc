use tokio::sync::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::Instant;

/// Something that is opened on first use, and again once it is no longer usable.
///
/// Callers return in the order in which they were first polled. Those that waited for an attempt share its failure.
pub struct Reopening<T, E>(Mutex<Option<Result<T, (Instant, E)>>>);

impl<T, E> Default for Reopening<T, E> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone, E: Clone> Reopening<T, E> {
    pub async fn get<F: Future<Output = Result<T, E>>>(
        &self,
        usable: impl FnOnce(&T) -> bool,
        open: impl FnOnce() -> F,
    ) -> Result<T, E> {
        let asked = Instant::now();
        // A task that is out of budget would yield before it has its place in the queue.
        let mut slot = unconstrained(self.0.lock()).await;
        match &*slot {
            Some(Ok(value)) if usable(value) => return Ok(value.clone()),
            Some(Err((failed, error))) if *failed > asked => return Err(error.clone()),
            _ => *slot = None,
        }
        // Boxed, so that callers' futures stay small on the path that opens nothing.
        let result = Box::pin(open()).await;
        *slot = Some(result.clone().map_err(|error| (Instant::now(), error)));
        result
    }
}
