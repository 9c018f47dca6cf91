// Asks for the admin password, or for an account's key and secret. The URL stays as it is, so a bookmark opens after it.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { refresh } from "../core/poll.js";
import { VERBATIM, notice } from "../parts/basics.js";
import { field } from "../parts/dialog.js";
import { command } from "../parts/empty.js";
import { explain, toastView } from "../parts/toast.js";

let problem = "";

export function loginView() {
  const input = h("input", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
    required: true,
    autofocus: true,
  });
  return h(
    "main.login",
    { key: "login" },
    h(
      "form.card",
      { onsubmit: logIn },
      h("img", { src: "console/logo.svg", alt: "" }),
      h("h1", {}, "Log in to MoteMQ"),
      field(
        "Account",
        h("input", {
          ...VERBATIM,
          name: "account",
          autocomplete: "username",
          placeholder: "admin",
        }),
      ),
      field("Password", input),
      problem && notice("bad", problem),
      h("button.button.primary", {}, "Log in"),
    ),
    h(
      "div.lost",
      {},
      h(
        "p.muted",
        {},
        "The broker printed the admin's password when it first started. For a new one, run this there:",
      ),
      command("motemq reset-password"),
    ),
    toastView(),
  );
}

/** @param {SubmitEvent & {target: HTMLFormElement}} event */
async function logIn(event) {
  event.preventDefault();
  problem = "";
  try {
    await call("POST", "login", {}, Object.fromEntries(new FormData(event.target)));
    await refresh();
  } catch (error) {
    problem = explain(error);
    event.target.password.select();
  }
}
