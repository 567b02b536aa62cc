//! Where one subscription's things are.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use pillion_azure_blob::Container;
use pillion_core::{BrokerError, Group, parse_flag};

use crate::hub::{DEFAULT_GROUP, Extent, Hub, check_name};
use crate::settings::Settings;

#[derive(Clone)]
pub struct Site {
    pub settings: Arc<Settings>,
    pub hub: Hub,
    pub group: String,
    pub per_process: bool,
    pub all_properties: bool,
    /// Checkpoints and ownership, as daprd keeps them. It keeps the names' case, and fails on any other blob there.
    pub shared: Container,
    /// What only Pillion keeps.
    pub own: Container,
}

impl Site {
    pub fn new(settings: &Arc<Settings>, hub: Hub, group: &Group) -> Result<Self, BrokerError> {
        let name = group_name(settings, group);
        if !name.eq_ignore_ascii_case(DEFAULT_GROUP) {
            check_name("a consumer group", name, 50)?;
        }
        let container = settings.container.as_ref().ok_or_else(|| {
            BrokerError::rejected(
                "a subscription keeps its place in Blob storage: write storageContainerName, and \
                 storageConnectionString or storageAccountName",
            )
        })?;
        let path = format!("{}/{}/{name}", settings.namespace.host, hub.name);
        let requires_all = group.metadata.get("requireAllProperties").and_then(|text| parse_flag(text.trim()));
        Ok(Self {
            settings: settings.clone(),
            hub,
            group: name.to_owned(),
            per_process: group.per_process,
            all_properties: settings.all_properties || requires_all == Some(true),
            shared: container.folder(&path),
            own: container.folder(&format!("pillion/v1/{path}")),
        })
    }

    /// Where the group begins in a partition without a checkpoint. One of a single process has no past to catch up on.
    pub fn start(&self, extent: &Extent) -> u64 {
        if self.per_process { extent.events.end } else { extent.events.start }
    }

    /// The time between two proofs of life, and between two looks at what others have written.
    pub fn period(&self) -> Duration {
        (self.settings.lease / 5).min(Duration::from_secs(10))
    }
}

pub fn group_name<'a>(settings: &'a Settings, group: &'a Group) -> &'a str {
    settings.consumer_group.as_ref().unwrap_or(&group.consumer_id)
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "consumer group {:?} of event hub {:?}", self.group, self.hub.name)
    }
}
