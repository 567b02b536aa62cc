//! The overview. All open pages share one look, and with none open the brokers are not asked.

use pillion_activity::Scope;
use pillion_ops::{Observer, Selection};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Api;
use crate::reply::{Reply, json};

#[derive(Default)]
pub struct Looks {
    observer: Observer,
    last: Value,
    fresh_until: Option<Instant>,
    needs_backlogs: bool,
}

impl Looks {
    pub fn outdate(&mut self) {
        self.fresh_until = None;
    }
}

impl Api {
    pub(super) async fn overview(&self) -> Reply {
        let mut looks = self.looks.lock().await;
        if looks.fresh_until.is_none_or(|end| end <= Instant::now()) {
            let survey = self.settings.fleet.survey(looks.needs_backlogs).await;
            let project = self.project_with(&survey).await;
            let (targets, doubt) = project.known(&Selection::default());
            let scope = Scope { app_id: self.settings.files.app_id().map(Into::into), ..Scope::default() };
            let mut overview = looks.observer.look(&targets, &survey, &scope).await;
            overview.errors.extend(doubt.map(|doubt| format!("a subscription is not shown, as {doubt}")));
            let period = Observer::period(&targets);
            looks.needs_backlogs = Observer::needs_backlogs(&targets, &overview);
            // A little less, so that a lone page never gets the same look twice.
            looks.fresh_until = Some(Instant::now() + period.mul_f32(0.9));
            looks.last = json!(overview);
            looks.last["periodMs"] = json!(period.as_millis());
            looks.last["pubsubs"] = json!(project.pubsub_names());
            looks.last["readOnly"] = json!(self.settings.read_only);
        }
        looks.last["replay"] = json!(*self.replay.borrow());
        json(&looks.last)
    }
}
