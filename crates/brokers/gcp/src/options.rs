//! Every option of Dapr's GCP Pub/Sub component, and what it does here.

use pillion_core::OptionDoc as Doc;

const SELF_SIGNED: &str = "The key signs its own tokens, so nothing else of the key file is used.";
const RECONNECTS: &str = "The sidecar keeps trying without limit, at growing intervals.";

pub const OPTIONS: &[Doc] = &[
    Doc::honoured("projectId", "", "The project that holds the topics and subscriptions."),
    Doc::honoured("consumerID", "", "The first part of each subscription's name; the app id if not written."),
    Doc::honoured("endpoint", "", "An emulator as host:port, or a regional or private endpoint as https://host."),
    Doc::honoured("monitoringEndpoint", "", "Cloud Monitoring as https://host, if not at its public address."),
    Doc::honoured("type", "service_account", "The kind of key that the next three options give."),
    Doc::honoured("privateKeyId", "", "The id of a service account's key; without it, ambient credentials are used."),
    Doc::honoured("privateKey", "", "That key, as PEM text."),
    Doc::honoured("clientEmail", "", "That service account's address."),
    Doc::honoured("disableEntityManagement", "false", "Create no topics and no subscriptions."),
    Doc::honoured("enableMessageOrdering", "false", "Send ordering keys, and deliver each key's messages in order."),
    Doc::honoured("orderingKey", "", "The key of a message that is published without one."),
    Doc::honoured("deadLetterTopic", "", "The topic for parked messages, and of new subscriptions' own policy."),
    Doc::honoured("maxDeliveryAttempts", "5", "With deadLetterTopic, the attempts before a message goes there."),
    Doc::honoured("ackDeadline", "10s", "The lease: a longer one bears longer stalls, and delays recovery as much."),
    Doc::honoured("maxOutstandingMessages", "1000", "Calls at once for each subscription; below 0 means 256."),
    Doc::honoured("maxOutstandingBytes", "1000000000", "A subscription takes nothing more while it holds this much."),
    Doc::not_needed("maxConcurrentConnections", "A subscription has one connection, and asks for what can start."),
    Doc::not_needed("maxReconnectionAttempts", RECONNECTS),
    Doc::not_needed("connectionRecoveryInSec", RECONNECTS),
    Doc::not_needed("identityProjectId", SELF_SIGNED),
    Doc::not_needed("clientId", SELF_SIGNED),
    Doc::not_needed("authUri", SELF_SIGNED),
    Doc::not_needed("tokenUri", SELF_SIGNED),
    Doc::not_needed("authProviderX509CertUrl", SELF_SIGNED),
    Doc::not_needed("clientX509CertUrl", SELF_SIGNED),
];
