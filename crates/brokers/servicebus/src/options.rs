//! Every option of Dapr's Service Bus components, and what it does here.

use pillion_azure::{ENTRA_OPTIONS, with_entra_options};
use pillion_core::OptionDoc;

const OWN_RETRIES: &str = "The sidecar retries a failed publish itself; a Resiliency policy changes how.";
const OWN_RECONNECTS: &str = "The sidecar reconnects by itself, and never gives up.";

const OWN: &[OptionDoc] = &[
    OptionDoc::honoured("connectionString", "", "A shared access policy's connection string."),
    OptionDoc::honoured("namespaceName", "", "The namespace's host name, to sign in with Entra ID."),
    OptionDoc::honoured("consumerID", "", "The subscription on each topic; the app id if not written."),
    OptionDoc::honoured("maxConcurrentHandlers", "0", "Calls at once for each subscription; 0 means 256."),
    OptionDoc::honoured("maxActiveMessages", "1000", "The most messages that a subscription holds locked."),
    OptionDoc::honoured("handlerTimeoutInSec", "0", "Above 0, a call is cut off after this long and has failed."),
    OptionDoc::honoured("lockRenewalInSec", "20", "The longest time between renewals; 0 turns renewal off."),
    OptionDoc::honoured("timeoutInSec", "10", "How long each answer over AMQP may take."),
    OptionDoc::honoured("disableEntityManagement", "false", "Create nothing, and make no call to the admin API."),
    OptionDoc::honoured("maxDeliveryCount", "", "Attempts at a message, and a new entity's MaxDeliveryCount."),
    OptionDoc::honoured("lockDurationInSec", "60", "A new entity's lock, which a killed sidecar's work waits for."),
    OptionDoc::honoured("defaultMessageTimeToLiveInSec", "", "A new entity discards messages older than this."),
    OptionDoc::honoured("ttlInSeconds", "", "Another name for defaultMessageTimeToLiveInSec."),
    OptionDoc::honoured("ttl", "", "Another name for defaultMessageTimeToLiveInSec."),
    OptionDoc::honoured("autoDeleteOnIdleInSec", "0", "A new entity is deleted once unused for this long; 0 is off."),
    OptionDoc::not_needed("maxRetriableErrorsPerSec", "A failed message waits out its back-off under its lock."),
    OptionDoc::not_needed("minConnectionRecoveryInSec", OWN_RECONNECTS),
    OptionDoc::not_needed("maxConnectionRecoveryInSec", OWN_RECONNECTS),
    OptionDoc::not_needed("publishMaxRetries", OWN_RETRIES),
    OptionDoc::not_needed("publishInitialRetryIntervalInMs", OWN_RETRIES),
    OptionDoc::not_needed("publishInitialRetryInternalInMs", OWN_RETRIES),
];

pub static OPTIONS: [OptionDoc; OWN.len() + ENTRA_OPTIONS.len()] = with_entra_options(OWN);
