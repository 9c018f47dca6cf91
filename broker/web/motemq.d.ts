/**
 * MoteMQ's client for browsers.
 *
 * ```js
 * const client = connect("ws://pi.local:8602");
 * await client.subscribe("sensors/#", (message) => console.log(message.topic, message.text));
 * await client.publish("lamps/hall", "on");
 * ```
 */

/**
 * Returns a client at once. It connects, and reconnects, by itself, and calls wait for that.
 *
 * @param urls One broker, or several to try in turn: `ws://` or `wss://`, with `?ak=KEY&sk=SECRET`
 *   for an account. The default is the server that this module came from.
 */
export function connect(urls?: string | string[], options?: Options): Client;

/** Whether a filter, with its `+` and `#`, matches a topic. */
export function matches(filter: string, topic: string): boolean;

/** A refusal by the broker, or a failure of the connection. */
export class MoteError extends Error {
  constructor(code: string, reason: string);
  /** The protocol's code, such as `queue-full`, or the API's, or `disconnected` or `closed`. */
  readonly code: string;
}

export interface Options {
  /** A later client with the same name takes over. */
  name?: string;
  /** Has the broker keep this name's subscriptions, and their messages, while it is away. */
  session?: boolean;
  /** How long the session is kept offline, in milliseconds. */
  sessionExpiry?: number;
  /** Published if this client vanishes without `close`. */
  will?: Will;
  /** QoS 1 deliveries that may await an ack. The default is 16. */
  window?: number;
  /**
   * Milliseconds of silence before a ping, and as long again before a reconnect. The broker drops
   * this client after six times as long. The default is 15,000.
   */
  keepAlive?: number;
  /** Called at each change of state, and at each failure to connect. */
  onState?: (state: State, error?: MoteError) => void;
}

export interface Will {
  topic: string;
  /** As for `publish`, but not a `Blob`. */
  payload?: unknown;
  /** The default is 1. */
  qos?: 0 | 1;
  retain?: boolean;
  /** Milliseconds to wait, in case a client with the same name reconnects. */
  delay?: number;
}

/** `closed` is permanent: it follows `close`, or a refusal that a retry would not fix. */
export type State = "connecting" | "connected" | "reconnecting" | "closed";

export interface Client {
  readonly state: State;
  /** The broker in use or being tried, without its credentials. */
  readonly url: string;

  /**
   * Sends a string as UTF-8, bytes and a `Blob` as they are, and any other value as JSON. QoS 1 resolves when
   * the broker confirms, and QoS 0 when the message is sent.
   */
  publish(topic: string, payload?: unknown, options?: Publish & { qos?: 1 }): Promise<Confirm>;
  publish(topic: string, payload: unknown, options: Publish): Promise<Confirm | undefined>;

  /**
   * Resolves once the broker has the subscription. A message is acked when `handler` returns, or
   * its promise resolves, and nacked if that fails. A handler gets each message once, however many
   * of its filters match.
   */
  subscribe(filter: string, handler: Handler, options?: Subscribe): Promise<Subscription>;

  /**
   * Publishes a request, and resolves to the first answer. It fails with `not-found` at once if the
   * request reaches no queue. After `timed-out`, an undelivered request is never carried out.
   */
  request(topic: string, payload?: unknown, options?: Request): Promise<Message>;

  /** As `publish`, for the answer to a message that has a `responseTopic`. */
  reply(request: Message, payload?: unknown, options?: Publish): Promise<Confirm | undefined>;

  /** Cancels a scheduled message, by the id in its confirm. */
  cancel(id: string): Promise<void>;

  /** Deletes a group, with its backlog. */
  deleteGroup(filter: string, group: string): Promise<void>;

  /**
   * Fetches the readings that the broker has kept, in order of topic and then of time. It asks the
   * broker at `url` over HTTP, as the same account, and does not wait for a connection.
   */
  readings(filter: string, query: Query & { step: number | string }): Promise<Step[]>;
  readings(filter: string, query?: Query & { step?: undefined }): Promise<Reading[]>;
  readings(filter: string, query?: Query): Promise<Reading[] | Step[]>;

