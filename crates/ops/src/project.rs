//! The user's files, as each app sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pillion_activity::Stated;
use pillion_config::{Diagnostic, Identity, Loader, PubSub, Resources, RunApp, Severity, Sources, Subscription};
use pillion_core::Broker;

use crate::Finding;

/// The subscriptions that running sidecars have stated, by app id.
pub type Known = BTreeMap<String, Vec<Stated>>;

/// Where the files are.
#[derive(Clone)]
pub enum Inputs {
    /// The apps of a run file, each with what its sidecar loads.
    RunFile(Vec<(RunApp, Sources)>),
    /// Files that any app may load.
    Shared(Sources),
}

impl Inputs {
    /// `components` are those of `--component`. With `embedded`, every pub/sub is on the embedded broker.
    pub fn of_apps(apps: Vec<RunApp>, components: &[(String, PathBuf)], embedded: bool) -> Self {
        let with_sources = |app: RunApp| {
            let sources = Sources { named_components: components.into(), ..app.sources() };
            let embed_all = sources.embed_default.clone().filter(|_| embedded);
            (app, Sources { embed_all, ..sources })
        };
        Self::RunFile(apps.into_iter().map(with_sources).collect())
    }
}

#[derive(Default)]
pub struct Project {
    /// The one app that was asked about, or else all that the files name.
    pub(crate) apps: Vec<App>,
    /// Shared files as a whole, whatever their scopes, unless one app was asked about.
    pub(crate) whole: Option<Resources>,
    /// All the apps of the run file; empty without one.
    pub(crate) run_ids: Vec<String>,
    pub(crate) is_for_one_app: bool,
    pub(crate) brokers: Mutex<Vec<Connected>>,
}

type Connected = (Arc<PubSub>, Arc<dyn Broker>);

pub(crate) struct App {
    pub resources: Resources,
    /// Whether it has an app port, and so can be called. Only a run file tells.
    pub listens: Option<bool>,
    /// What its sidecars say that they run, which wins over the files.
    pub learnt: Vec<Arc<Subscription>>,
}

impl App {
    pub fn id(&self) -> &str {
        &self.resources.app_id
    }

    /// Whether a subscription that it loads is meant for it. One without scopes is not for apps that cannot run it.
    fn is_meant(&self, subscription: &Subscription) -> bool {
        let mut components = self.resources.declared.iter().filter(|component| component.name == subscription.pubsub);
        let may_load = components.any(|component| component.scopes.includes(self.id()));
        !subscription.scopes.is_for_all() || may_load && self.listens != Some(false)
    }
}

impl Project {
    /// With an `app_id`, the files are read for that app alone.
    pub fn load(inputs: Inputs, app_id: Option<&str>, loader: fn(Sources, Identity) -> Loader) -> Self {
        Self::load_knowing(inputs, app_id, loader, &Known::new())
    }

    pub fn load_knowing(
        inputs: Inputs,
        app_id: Option<&str>,
        loader: fn(Sources, Identity) -> Loader,
        known: &Known,
    ) -> Self {
        let mut project = Self { is_for_one_app: app_id.is_some(), ..Self::default() };
        let app = |resources: Resources, listens| {
            let stated = known.get(&resources.app_id).into_iter().flatten();
            App {
                learnt: stated.filter_map(|it| it.of_app(&resources.app_id)).map(Arc::new).collect(),
                resources,
                listens,
            }
        };
        match inputs {
            Inputs::RunFile(apps) => {
                for (spec, sources) in apps {
                    if app_id.is_none_or(|id| id == spec.app_id) {
                        let resources = loader(sources, Identity::from_env(&spec.app_id)).load();
                        project.apps.push(app(resources, Some(spec.app_port.is_some())));
                    }
                    project.run_ids.push(spec.app_id);
                }
            }
            Inputs::Shared(sources) => {
                let loader_for = |sources, id: &str| {
                    let mut identity = Identity::from_env(id);
                    // A command runs outside the pods that the files are for.
                    identity.pod_name.get_or_insert_with(|| "pod".into());
                    loader(sources, identity)
                };
                let apps = match app_id {
                    Some(id) => vec![loader_for(sources, id).load()],
                    None => {
                        let (whole, mut apps) = Loader::load_for_all(&sources, loader_for);
                        let unnamed = known.keys().filter(|id| !whole.app_ids.contains_key(*id));
                        apps.extend(unnamed.map(|id| loader_for(sources.clone(), id).load()));
                        project.whole = Some(whole);
                        apps
                    }
                };
                project.apps = apps.into_iter().map(|resources| app(resources, None)).collect();
            }
        }
        project
    }

    /// Each subscription in the files that the app would run, or is meant to.
    pub(crate) fn subscriptions_of<'a>(&self, app: &'a App) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let is_for_one_app = self.is_for_one_app;
        app.resources.subscriptions.iter().filter(move |subscription| is_for_one_app || app.is_meant(subscription))
    }

    /// Every reading of the files: the whole, then each app's.
    pub(crate) fn readings(&self) -> impl Iterator<Item = &Resources> + Clone {
        self.whole.iter().chain(self.apps.iter().map(|app| &app.resources))
    }

    pub(crate) fn pubsubs(&self) -> impl Iterator<Item = &Arc<PubSub>> + Clone {
        self.readings().flat_map(|resources| &resources.pubsubs)
    }

    /// What each reading found, with the app that it was for.
    pub(crate) fn diagnostics(&self) -> impl Iterator<Item = (&str, &Diagnostic)> {
        // What one app makes of a subscription that is plainly for another is no problem.
        let is_for_another = |app: &App, diagnostic: &Diagnostic| {
            let is_its_subject = |it: &&Arc<Subscription>| it.place.is_some() && it.place == diagnostic.place;
            app.resources.subscriptions.iter().find(is_its_subject).is_some_and(|subscription| {
                let runs = |other: &App| self.subscriptions_of(other).any(|it| it.place == subscription.place);
                !runs(app) && (self.whole.is_some() || self.apps.iter().any(runs))
            })
        };
        let of_apps = self.apps.iter().flat_map(move |app| {
            let own = app.resources.diagnostics.iter().filter(move |diagnostic| !is_for_another(app, diagnostic));
            own.map(|diagnostic| (app.id(), diagnostic))
        });
        self.whole.iter().flat_map(|whole| &whole.diagnostics).map(|diagnostic| ("", diagnostic)).chain(of_apps)
    }

    /// One app's subscriptions in the files, if it was read for.
    pub fn subscriptions_in_files(&self, app_id: &str) -> &[Arc<Subscription>] {
        self.apps.iter().find(|app| app.id() == app_id).map_or(&[], |app| &app.resources.subscriptions)
    }

    /// The names of the pub/sub components that some app loads.
    pub fn pubsub_names(&self) -> BTreeSet<&str> {
        self.pubsubs().map(|pubsub| pubsub.name.as_str()).collect()
    }

    /// The errors in the files, each of which may hide a component or a subscription.
    pub fn errors(&self) -> Vec<Finding> {
        let errors = self.diagnostics().filter(|(_, diagnostic)| diagnostic.severity >= Severity::Error);
        Finding::merge(errors.map(|(app, diagnostic)| (app, diagnostic.clone())), self.apps.len())
    }
}
