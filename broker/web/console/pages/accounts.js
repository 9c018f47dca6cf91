// Accounts: who may connect and log in, and what each may publish and read.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, visible } from "../core/format.js";
import { href } from "../core/route.js";
import {
  VERBATIM,
  badge,
  button,
  heading,
  name,
  notice,
  searchBox,
  searchText,
} from "../parts/basics.js";
import { Caution, confirm, field, openDialog, openForm, select } from "../parts/dialog.js";
import { command, empty } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { Listing, table } from "../parts/table.js";

/** @import { Account, Page, RuleName, Rules, Status } from "../core/types.js" */

/** @type {Record<RuleName, string>} */
const LISTS = {
  subscribe: "May read",
  publish: "May publish",
  deny_subscribe: "May never read",
  deny_publish: "May never publish",
  groups: "May use the groups",
};
const SCOPES = { listed: "Only the topics below", all: "Every topic" };
const GROUPS = { any: "Any group on topics that it may read", listed: "Only those below" };

/** @returns {Page} */
export function accountsPage() {
  /** @type {Listing<Account>} */
  const accounts = new Listing();
  const load = () => accounts.load("accounts", { search: searchText() });

  /** @param {Status} status */
  function view(status) {
    const nothing = searchText()
      ? empty("search", "No account matches", "Try a part of its key.")
      : empty(
          "accounts",
          "No accounts yet",
          "An account lets a device connect, or a person log in to see dashboards.",
        );
    return [
      heading(
        "Accounts",
        "Each is a key and a secret, for a device or for a person.",
        button([icon("add"), "Add an account"], () => openAdd(status), "primary"),
      ),
      h(
        "div.card.flush",
        {},
        h("div.toolbar", {}, searchBox("Search accounts")),
        accounts.isEmpty
          ? nothing
          : table("Accounts", accounts.items, ({ key }) => key, [
              {
                title: "Account",
                kind: "lead",
                cell: ({ key }) => h("a", { href: href("clients", { q: key }) }, name(key)),
              },
              { title: "Rights", kind: "wide", cell: rights },
              { title: "Actions", kind: "buttons", cell: actions },
            ]),
        accounts.pager(),
      ),
    ];
  }

  return { title: "Accounts", load, view };
}

/** @param {Account} account */
function rights(account) {
  const lines = /** @type {RuleName[]} */ (Object.keys(LISTS)).map((list) => {
    const rules = account[list]?.map((rule, i) => [i > 0 && ", ", name(rule)]);
    return (
      rules && h("div", {}, h("span.muted", {}, `${LISTS[list]} `), rules.length ? rules : "none")
    );
  });
  return [isUnlimited(account) && badge("every topic", "warn"), lines];
}

/** @param {Rules} rules */
const isUnlimited = ({ publish, subscribe }) => !publish && !subscribe;

/** @param {Account} account */
function actions(account) {
  const { key, stored } = account;
  if (!stored) return badge("in the config file", "plain", "Change it there.");
  const path = `accounts/${encodeURIComponent(key)}`;
  const change = () =>
    openForm({
      title: `Rights of ${visible(key)}`,
      body: rulesFields(account),
      verb: "Save",
      async submit(values) {
        await call("PUT", `${path}/rules`, {}, rulesOf(values));
        return "Changed its rights.";
      },
    });
  const shutOut = " is disconnected and logged out at once";
  const rotate = () =>
    confirm(
      "Give it a new secret?",
      ["Whoever uses ", name(key), `${shutOut}, until they have the new secret.`],
      "New secret",
      async () => {
        showSecret(key, await call("POST", `${path}/rotate`));
        return "";
      },
    );
  const remove = () =>
    confirm(
      "Remove this account?",
      ["Whoever uses ", name(key), `${shutOut}, for good.`],
      "Remove",
      async () => {
        await call("DELETE", path);
        return "Removed the account.";
      },
    );
  return h(
    "div.actions",
    {},
    button("Rights", change, "small"),
    button("New secret", rotate, "small"),
    button("Remove", remove, "danger small"),
  );
}

/** @param {Status} status */
function openAdd({ accounts, clients }) {
  const input = h("input", {
    ...VERBATIM,
    name: "key",
    required: true,
    maxlength: 64,
    autofocus: true,
  });
  const rules = rulesFields({ subscribe: [], publish: [] });
  openForm({
    title: "Add an account",
    body: () => [field("Key", input, "This is also its MQTT user name, and its login."), rules()],
    verb: "Add",
    async submit(values, isSure) {
      if (!accounts && !isSure) {
        const present = counted(clients.online + clients.asleep, "client");
        const why = `The first account shuts out everyone who has none, unless the setting access.anonymous lets them in. The broker has ${present} now`;
        throw new Caution(why, "Add anyway");
      }
      const key = values.key.trim();
      showSecret(key, await call("POST", "accounts", {}, { key, ...rulesOf(values) }));
      return "";
    },
  });
}

/** @param {Rules} rules */
function rulesFields(rules) {
  const choices = {
    scope: isUnlimited(rules) ? "all" : "listed",
    groupScope: rules.groups ? "listed" : "any",
  };
  /** @param {keyof typeof choices} name @param {Record<string, string>} options */
  const choose = (name, options) => {
    const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
      (choices[name] = target.value);
    return select({ name, value: choices[name], onchange }, options);
  };
  /** @param {RuleName} name @param {string} [placeholder] */
  const list = (name, placeholder) =>
    field(
      LISTS[name],
      h("textarea", { ...VERBATIM, name, rows: 2, placeholder, value: rules[name]?.join("\n") }),
    );
  return () => [
    field(
      "Topics",
      choose("scope", SCOPES),
      "Give one topic or filter on each line. + stands for one level, and # for the rest.",
    ),
    choices.scope === "listed" &&
      h("div.fields", {}, list("subscribe", "greenhouse/#"), list("publish", "greenhouse/+/set")),
    h("div.fields", {}, list("deny_subscribe"), list("deny_publish")),
    field("Groups", choose("groupScope", GROUPS)),
    choices.groupScope === "listed" && list("groups"),
  ];
}

/** A list whose field is not in the form is left out. @param {Record<string, string>} values */
function rulesOf(values) {
  const lists = Object.keys(LISTS)
    .filter((name) => name in values)
    .map((name) => {
      const rules = values[name]
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
      return [name, rules.length || !name.startsWith("deny") ? rules : undefined];
    });
  return Object.fromEntries(lists);
}

/** @param {string} key @param {{secret: string, url: string}} made */
function showSecret(key, { secret, url }) {
  openDialog(`The secret of ${visible(key)}`, (close) => [
    notice("warn", "It is shown only this once."),
    h("p", {}, "It is the password for MQTT, and for logging in here:"),
    command(secret, "Copy the secret"),
    h("p", {}, "MoteMQ's own clients take this URL:"),
    command(url, "Copy the URL"),
    h("div.actions", {}, button("Done", close, "primary")),
  ]);
}
