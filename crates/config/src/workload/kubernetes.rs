//! KEDA's ScaledObject and ScaledJob, and the pods that they scale.

use super::{Pod, Trigger, Workload, sidecar_flag};
use crate::yaml::Field;

pub(super) fn scaled_object(root: Field) -> Workload {
    let name = root.peek("spec").peek("scaleTargetRef").peek("name").required().unwrap_or_default();
    Workload { name: name.to_owned(), ..scaled(root) }
}

pub(super) fn scaled_job(root: Field) -> Workload {
    let Pod { app_id, listens, .. } = pod(root, root.peek("spec").peek("jobTargetRef"));
    Workload { app_id, listens, ..scaled(root) }
}

fn scaled(root: Field) -> Workload {
    let spec = root.peek("spec");
    let count = |key| spec.peek(key).number::<u32>("a whole number");
    let trigger = |at: Field| {
        let kind = at.peek("type").required().unwrap_or_default();
        Trigger::read(at, kind, at.peek("metadata"), |field| Some(field.string()))
    };
    Workload {
        name: root.peek("metadata").peek("name").string(),
        place: spec.place(),
        app_id: None,
        listens: None,
        reaches_zero: count("minReplicaCount").unwrap_or(0) == 0 || count("idleReplicaCount") == Some(0),
        has_ingress: false,
        is_container_app: false,
        triggers: spec.peek("triggers").items().map(trigger).collect(),
    }
}

/// `holder` has the pod's `template`.
pub(super) fn pod(root: Field, holder: Field) -> Pod {
    let (metadata, template) = (root.peek("metadata"), holder.peek("template"));
    let annotations = template.peek("metadata").peek("annotations").entries();
    let mut pod = Pod {
        owner: metadata.peek("name").string(),
        namespace: metadata.peek("namespace").text().map(str::to_owned),
        annotations: annotations.map(|field| (field.name, field.string())).collect(),
        containers: template.peek("spec").peek("containers").items().map(|it| it.peek("name").string()).collect(),
        ..Pod::default()
    };
    let containers = ["initContainers", "containers"].map(|key| template.peek("spec").peek(key).items());
    let containers = Vec::from_iter(containers.into_iter().flatten());
    let setting = |name: &str| sidecar_flag(&containers, name).or(pod.annotations.get(&format!("dapr.io/{name}")));
    let app_id = setting("app-id").map(str::to_owned);
    pod.listens = app_id.is_some().then(|| setting("app-port").is_some());
    pod.app_id = app_id;
    pod
}
