// Who is logged in, and the settings of the history. The console fetches them in every poll.

import { get } from "./api.js";
import { setBrokerTime } from "./clock.js";

/** @import { Login } from "./types.js" */

/** @type {Login} */
export let login = { time_ms: 0, uptime_ms: 0 };

export const isAdmin = () => login.account === undefined;

export async function loadLogin() {
  login = await get("me");
  setBrokerTime(login.time_ms);
}
