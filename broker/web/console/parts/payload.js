// Payloads, as text if they are UTF-8, and otherwise in hex.

import { h } from "../core/dom.js";
import { bytes, hex, visible } from "../core/format.js";
import { badge } from "./basics.js";

/** @import { Payload } from "../core/types.js" */

/** More than any cell has room for. */
const PREVIEW_LENGTH = 160;

/** On one line, cut to fit. @param {Payload} of */
export function preview(of) {
  if (!of.size) return h("span.muted", {}, "empty");
  if (of.payload !== undefined) {
    return h("bdi.preview", {}, visible(of.payload.slice(0, PREVIEW_LENGTH)));
  }
  return h("span.preview", {}, badge("binary"), " ", hex(binary(of).slice(0, PREVIEW_LENGTH / 3)));
}

/** All that the API gave. @param {Payload} of */
export function payloadBlock(of) {
  // Line breaks and tabs keep their meaning here.
  const text = of.payload?.replace(/[^\n\t]+/g, visible) ?? hex(binary(of));
  const form = of.payload === undefined ? "Binary" : "Text";
  return h(
    "figure.payload",
    {},
    h("pre", { tabindex: 0 }, text),
    h("figcaption.muted", {}, `${form}, ${bytes(of.size)}`, of.truncated && ". This is its start."),
  );
}

/** @param {Payload} of */
const binary = (of) => Uint8Array.from(atob(of.payload_base64 ?? ""), (c) => c.charCodeAt(0));
