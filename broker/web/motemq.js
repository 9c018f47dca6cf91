// MoteMQ's client for browsers. motemq.d.ts describes the API.

/** @import * as Api from "./motemq.js" */
/** @typedef {Record<string, any>} Frame */
/** @typedef {{frame: Frame, size: number, blob?: Blob, resolve: Function, reject: Function}} Request */
/** @typedef {Api.Subscribe & {frame: Frame, handler: Api.Handler}} Subscriber */

const FINAL = ["unsupported", "not-allowed", "taken-over", "invalid-name"];
const TIMEOUT_MS = 10_000;
const MAX_OUTBOX = 16 << 20;
const MAX_UNCONFIRMED = 4096;
const MAX_UNCLAIMED = 4096;
const MAX_TOPICS_SEEN = 1 << 16;
const WAKE_EVENTS = ["online", "visibilitychange"];

/** @type {typeof Api.connect} */
export const connect = (urls = new URL("/", import.meta.url).href, options = {}) =>
  new Client([urls].flat().map(socketUrl), options);

export class MoteError extends Error {
  name = "MoteError";
  /** @param {string} code @param {string} reason */
  constructor(code, reason) {
    super(reason);
    this.code = code;
  }
}

/** @implements {Api.Client} */
class Client {
  /** @type {Api.State} */ state = "connecting";
  url = "";
  #urls;
  #options;
  #keepAlive;
  #epoch = randomId();
  /** @type {WebSocket | undefined} */ #socket;
  /** @type {MoteError | undefined} */ #end;
  /** @type {number | undefined} */ #timer;
  /** @type {(() => void) | undefined} */ #onDrained;
  /** @type {Promise<void> | undefined} */ #closing;
  #urlIndex = 0;
  #failures = 0;
  #received = false;
  #number = 0;
  #maxMessage = 0;
  #outboxSize = 0;
  /** @type {Set<Request>} */ #unsent = new Set();
  /** @type {Map<number, Request>} */ #unanswered = new Map();
  /** @type {Set<Subscriber>} */ #subscribers = new Set();
  /** @type {Set<Frame>} */ #unclaimed = new Set();
  /** @type {Map<Api.Handler, Set<string>>} */ #topicsSeen = new Map();

