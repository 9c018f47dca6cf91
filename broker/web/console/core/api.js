// Calls to the broker's HTTP API.

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

/** A slower read means a dead connection. Writes have no timeout, since a disk may be slow. */
const READ_TIMEOUT_MS = 15_000;

export class ApiError extends Error {
  /** @param {number} status 0 if the broker gave no answer. @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** Relative to the page, so that a proxy may put the console under any path. */
export function apiUrl(/** @type {string} */ path, /** @type {Query} */ query = {}) {
  const url = new URL(`api/v1/${path}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  return url.href;
}

/** @param {string} path @param {Query} [query] */
export const get = (path, query) => call("GET", path, query);

/**
 * @param {string} method
 * @param {string} path
 * @param {Query} [query]
 * @param {object} [body] A `Blob` goes as it is, and anything else as JSON.
 * @returns {Promise<any>}
 */
export async function call(method, path, query, body) {
  const json = () => new Blob([JSON.stringify(body)], { type: "application/json" });
  let response, text;
  try {
    response = await fetch(apiUrl(path, query), {
      method,
      body: body && (body instanceof Blob ? body : json()),
      signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : undefined,
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "the broker does not answer");
  }
  // A proxy's error page is not JSON.
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const answer = isJson ? JSON.parse(text) : undefined;
  if (response.ok) return answer;
  throw new ApiError(response.status, answer?.reason ?? `the server answered ${response.status}`);
}
