// Keeps the page in touch with its service, and carries out the controls.

import { badge, byId, show } from "./dom.js";
import { render } from "./views.js";

const PERIOD_MS = 1000;
const TIMEOUT_MS = 4000;
const TOKEN = `gmap token for ${location.pathname}`;

let timer = 0;
let readings = 0;
/** @type {import("./views.js").Data | undefined} */
let latest;

/** @param {string} method @param {string} path @param {object} [body] */
function request(method, path, body) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  return fetch(path, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) });
}

async function update() {
  clearTimeout(timer);
  const reading = ++readings;
  const response = await request("GET", "monitor/data").catch(() => null);
  const data = response?.ok ? await response.json().catch(() => null) : null;
  if (reading !== readings) return;
  if (response?.status === 401) return askForToken();

  timer = setTimeout(update, PERIOD_MS);
  byId("lost").hidden = Boolean(data);
  byId("main").classList.toggle("old", !data);
  show(byId("connection"), [data ? badge("good", "live") : badge("bad", "connection lost")]);
  if (data) {
    byId("login").hidden = true;
    byId("main").hidden = false;
    latest = data;
    render(data);
  }
}

function askForToken() {
  if (sessionStorage.getItem(TOKEN)) byId("login-hint").textContent = "That is not the token. Try again.";
  sessionStorage.removeItem(TOKEN);
  byId("main").hidden = byId("lost").hidden = true;
  byId("login").hidden = false;
  show(byId("connection"), [badge("neutral", "locked")]);
  byId("token").focus();
}

/** @param {string} method @param {string} path @param {object} [body] */
async function act(method, path, body) {
  const response = await request(method, path, body).catch(() => null);
  byId("problem").hidden = Boolean(response?.ok);
  if (!response?.ok) {
    const problem = await response?.json().catch(() => null);
    byId("problem").textContent = `That did not work: ${problem?.detail ?? "the service does not answer"}.`;
  }
  await update();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, byId("token").value.trim());
  byId("token").value = "";
  update();
};
byId("fault").onsubmit = (event) => {
  event.preventDefault();
  const fault = { target: byId("fault-target").value, duration: byId("fault-duration").value };
  act("POST", "../actuator/faults", { ...fault, ...JSON.parse(byId("fault-effect").value) });
};
byId("send").onclick = () => act("POST", "monitor/demo");
byId("trickle").onclick = () => act(byId("trickle").getAttribute("aria-pressed") === "true" ? "DELETE" : "POST", "monitor/trickle");
byId("reset").onclick = () => act("POST", "monitor/reset");
byId("main").onclick = ({ target }) => {
  const { breaker, update: updateState, fault } = /** @type {HTMLElement} */ (target).dataset;
  if (breaker) act("POST", `../actuator/circuitbreakers/${encodeURIComponent(breaker)}`, { updateState });
  if (fault) act("DELETE", `../actuator/faults/${encodeURIComponent(fault)}`);
};

addEventListener("resize", () => latest && render(latest));

update();
