//! A user's own scale rules, held against the subscriptions that they are meant to count.

mod matching;
mod review;

use pillion_config::{Diagnostic, Severity, Workload, Workloads};

use self::matching::question;
use self::review::Review;
use crate::Apps;

/// With `only`, the workloads of other apps are passed over.
pub fn check_workloads(workloads: Workloads, apps: &Apps, only: Option<&str>) -> Vec<Diagnostic> {
    let Workloads { scaled, mut diagnostics, .. } = workloads;
    let named = only.and_then(|id| apps.blueprint(id).ok()).map(|it| it.resources.app_ids).unwrap_or_default();
    let is_an_app = |id: &&str| named.contains_key(*id) || apps.in_run_file(id).is_some();
    // A lone workload is that of the app that was asked about, unless it is plainly another's.
    let stated_id = |workload: &Workload| {
        let asked_about = workload.triggers.iter().find_map(question).map(|question| question.app_id);
        let plainly = [asked_about.as_deref(), Some(&*workload.name)].into_iter().flatten().find(is_an_app);
        let lone = only.filter(|_| scaled.len() == 1);
        workload.app_id.as_deref().or(plainly).or(lone).or(asked_about.as_deref()).map(str::to_owned)
    };
    let has_own = scaled.iter().any(|workload| Some(stated_id(workload).as_deref().unwrap_or(&workload.name)) == only);
    for workload in &scaled {
        let stated = stated_id(workload);
        let app_id = stated.as_deref().unwrap_or(&workload.name);
        if only.is_some_and(|only| only != app_id) {
            diagnostics.extend((!has_own).then(|| unchecked(workload, &format!("it is for app {app_id:?}"))));
            continue;
        }
        let Ok(blueprint) = apps.blueprint(app_id) else {
            diagnostics.push(unchecked(workload, &format!("the run file has no app {app_id:?}")));
            continue;
        };
        let in_run_file = apps.in_run_file(app_id);
        let is_of_a_broker = |kind: &str| {
            let mut scalings = blueprint.resources.pubsubs.iter().filter_map(|pubsub| pubsub.driver.scaling);
            scalings.any(|scaling| scaling.triggers.contains(&kind))
        };
        let is_named = stated.is_some() || in_run_file.is_some() || blueprint.resources.app_ids.contains_key(app_id);
        if blueprint.resources.pubsubs.is_empty() {
            diagnostics.push(unchecked(workload, &format!("app {app_id:?} loads no pub/sub")));
        } else if is_named || workload.triggers.iter().any(|trigger| is_of_a_broker(&trigger.kind)) {
            let listens = workload.listens.or(in_run_file.map(|app| app.app_port.is_some()));
            diagnostics.extend(Review::new(workload, &blueprint, listens, is_named).findings());
        } else {
            diagnostics.push(unchecked(workload, "nothing says which app it runs"));
        }
    }
    diagnostics
}

fn unchecked(workload: &Workload, why: &str) -> Diagnostic {
    let cause = format!("the scale rules of {:?} are not checked, as {why}", workload.name);
    let remedy =
        "if it uses pub/sub, see that its app id is in the scopes; for a ScaledObject, give its Deployment's file too";
    Diagnostic::new(Severity::Notice, cause, Some(workload.place.clone()), remedy)
}