  /** Waits up to 10 s for what is unconfirmed, and says goodbye. That drops the will. */
  close(): Promise<void>;
}

export interface Publish {
  /** The default is 1. */
  qos?: 0 | 1;
  /** Makes it the topic's last value. An empty payload clears that. */
  retain?: boolean;
  /** Routes it after this many milliseconds. */
  delay?: number;
  /** Routes it at this time. */
  at?: Date | number;
  /** Discards it this many milliseconds after it is due. */
  ttl?: number;
  /** When the reading was taken. It travels as the header `taken_at`. */
  takenAt?: Date | number;
  contentType?: string;
  headers?: Record<string, string>;
}

export interface Request extends Pick<Publish, "contentType" | "headers"> {
  /** Milliseconds to wait for the answer. The default is 10,000. */
  timeout?: number;
  /** The answer comes to a random topic below this one. The default is `replies`. */
  responsePrefix?: string;
}

export interface Query {
  /** One field only, by its path, such as `motor.amps`. */
  field?: string;
  /** The earliest time. Text is RFC 3339, or like `-7d`. The default is 24 hours before `to`. */
  from?: Date | number | string;
  /** The latest time. By default there is none. */
  to?: Date | number | string;
  /** Sums up the readings for each stretch of this length: milliseconds, or text like `5m`. */
  step?: number | string;
}

export interface Reading {
  /** When it was taken, in milliseconds since 1970. */
  time: number;
  topic: string;
  /** Its path in the payload, which is empty for a plain payload. */
  field: string;
  /** Null is a gap. */
  value: number | boolean | null;
}

/** A series' readings in the stretch that begins at `time`. A boolean counts as 0 or 1. */
export interface Step extends Omit<Reading, "value"> {
  /** All three are null if the stretch has only gaps. */
  min: number | null;
  mean: number | null;
  max: number | null;
}

export interface Confirm {
  id: string;
  /** False if the message reached no queue. */
  matched: boolean;
}

export interface Subscribe {
  /** Shares the messages with the group's other members. The group collects while nobody reads. */
  group?: string;
  /** The default is 1 in a group or session, and otherwise 0. */
  qos?: 0 | 1;
  /** Leaves it to the handler to call `ack` or `nack`. A failed handler still nacks. */
  manualAck?: boolean;
  /**
   * Called when the handler fails, and when the broker ends the subscription, as on deleting its
   * group. The default is `console.error`.
   */
  onError?: (error: unknown) => void;
}

export type Handler = (message: Message) => unknown;

export interface Subscription {
  unsubscribe(): Promise<void>;
}

export interface Message {
  readonly topic: string;
  /** The payload, or undefined if it is not UTF-8. */
  readonly text: string | undefined;
  readonly bytes: Uint8Array;
  /** The payload as JSON. Throws if it is not JSON. */
  json(): any;
  /** The same on each delivery of this message, and never another's. */
  readonly id: string;
  /** 1, plus the attempts that failed. */
  readonly attempt: number;
  /** Whether it is a topic's last value, sent because a subscription is new. */
  readonly retained: boolean;
  /** When the broker got it, in milliseconds since 1970, if its clock was set. */
  readonly receivedAt: number | undefined;
  /** When the reading was taken, in milliseconds since 1970, if its publisher said so. */
  readonly takenAt: number | undefined;
  readonly contentType: string | undefined;
  readonly headers: Record<string, string>;
  /** Where its sender wants the answer, if it is a request. */
  readonly responseTopic: string | undefined;
  /** What an answer must repeat, in base64. `reply` does that. */
  readonly correlation: string | undefined;
  /** Finishes the delivery. Only the first `ack` or `nack` counts, and none after a reconnect. */
  ack(): void;
  /** Counts a failed attempt, so that the message comes again later. */
  nack(): void;
}
