//! Every option of Dapr's component, and Pillion's own.

use pillion_azure::{ENTRA_OPTIONS, with_entra_options};
use pillion_core::OptionDoc as Doc;

pub static OPTIONS: [Doc; OWN.len() + ENTRA_OPTIONS.len()] = with_entra_options(OWN);

const OWN: &[Doc] = &[
    Doc::honoured("connectionString", "", "The namespace's connection string, or one event hub's."),
    Doc::honoured("eventHubNamespace", "", "The namespace's name or host, to sign in with Entra ID."),
    Doc::honoured("consumerGroup", "", "The consumer group, in place of consumerID."),
    Doc::honoured("storageContainerName", "", "The Blob container for checkpoints. Needed to subscribe."),
    Doc::honoured("storageConnectionString", "", "The storage account's connection string."),
    Doc::honoured("storageAccountName", "", "The storage account, if there is no storageConnectionString."),
    Doc::honoured("storageAccountKey", "", "Its key. Without one, Entra ID is used."),
    Doc::honoured("enableInOrderMessageDelivery", "false", "One event of a partition at a time."),
    Doc::honoured("maxConcurrentHandlers", "", "How far past its checkpoint a partition is read, in calls."),
    Doc::honoured("getAllMessageProperties", "false", "Give the app an event's application properties."),
    Doc::honoured("enableEntityManagement", "false", "Create event hubs and consumer groups. Needs Entra ID."),
    Doc::honoured("subscriptionID", "", "The namespace's Azure subscription, for entity management."),
    Doc::honoured("resourceGroupName", "", "The namespace's resource group, for entity management."),
    Doc::honoured("partitionCount", "1", "The partitions of an event hub that is created."),
    Doc::honoured("messageRetentionInDays", "1", "The retention of an event hub that is created."),
    Doc::honoured("leaseDuration", "10s", "How long a silent replica keeps its partitions and running jobs."),
    Doc::honoured("backOffPolicy", "constant", "Or exponential. It applies once any backOff option is written."),
    Doc::honoured("backOffDuration", "5s", "The constant pause between attempts."),
    Doc::honoured("backOffMaxRetries", "", "Retries before an event is parked; -1 means no limit."),
    Doc::honoured("backOffInitialInterval", "500ms", "The first exponential pause."),
    Doc::honoured("backOffMultiplier", "1.5", "How much longer each is than the one before."),
    Doc::honoured("backOffRandomizationFactor", "0.5", "The share by which each varies."),
    Doc::honoured("backOffMaxInterval", "60s", "The longest exponential pause."),
    Doc::honoured("backOffMaxElapsedTime", "15m", "The sum of exponential pauses after which an event is parked."),
    Doc::not_needed("eventHub", "The topic names the event hub."),
];
