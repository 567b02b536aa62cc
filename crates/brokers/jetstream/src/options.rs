//! Every option of Dapr's JetStream component, and what it does here.

use pillion_core::OptionDoc;

const UNUSED: &str = "It has no effect on JetStream, in daprd either.";
pub const DEFAULT_NAME: &str = "dapr.io - pubsub.jetstream";
pub const ONLY_EXPLICIT_ACKS: &str = "With ackPolicy all or none, a failed or unfinished message counts as handled.";

pub const OPTIONS: &[OptionDoc] = &[
    OptionDoc::honoured(
        "natsURL",
        "",
        "The servers, separated by commas. A URL may hold a user and password, or a token.",
    ),
    OptionDoc::honoured("name", DEFAULT_NAME, "The connection's name."),
    OptionDoc::honoured("jwt", "", "A user JWT."),
    OptionDoc::honoured("seedKey", "", "The seed of that user's key."),
    OptionDoc::honoured("token", "", "An authentication token."),
    OptionDoc::honoured("tls_client_cert", "", "The path of a client certificate."),
    OptionDoc::honoured("tls_client_key", "", "The path of its key."),
    OptionDoc::honoured("domain", "", "The JetStream domain."),
    OptionDoc::honoured("apiPrefix", "", "The subject prefix of an imported JetStream API. It wins over domain."),
    OptionDoc::honoured("streamName", "", "The stream to subscribe to; looked up by subject if not written."),
    OptionDoc::honoured("consumerID", "", "Names the consumer unless durableName does; the app id if not written."),
    OptionDoc::honoured("durableName", "", "The consumer's name. Apps that write the same name compete."),
    OptionDoc::honoured("queueGroupName", "", "With durableName, makes a push consumer that daprd can share."),
    OptionDoc::honoured("deliverPolicy", "all", "Where a new consumer starts: all, last, new, sequence or time."),
    OptionDoc::honoured("startSequence", "", "The first message, with deliverPolicy sequence."),
    OptionDoc::honoured("startTime", "", "The start in Unix seconds, with deliverPolicy time."),
    OptionDoc::honoured(
        "ackWait",
        "10s",
        "The lease, which is renewed while a call runs; 30s on a push consumer. Too short, and a stall repeats work; \
         too long, and a killed sidecar's work waits.",
    ),
    OptionDoc::honoured("backOff", "", "Leases for each delivery, separated by commas. The first replaces ackWait."),
    OptionDoc::honoured("maxDeliver", "", "Attempts before a message is parked; -1 means no limit."),
    OptionDoc::honoured("maxAckPending", "", "Unfinished messages across all replicas; 1000 on a push consumer."),
    OptionDoc::honoured("replicas", "", "Copies of the consumer's state; as many as of the stream if not written."),
    OptionDoc::honoured("memoryStorage", "false", "Keep the consumer's state in memory."),
    OptionDoc::honoured("rateLimit", "", "Bits a second that a push consumer sends."),
    OptionDoc::honoured("flowControl", "false", "Flow control for a push consumer; it needs heartbeat."),
    OptionDoc::honoured("heartbeat", "", "How often an idle push consumer says that it is there."),
    OptionDoc::honoured(
        "concurrencyMode",
        "single",
        "single is one call at a time for each subscription; parallel is 256.",
    ),
    OptionDoc::honoured("concurrency", "single", "The same; concurrencyMode wins."),
    OptionDoc::refused("ackPolicy", "explicit", ONLY_EXPLICIT_ACKS),
    OptionDoc::not_needed("backOffPolicy", UNUSED),
    OptionDoc::not_needed("backOffDuration", UNUSED),
    OptionDoc::not_needed("backOffInitialInterval", UNUSED),
    OptionDoc::not_needed("backOffRandomizationFactor", UNUSED),
    OptionDoc::not_needed("backOffMultiplier", UNUSED),
    OptionDoc::not_needed("backOffMaxInterval", UNUSED),
    OptionDoc::not_needed("backOffMaxElapsedTime", UNUSED),
    OptionDoc::not_needed("backOffMaxRetries", UNUSED),
];
