//! From serving the API to being ready: reaching the app, learning its subscriptions, and joining their groups.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use pillion_api::App;
use pillion_engine::{Backoff, Trouble};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::state::State;
use super::together::Together;

/// How long the files' subscriptions wait for the app to name its own, which would replace them.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
const ASK_AGAIN: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(5));

pub async fn start(state: &State, discovers: bool, together: Option<&Together>) -> Infallible {
    let tried = Notify::new();
    let learn = async {
        if let Some(app) = &state.app {
            app.reached().await;
            app.becomes_healthy(true).await;
            match discovers {
                true => discover(state, app, &tried).await,
                false => tracing::info!("Skipping programmatic subscription loading, as --disable-init-endpoints says"),
            }
            app.open_for_calls();
        }
        tried.notify_one();
        state.engine.ready().await;
        state.api.set_subscribed();
        if let Some(together) = together {
            together.subscribed(&state.engine).await;
        }
    };
    let become_ready = async {
        if let Some(app) = &state.app {
            app.reached().await;
            // As in daprd, an app that is not healthy does not hold readiness back.
            if app.first_probe().await {
                tried.notified().await;
            }
        }
        state.engine.ready().await;
        state.api.set_ready(true);
        tracing::info!("dapr initialized. Status: Running.");
    };
    tokio::join!(learn, become_ready);
    std::future::pending().await
}

/// Asks until the app answers. The files' subscriptions begin after the first try, however that ends.
async fn discover(state: &State, app: &App, tried: &Notify) {
    let go_ahead = || {
        app.open_for_calls();
        tried.notify_one();
    };
    if !*state.has_pubsub.borrow() {
        go_ahead();
        drop(state.has_pubsub.subscribe().wait_for(|any| *any).await);
    }
    for failures in 1.. {
        let mut asking = pin!(app.subscriptions());
        let answer = match timeout(FIRST_ANSWER, &mut asking).await {
            Ok(answer) => answer,
            Err(_) => {
                go_ahead();
                asking.await
            }
        };
        match answer {
            Ok(subscriptions) => {
                let topics: Vec<_> = subscriptions.iter().map(|subscription| &subscription.topic).collect();
                tracing::info!("app is subscribed to the following topics in its own code: {topics:?}");
                state.engine.problems().clear(Trouble::Discovery, &[]);
                return state.set_programmatic(subscriptions).await;
            }
            Err(cause) => {
                let cause = format!("cannot learn the app's subscriptions, and keeps asking: {cause}");
                state.engine.problems().raise(Trouble::Discovery, &[], cause);
            }
        }
        go_ahead();
        sleep(ASK_AGAIN.after(failures)).await;
        app.reached().await;
    }
}
