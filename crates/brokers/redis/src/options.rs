//! Every option of Dapr's Redis component, and what it does here.

use pillion_core::{OptionDoc, Support};

const fn honoured(name: &'static str, default: &'static str, meaning: &'static str) -> OptionDoc {
    OptionDoc { name, default, support: Support::Honoured, meaning }
}

const fn not_needed(name: &'static str, meaning: &'static str) -> OptionDoc {
    OptionDoc { name, default: "", support: Support::NotNeeded, meaning }
}

const fn refused(name: &'static str, default: &'static str, meaning: &'static str) -> OptionDoc {
    OptionDoc { name, default, support: Support::Refused, meaning }
}

const NO_POOL: &str = "Commands are pipelined over a few lasting connections, so there is no pool to tune.";
const NO_CLIENT_RETRIES: &str = "The sidecar retries failed broker calls itself; a Resiliency policy changes how.";
const NOT_FOR_PUBSUB: &str = "It has no effect on Redis pub/sub, in daprd either.";
const FOR_SENTINEL: &str = "Only read with failover.";
const FOR_OIDC: &str = "Only read with useOIDC.";
const FOR_ENTRA: &str = "Only read with useEntraID.";

pub const OPTIONS: &[OptionDoc] = &[
    honoured("redisHost", "localhost:6379", "The server, as host or host:port."),
    honoured("redisPort", "6379", "The port, if redisHost has none."),
    honoured("redisUsername", "", "The ACL user."),
    honoured("redisPassword", "", "The password of that user, or of the default user."),
    honoured("redisDB", "0", "The database number."),
    honoured("enableTLS", "false", "Connect with TLS, trusting the system's root certificates."),
    honoured("insecureSkipTLSVerify", "false", "Accept any server certificate, and so any impostor."),
    honoured("clientCert", "", "A client certificate chain, as PEM text."),
    honoured("clientKey", "", "The key of clientCert, as PEM text."),
    honoured("consumerID", "", "The consumer group; the app id if not written."),
    honoured("concurrency", "10", "Calls at once, shared by all subscriptions of the component."),
    honoured(
        "processingTimeout",
        "60s",
        "How long an entry that a daprd holds must be idle before it is taken over; 0 means never. Below 10s it also \
         shortens Pillion's lease: recovery is quicker, and a short stall repeats work. It never ends a call.",
    ),
    honoured("redeliverInterval", "15s", "0 means never to take over from a daprd. Other values change nothing."),
    honoured("maxLenApprox", "0", "Trim the stream to about this many entries, handled or not; 0 is off."),
    honoured("streamTTL", "0", "Trim entries older than this, handled or not; 0 is off. maxLenApprox wins over it."),
    honoured("dialTimeout", "5s", "How long connecting and signing in may take."),
    honoured("readTimeout", "5s", "How late an answer may be before its connection is replaced; 1s at least."),
    refused("redisType", "node", "Redis Cluster is not supported: use a single node."),
    refused("failover", "false", "Sentinel is not supported: set redisHost to an address that follows the primary."),
    refused("useEntraID", "false", "Entra ID is not supported: use redisPassword."),
    refused("useOIDC", "false", "OIDC is not supported: use redisPassword."),
    not_needed("queueDepth", "A replica fetches only what it can start soon."),
    not_needed("entryKeepAliveInterval", "Held entries are always renewed, at a third of the lease."),
    not_needed("writeTimeout", "readTimeout covers a command from sending to answer."),
    not_needed("redisMaxRetries", NO_CLIENT_RETRIES),
    not_needed("redisMinRetryInterval", NO_CLIENT_RETRIES),
    not_needed("redisMaxRetryInterval", NO_CLIENT_RETRIES),
    not_needed("poolSize", NO_POOL),
    not_needed("poolTimeout", NO_POOL),
    not_needed("minIdleConns", NO_POOL),
    not_needed("maxConnAge", NO_POOL),
    not_needed("idleTimeout", NO_POOL),
    not_needed("idleCheckFrequency", NO_POOL),
    not_needed("maxRetries", NOT_FOR_PUBSUB),
    not_needed("maxRetryBackoff", NOT_FOR_PUBSUB),
    not_needed("ttlInSeconds", NOT_FOR_PUBSUB),
    not_needed("queryIndexes", NOT_FOR_PUBSUB),
    not_needed("concurrencyMode", NOT_FOR_PUBSUB),
    not_needed("backOffPolicy", NOT_FOR_PUBSUB),
    not_needed("backOffDuration", NOT_FOR_PUBSUB),
    not_needed("backOffInitialInterval", NOT_FOR_PUBSUB),
    not_needed("backOffRandomizationFactor", NOT_FOR_PUBSUB),
    not_needed("backOffMultiplier", NOT_FOR_PUBSUB),
    not_needed("backOffMaxInterval", NOT_FOR_PUBSUB),
    not_needed("backOffMaxElapsedTime", NOT_FOR_PUBSUB),
    not_needed("backOffMaxRetries", NOT_FOR_PUBSUB),
    not_needed("useAzureAD", NOT_FOR_PUBSUB),
    not_needed("sentinelMasterName", FOR_SENTINEL),
    not_needed("sentinelUsername", FOR_SENTINEL),
    not_needed("sentinelPassword", FOR_SENTINEL),
    not_needed("oidcTokenEndpoint", FOR_OIDC),
    not_needed("oidcClientID", FOR_OIDC),
    not_needed("oidcClientAssertionCert", FOR_OIDC),
    not_needed("oidcClientAssertionKey", FOR_OIDC),
    not_needed("oidcResource", FOR_OIDC),
    not_needed("oidcAudience", FOR_OIDC),
    not_needed("oidcScopes", FOR_OIDC),
    not_needed("oidcKid", FOR_OIDC),
    not_needed("oidcCACert", FOR_OIDC),
    not_needed("azureEnvironment", FOR_ENTRA),
    not_needed("azureTenantId", FOR_ENTRA),
    not_needed("azureClientId", FOR_ENTRA),
    not_needed("azureClientSecret", FOR_ENTRA),
    not_needed("azureCertificate", FOR_ENTRA),
    not_needed("azureCertificateFile", FOR_ENTRA),
    not_needed("azureCertificatePassword", FOR_ENTRA),
    not_needed("azureAuthMethods", FOR_ENTRA),
];
