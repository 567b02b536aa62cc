// What the server sends.

interface Name {
  appId: string;
  pubsub: string;
  topic: string;
}

interface Call {
  id: string;
  eventId: string | null;
  excerpt: string;
  attempt: number;
  messages: number;
  ageSeconds: number;
  overdue: boolean;
}

/** The broker's counts are missing if it could not be asked, and the replicas' if no sidecar was. */
interface Subscription extends Name {
  deadLetterTopic: string | null;
  error: string | null;
  skipped: string | null;
  warnings: string[];
  waiting?: number;
  running?: number | null;
  parked?: number;
  onDeadLetterTopic?: number | null;
  oldestSeconds?: number | null;
  replicas?: number;
  paused?: boolean;
  runningCalls?: number;
  calls?: Call[];
  retrying?: number;
  perSecond?: number | null;
}

interface App {
  appId: string;
  sidecars: string[];
  draining: number;
  scale: [number, number] | null;
  publishes: [string, string][];
}

interface Overview {
  subscriptions: Subscription[];
  apps: App[];
  problems: { severity: string; cause: string; appIds: string[] }[];
  errors: string[];
  pubsubs: string[];
  periodMs: number;
  readOnly: boolean;
  replay: { number: number; running: boolean; found: number; done: number; error: string | null } | null;
}

interface Letter {
  id: string;
  where: "parked" | "deadLetterTopic";
  time: string | null;
  reason: string | null;
  attempts: number | null;
  response: string | null;
  eventId: string | null;
  data: string;
  isCut: boolean;
  isBase64: boolean;
}

interface Checked {
  findings: { severity: string; cause: string; remedy: string; file: string | null; line: number | null; example: string | null }[];
  subscriptions: {
    appIds: string[];
    pubsub: string;
    type: string;
    topic: string | null;
    promises: { promise: string; holds: boolean; instead: string[] }[];
  }[];
}
