-- Ids of queues, consumers and processes are random. Times are milliseconds since 1970.

CREATE TABLE queues (
    id INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    consumer_id TEXT NOT NULL,
    -- 'live' or 'dead'; 'kept' under a reservation, until it is provisioned and becomes 'live';
    -- NULL once discarded, while its entries are deleted a few at a time.
    kind TEXT,
    -- Set if the queue ends with that process.
    process INTEGER,
    -- The number of its entries, as counting them would take a scan.
    size INTEGER NOT NULL DEFAULT 0,
    UNIQUE (topic, consumer_id, kind)
) STRICT;
CREATE INDEX queues_discarded ON queues (id) WHERE kind IS NULL;
CREATE INDEX queues_of_process ON queues (process) WHERE process IS NOT NULL;

-- Stored once, however many queues hold it. AUTOINCREMENT keeps an old receipt from naming a new message.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    copies INTEGER NOT NULL,
    -- A JSON object, or NULL for none.
    metadata TEXT,
    body BLOB NOT NULL
) STRICT;

-- A message's place in one queue.
CREATE TABLE entries (
    queue INTEGER NOT NULL,
    message INTEGER NOT NULL,
    -- It cannot be fetched before this time. With a holder, that is the end of the lease.
    due INTEGER NOT NULL DEFAULT 0,
    holder INTEGER,
    failures INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (queue, message)
) STRICT, WITHOUT ROWID;
CREATE INDEX entries_held ON entries (queue) WHERE holder IS NOT NULL;

-- A message that joins a queue when it falls due.
CREATE TABLE delays (
    queue INTEGER NOT NULL,
    due INTEGER NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (queue, due, message)
) STRICT, WITHOUT ROWID;

-- Whom to wake when a queue has something new.
CREATE TABLE consumers (
    id INTEGER PRIMARY KEY,
    queue INTEGER NOT NULL,
    process INTEGER NOT NULL
) STRICT;
CREATE INDEX consumers_of_queue ON consumers (queue);

CREATE TABLE reservations (
    consumer_id TEXT NOT NULL,
    process INTEGER NOT NULL,
    PRIMARY KEY (consumer_id, process)
) STRICT, WITHOUT ROWID;
