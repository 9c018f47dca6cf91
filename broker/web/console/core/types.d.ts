// What the console reads of the API, which broker/src/admin/openapi.json describes.

import type { View } from "./dom.js";

/** One screen of the console. It is made on arrival, and dropped on leaving. */
export interface Page<Given = Status> {
  title: string;
  /** Fetches what the view shows. Called on arrival, when the URL changes, and every few seconds. */
  load(status: Given): Promise<unknown>;
  view(status: Given): View;
  leave?(): void;
}

export interface Login {
  /** The admin has none. */
  account?: string;
  time_ms: number;
  uptime_ms: number;
  history?: { topics: string[]; retention_ms: number; time_field?: string };
}

export interface Paged<T> {
  items: T[];
  next?: string;
  total?: number;
}

export interface Status {
  version: string;
  time_ms: number;
  uptime_ms: number;
  durability: "sync" | "interval" | "snapshot";
  urls: string[];
  accounts: boolean;
  trouble?: string;
  rates: Record<"published" | "delivered", number>;
  totals: Record<"published" | "unmatched" | "delivered" | "dead_lettered" | "evicted", number>;
  dropped: Cause[];
  refused: Cause[];
  turned_away: Cause[];
  clients: Record<"online" | "asleep", number>;
  queues: Record<"groups" | "sessions" | "watches" | "bytes" | MessageState, number>;
  topics: Record<"tracked" | "untracked_messages" | "retained", number>;
  scheduled: Record<"messages" | "bytes", number>;
  memory: Record<"used_bytes" | "budget_bytes", number>;
  disk: Record<"used_bytes" | "quota_bytes" | "wear_bytes_per_day", number> & {
    snapshot_at_ms?: number;
  };
  uplinks: Uplink[];
  cluster?: Cluster;
  history?: HistoryStatus;
}

export interface HistoryStatus extends Record<
  "series" | "max_series" | "used_bytes" | "quota_bytes" | "damaged",
  number
> {
  topics: string[];
  skipped: Cause[];
  trouble?: string;
}

export interface Series {
  topic: string;
  fields: string[];
  last_at_ms: number;
}

export interface Alert {
  name: string;
  filter: string;
  field?: string;
  above?: number;
  below?: number;
  silent_for_ms?: number;
  hold_ms: number;
  hysteresis: number;
  webhook?: string;
  configured: boolean;
  topics: number;
  firing: number;
  firing_topics: { topic: string; value?: number; last_seen_at_ms?: number; since_ms?: number }[];
}

export type RuleName = "publish" | "subscribe" | "deny_publish" | "deny_subscribe" | "groups";
export type Rules = Partial<Record<RuleName, string[]>>;

export interface Account extends Rules {
  key: string;
  stored: boolean;
  configured: boolean;
}

export interface Dashboard {
  id: string;
  version: number;
  name: string;
  tiles: Tile[];
}

export interface Tile {
  kind: "chart" | "number" | "lamp" | "switch" | "button";
  title: string;
  unit: string;
  series: TileSeries[];
  command?: Command;
}

export interface TileSeries {
  topic: string;
  field: string;
  color: number;
}

export interface Command {
  topic: string;
  on: string;
  off: string;
  retain: boolean;
}

export interface Uplink extends Record<
  "backlog" | "dead" | "dropped" | "forwarded" | "received" | "sent_bytes_today",
  number
> {
  name: string;
  url: string;
  queue: string;
  connected: boolean;
  last_error?: string;
  last_error_at_ms?: number;
}

export interface Cluster extends Record<"replicas" | "used_bytes" | "quota_bytes", number> {
  trouble?: string;
  nodes: { name: string; up: boolean; this: boolean; clients: number; unsent: number }[];
}

export interface Cause {
  cause: string;
  count: number;
  reason: string;
  queues?: { id: string; description: string; count: number }[];
}

export type Measure =
  | "published"
  | "delivered"
  | "unmatched"
  | "dropped"
  | "refused"
  | "wear_bytes"
  | "clients"
  | "backlog"
  | "memory_bytes"
  | "disk_bytes";

export interface History extends Record<Measure, number[]> {
  end_ms: number;
  step_ms: number;
  current: Record<Measure, number>;
  totals: Partial<Record<Measure, number>>;
}

export interface Payload {
  size: number;
  payload?: string;
  payload_base64?: string;
  truncated: boolean;
}

export interface Topic extends Payload {
  topic: string;
  messages: number;
  rate: number;
  retained: boolean;
  earlier_retained?: Payload & { received_at_ms: number };
  queues: number;
  taken_at_ms?: number;
  received_at_ms: number;
}

export interface Branch {
  name: string;
  path: string;
  topics: number;
  rate: number;
  has_children: boolean;
  topic?: Topic;
}

export type MessageState = "waiting" | "in_flight" | "retrying" | "dead";

export interface Policy {
  quota_bytes?: number;
  when_full?: string;
  max_attempts?: number;
}

export interface Queue extends Record<MessageState, number> {
  id: string;
  kind: string;
  name: string;
  filters: string[];
  filter_count: number;
  members: number;
  bytes: number;
  dropped: number;
  oldest_age_ms?: number;
  unanswered_ms?: number;
  quota_bytes: number;
  when_full: "reject" | "drop-oldest";
  max_attempts?: number;
  policy: Policy;
  policy_tag: string;
  /** A cluster's group has none, and can only be purged whole. */
  through?: string;
}

export interface Message extends Payload {
  position: string;
  id: string;
  topic: string;
  qos: number;
  retain: boolean;
  received_at_ms: number;
  failures: number;
  due_at_ms?: number;
  expires_at_ms?: number;
  content_type?: string;
}

export interface Client {
  id: string;
  state: "online" | "asleep" | "revoked" | "gone" | "refused";
  device?: string;
  name?: string;
  account?: string;
  address?: string;
  protocol?: string;
  transport?: string;
  connected_at_ms?: number;
  heard_at_ms?: number;
  left_at_ms?: number;
  code?: string;
  reason?: string;
  times?: number;
  queue?: string;
  waiting?: number;
  in_flight?: number;
  previous_address?: string;
  refusals: (Cause & { at_ms: number })[];
  disconnects?: number;
  latest_disconnects: { at_ms: number; code: string }[];
  fault?: "shared-id" | "reconnect-loop";
  reconnects_per_minute?: number;
}