  /** @param {string[]} urls @param {Api.Options} options */
  constructor(urls, options) {
    if (!urls.length) throw new TypeError("give at least one URL");
    if (options.will?.payload instanceof Blob) throw new TypeError("a will cannot be a Blob");
    this.#urls = urls;
    this.#options = options;
    this.#keepAlive = wholeMs(options.keepAlive) || 15_000;
    this.#open();
    for (const type of WAKE_EVENTS) globalThis.addEventListener?.(type, this.#wake);
  }

  /** @param {string} topic @param {unknown} payload @param {Api.Publish} options */
  publish(topic, payload, options = {}) {
    return this.#publish(topic, payload, options);
  }

  /** @param {string} topic @param {unknown} payload @param {Api.Request} options */
  async request(
    topic,
    payload,
    { timeout = TIMEOUT_MS, responsePrefix = "replies", ...rest } = {},
  ) {
    const id = randomId();
    const deadline = performance.now() + timeout;
    const fields = {
      ...{ qos: 1, response_topic: `${responsePrefix}/${id}`, correlation_base64: btoa(id) },
      // What is left of the time when the request is sent, however late that is.
      ttl_ms: { toJSON: () => wholeMs(Math.max(0, deadline - performance.now())) },
    };
    return new Promise((resolve, reject) => {
      /** @param {Function} settle @returns {(outcome: unknown) => void} */
      const end = (settle) => (outcome) => {
        clearTimeout(timer);
        subscribed.then((it) => it.unsubscribe()).catch(() => {});
        settle(outcome);
      };
      const fail = end(reject);
      const late = () => fail(new MoteError("timed-out", "no answer came in time"));
      const timer = setTimeout(late, wholeMs(timeout));
      const subscribed = this.subscribe(fields.response_topic, end(resolve));
      subscribed
        .then(() => this.#publish(topic, payload, rest, fields))
        .then(({ matched }) => matched || fail(new MoteError("not-found", "nobody subscribes")))
        .catch(fail);
    });
  }

  /** @param {Api.Message} request @param {unknown} payload @param {Api.Publish} options */
  async reply({ responseTopic, correlation }, payload, options = {}) {
    if (!responseTopic) throw new TypeError("the message has no response topic");
    return this.#publish(responseTopic, payload, options, { correlation_base64: correlation });
  }

  /** @param {string} topic @param {unknown} payload @param {Api.Publish} options */
  async #publish(topic, payload = "", { qos = 1, retain, delay, at, ttl, ...rest }, fields = {}) {
    // At QoS 0 the broker can only refuse by closing the connection.
    if (!/^[^+#\0]+$/.test(topic)) {
      throw new MoteError("invalid-name", "a topic must not be empty, or hold +, # or NUL");
    }
    const blob = payload instanceof Blob ? payload : undefined;
    const bytes = toBytes(blob ? "" : payload);
    let { headers } = rest;
    // As a header, since an older broker would refuse the field.
    if (rest.takenAt !== undefined) headers = { ...headers, taken_at: `${wholeMs(rest.takenAt)}` };
    const frame = {
      ...{ type: "publish", topic, qos, retain, payload_base64: toBase64(bytes) },
      ...{ delay_ms: wholeMs(delay), at_ms: wholeMs(at), ttl_ms: wholeMs(ttl) },
      ...{ content_type: rest.contentType, headers, ...fields },
    };
    return this.#request(frame, blob?.size ?? bytes.length, blob);
  }

  /** @param {string} filter @param {Api.Handler} handler @param {Api.Subscribe} options */
  async subscribe(filter, handler, options = {}) {
    const { group, qos = group || this.#options.session ? 1 : 0 } = options;
    if ([...this.#subscribers].some((s) => s.frame.filter === filter && s.group === group)) {
      throw new TypeError(`already subscribed to ${filter}`);
    }
    const subscriber = { ...options, handler, frame: { type: "subscribe", filter, group, qos } };
    this.#subscribers.add(subscriber);
    try {
      await this.#request(subscriber.frame);
    } catch (error) {
      this.#subscribers.delete(subscriber);
      throw error;
    }
    const unsubscribe = async () => {
      if (!this.#subscribers.delete(subscriber) || this.#end) return;
      if (![...this.#subscribers].some((s) => s.handler === handler))
        this.#topicsSeen.delete(handler);
      await this.#request({ type: "unsubscribe", filter, group });
    };
    return { unsubscribe };
  }

  /** @param {string} id */
  cancel(id) {
    return this.#request({ type: "cancel", id });
  }

  /** @param {string} filter @param {string} group */
  deleteGroup(filter, group) {
    return this.#request({ type: "delete_group", filter, group });
  }

  /** @param {string} topic @param {Api.Query} options */
  async readings(topic, options = {}) {
    const url = new URL(this.#urls[this.#urlIndex % this.#urls.length].replace(/^ws/, "http"));
    url.pathname = url.pathname.replace(/\/?(api\/v1\/socket)?$/, "/api/v1/readings");
    for (const [name, value] of Object.entries({ ...options, topic })) {
      const text = typeof value === "string" ? value : (wholeMs(value) ?? "");
      url.search += `&${name}=${encodeURIComponent(text)}`;
    }
    const answer = await fetch(url)
      .then((response) => response.json())
      .catch(() => ({ code: "disconnected", reason: `cannot reach ${url.href.split("?")[0]}` }));
    if (answer.code) throw new MoteError(answer.code, answer.reason);
    return answer;
  }

  close() {
    return (this.#closing ??= new Promise((resolve) => {
      const finish = () => {
        this.#onDrained = undefined;
        clearTimeout(timer);
        this.#send({ type: "goodbye" });
        this.#stop();
        resolve();
      };
      const timer = setTimeout(finish, TIMEOUT_MS);
      this.#onDrained = finish;
      this.#flush();
    }));
  }

  #open() {
    const url = this.#urls[this.#urlIndex % this.#urls.length];
    const socket = (this.#socket = new WebSocket(url, "motemq.json"));
    const { name, session, sessionExpiry, will, window = 16 } = this.#options;
    const { delay, payload = "", ...willMessage } = will ?? {};
    const hello = {
      ...{ type: "hello", epoch: this.#epoch, name, session, window },
      keep_alive_s: Math.min(Math.ceil((4 * this.#keepAlive) / 1000), 65535),
      session_expiry_ms: wholeMs(sessionExpiry),
      will: will && { ...willMessage, ...toPayload(payload), delay_ms: wholeMs(delay) },
    };
    this.url = url.split("?")[0];
    const lost = () => this.#retry(new MoteError("disconnected", `cannot reach ${this.url}`));
    socket.onopen = () => socket.send(JSON.stringify(hello));
    socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
    socket.onclose = lost;
    this.#after(TIMEOUT_MS, lost);
  }

  // This counts timer runs, since a hidden tab's timers run late. The broker's own pings keep such
  // a tab connected.
  #startKeepAlive(pinged = false) {
    this.#received = false;
    this.#after(this.#keepAlive, () => {
      if (this.#received) return this.#startKeepAlive();
      if (pinged) return this.#retry(new MoteError("timed-out", `${this.url} stopped answering`));
      this.#send({ type: "ping" });
      this.#startKeepAlive(true);
    });
  }

  /** @param {MoteError} error */
  #retry(error) {
    this.#closeSocket();
    this.#urlIndex++;
    const rounds = Math.floor(this.#failures++ / this.#urls.length);
    this.#after(Math.min(5000, 100 * 2 ** rounds) * (1 - Math.random() / 2), () => this.#open());
    this.#report(this.state === "connecting" ? "connecting" : "reconnecting", error);
  }

  #wake = () => this.#socket || this.#open();

  /** @param {MoteError} [error] */
  #stop(error) {
    if (this.#end) return;
    this.#end = error ?? new MoteError("closed", "the client is closed");
    this.#closeSocket();
    for (const type of WAKE_EVENTS) globalThis.removeEventListener?.(type, this.#wake);
    for (const request of [...this.#unanswered.values(), ...this.#unsent]) {
      this.#settle(request, this.#end);
    }
    this.#report("closed", error);
    this.#onDrained?.();
  }

  #closeSocket() {
    const socket = this.#socket;
    if (socket) socket.onopen = socket.onmessage = socket.onclose = null;
    socket?.close();
    this.#socket = undefined;
    this.#unclaimed.clear();
    this.#topicsSeen.clear();
    clearTimeout(this.#timer);
  }

  /** @param {Frame} frame */
  #receive(frame) {
    this.#received = true;
    if (frame.type === "deliver") return this.#deliver(frame);
    if (frame.type === "welcome") return this.#resume(frame);
    const error = frame.code && new MoteError(frame.code, frame.reason);
    if (frame.type === "close") {
      const badFrame = ["malformed", "too-large"].includes(frame.code);
      if (FINAL.includes(frame.code) || (badFrame && this.state !== "connected")) {
        return this.#stop(error);
      }
      // An unanswered request caused this, and would again.
      if (badFrame) this.#unanswered.forEach((request) => this.#settle(request, error));
      return this.#retry(error);
    }
    const request = this.#unanswered.get(frame.number);
    if (request) {
      const { id, matched } = frame;
      this.#settle(request, error, id && { id, matched });
      return this.#flush();
    }
    for (const subscriber of error ? this.#subscribers : []) {
      if (subscriber.frame.number !== frame.number) continue;
      this.#subscribers.delete(subscriber);
      (subscriber.onError ?? console.error)(error);
    }
  }

  /** @param {Frame} welcome */
  #resume(welcome) {
    this.#maxMessage = welcome.max_message;
    this.#failures = 0;
    this.state = "connected";
    for (const { frame } of this.#subscribers) {
      if (frame.number && !this.#unanswered.has(frame.number)) this.#send(frame);
    }
    this.#unsent = new Set([...this.#unanswered.values(), ...this.#unsent]);
    this.#unanswered.clear();
    this.#startKeepAlive();
    this.#flush();
    if (!this.#end) this.#report("connected");
  }

  /** @param {Frame} frame @param {Blob} [blob] @returns {Promise<any>} */
  #request(frame, size = 0, blob) {
    return new Promise((resolve, reject) => {
      if (this.#end) throw this.#end;
      if (this.#outboxSize + (this.#socket?.bufferedAmount ?? 0) > MAX_OUTBOX) {
        throw new MoteError("overloaded", "16 MiB wait to be sent; await earlier publishes");
      }
      this.#outboxSize += size + 256;
      const request = { frame, size, blob, resolve, reject };
      this.#unsent.add(request);
      blob
        ?.arrayBuffer()
        .then((data) => Object.assign(frame, toPayload(data)))
        .catch((error) => this.#unsent.has(request) && this.#settle(request, error))
        .then(() => (delete request.blob, this.#flush()));
      this.#flush();
    });
  }

  #flush() {
    for (const request of this.state === "connected" ? this.#unsent : []) {
      const { frame, size } = request;
      const isPublish = frame.type === "publish";
      if (size > this.#maxMessage) {
        this.#settle(request, new MoteError("too-large", `the limit is ${this.#maxMessage} bytes`));
      } else if (request.blob) {
        break;
      } else if (isPublish && !frame.qos) {
        this.#send(frame);
        this.#settle(request);
      } else {
        frame.number ??= ++this.#number;
        const [oldest = frame.number] = this.#unanswered.keys();
        if (frame.number - oldest >= MAX_UNCONFIRMED) break;
        if (isPublish) frame.behind = frame.number - oldest;
        this.#unsent.delete(request);
        this.#unanswered.set(frame.number, request);
        this.#send(frame);
        if (frame.type === "subscribe") queueMicrotask(() => this.#deliverUnclaimed());
      }
    }
    if (!this.#outboxSize) this.#onDrained?.();
  }

  /** @param {Request} request @param {MoteError} [error] @param {Api.Confirm} [confirm] */
  #settle(request, error, confirm) {
    this.#unsent.delete(request);
    this.#unanswered.delete(request.frame.number);
    this.#outboxSize -= request.size + 256;
    if (error) request.reject(error);
    else request.resolve(confirm);
  }

  #deliverUnclaimed() {
    const frames = this.#unclaimed;
    this.#unclaimed = new Set();
    frames.forEach((frame) => this.#deliver(frame));
  }

  /** @param {Frame} frame */
  #deliver(frame) {
    const { tag, subscription, topic } = frame;
    const socket = this.#socket;
    const matching = [...this.#subscribers].filter((s) =>
      subscription ? s.frame.number === subscription : !s.group && matches(s.frame.filter, topic),
    );
    // Each new filter brings its retained values, which the other handlers have had.
    const takers = matching.filter(({ handler }, index) => {
      const seen = this.#topicsSeen.get(handler) ?? new Set();
      const isRepeat = frame.retained && frame.attempt === 1 && seen.has(topic);
      this.#topicsSeen.set(handler, seen.size < MAX_TOPICS_SEEN ? seen.add(topic) : seen);
      return !isRepeat && matching.findIndex((s) => s.handler === handler) === index;
    });
    let pendingAcks = takers.length;
    /** @param {string} type */
    const answer = (type) => {
      pendingAcks = -1;
      if (tag && socket === this.#socket) this.#send({ type, tag });
    };
    // The broker requeues a group's message when its member leaves.
    if (!pendingAcks && !subscription) {
      if (matching.length || !this.#options.session) return answer("ack");
      // A session's backlog can come before the program has subscribed again.
      const unclaimed = this.#unclaimed.add(frame);
      if (unclaimed.size > MAX_UNCLAIMED) unclaimed.delete(unclaimed.keys().next().value ?? frame);
      if (tag) setTimeout(() => this.#unclaimed.delete(frame) && answer("nack"), TIMEOUT_MS);
    }
    takers.forEach(async ({ handler, manualAck, onError = console.error }) => {
      let open = true;
      /** @param {string} type */
      const once = (type) => () => {
        if (open && pendingAcks > 0 && (type === "nack" || !--pendingAcks)) answer(type);
        open = false;
      };
      const message = toMessage(frame, once("ack"), once("nack"));
      try {
        await handler(message);
        if (!manualAck) message.ack();
      } catch (error) {
        message.nack();
        onError(error);
      }
    });
  }

  /** @param {Frame} frame */
  #send(frame) {
    if (this.state === "connected") this.#socket?.send(JSON.stringify(frame));
  }

  /** @param {number} ms @param {() => void} action */
  #after(ms, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, ms);
  }

  /** @param {Api.State} state @param {MoteError} [error] */
  #report(state, error) {
    this.state = state;
    this.#options.onState?.(state, error);
  }
}

/** @param {Frame} frame @param {() => void} ack @param {() => void} nack @returns {Api.Message} */
function toMessage(frame, ack, nack) {
  const { topic, payload: text, id, attempt, retained, headers = {} } = frame;
  return {
    ...{ topic, text, id, attempt, retained, headers, ack, nack },
    receivedAt: frame.received_at_ms,
    takenAt: frame.taken_at_ms,
    contentType: frame.content_type,
    responseTopic: frame.response_topic,
    correlation: frame.correlation_base64,
    json: () => JSON.parse(text),
    get bytes() {
      if (text !== undefined) return toBytes(text);
      return Uint8Array.from(atob(frame.payload_base64), (c) => c.charCodeAt(0));
    },
  };
}

/** @param {string} filter @param {string} topic */
export function matches(filter, topic) {
  if (topic[0] === "$" && "+#".includes(filter[0])) return false;
  const wanted = filter.split("/");
  const levels = topic.split("/");
  const fits =
    wanted.at(-1) === "#" ? levels.length >= wanted.length - 1 : levels.length === wanted.length;
  return fits && wanted.every((level, i) => level === "#" || level === "+" || level === levels[i]);
}

/** @param {string} url */
function socketUrl(url) {
  if (!/^(ws|http)s?:\/\//.test(url)) throw new TypeError("a URL must start with ws:// or wss://");
  return new URL(url.replace(/^http/, "ws")).href;
}

/** @param {unknown} value */
function toBytes(value) {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) {
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  }
  return new TextEncoder().encode(typeof value === "string" ? value : JSON.stringify(value));
}

/** @param {unknown} value */
const toPayload = (value) =>
  typeof value === "string" ? { payload: value } : { payload_base64: toBase64(toBytes(value)) };

const randomId = () => String(crypto.getRandomValues(new BigUint64Array(1))[0]);

/** @param {Uint8Array} bytes */
const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

/** @param {number | Date} [ms] */
function wholeMs(ms) {
  if (ms === undefined) return;
  if (!(+ms >= 0 && +ms < 2 ** 53)) throw new TypeError(`${ms} is no time in milliseconds`);
  return Math.round(+ms);
}
