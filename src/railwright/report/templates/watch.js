// The live page. Names reach it only as text nodes, and its security policy refuses HTML from strings.

import { HeatMap } from "./heatmap.js";

const MEASURES = ["traffic", "errors", "pauses", "retransmissions"], POLL_MS = 2000, PATIENCE_MS = 8000;
const $ = selector => document.querySelector(selector);
let measure = MEASURES[0], chart = null, state = null, heardAt = null, timer = null, polls = 0;
let chosen = null, pointed = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const tableRow = (tag, cells) => element("tr", {}, ...cells.map(cell => element(tag, {}, cell)));

function rateText(name, rate) {
  if (rate === null) return "not counted";
  const shown = (name === "traffic" ? rate * 8e-9 : rate).toLocaleString("en", { maximumSignificantDigits: 3 });
  return name === "traffic" ? `${shown} Gb/s` : `${shown}/s`;
}

async function ask(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function poll() {
  clearTimeout(timer);
  if (document.hidden) return;  // so that a forgotten tab costs the controller nothing
  const own = ++polls, answer = await ask("state.json", { measure, chart: chart?.id ?? "" }).catch(() => null);
  if (own !== polls) return;
  timer = setTimeout(poll, POLL_MS);
  const since = heardAt ? ` What is shown is from ${heardAt.toLocaleTimeString()}.` : "";
  if (!answer) return warn(`Stale. The controller does not answer.${since}`);
  if (!answer.leads) {
    if (!state) $("#verdict").textContent = "Not the leader";
    return warn(`This controller is a follower, and has no live data. Open the leader's page.${since}`);
  }
  [state, heardAt] = [answer, new Date(Date.now() - answer.age_s * 1000)];
  warn(state.is_stale ? `Stale. The rules last ran ${Math.round(state.age_s)} s ago.` : "");
  if (state.chart) chart = readChart(state.chart);
  show();
}

function warn(text) {
  Object.assign($("#trouble"), { textContent: text, hidden: !text });
  document.body.classList.toggle("stale", Boolean(text));
  document.title = `${text ? "Not live" : state.verdict} · railwright`;
}

function readChart({ id, kinds, devices: listed }) {
  const byRow = [];
  const devices = listed.map(([name, kind, isSwitch]) => {
    const device = { name, isSwitch, ports: kinds[kind], first: byRow.length };
    device.ports.forEach(() => byRow.push(device));
    return device;
  });
  const maps = ["#hosts", "#switches"].map((part, isSwitch) => {
    const own = devices.filter(device => device.isSwitch === isSwitch);
    $(part).hidden = !own.length;
    return own.length ? new HeatMap($(`${part} canvas`), own) : null;
  });
  $("#maps").classList.toggle("halves", maps.every(map => map?.width <= 16 && map.devices.length <= 32));
  $("#empty").hidden = devices.length > 0;
  return { id, maps, cellOf: row => ({ device: byRow[row], port: row - byRow[row].first }) };
}

const placeOf = ({ device, port }) => `${device.name}/${device.ports[port]}`;

// Only if it has changed, since that would end a selection that someone is about to copy.
function fill(parent, children) {
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (old.tagName === "SECTION" && old.id === child.id && old.className === child.className) fill(old, [...child.children]);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

function show() {
  $("main").hidden = false;
  $("main").dataset.measure = state.measure;
  $("#verdict").textContent = state.verdict;
  $("#lines").textContent = state.lines.join(" ");
  $("#simulated").hidden = !state.is_simulated;
  for (const button of $("#measures").children) button.ariaPressed = button.textContent === state.measure;
  $("#scale").hidden = !state.top;
  $("#top").textContent = `up to ${rateText(state.measure, state.top)}${state.measure === "traffic" ? "" : ", by logarithm"}`;
  $("#window").textContent = `Means of the last ${state.window_s} s.`;
  fill($("#highest"), state.highest.flatMap(([row, rate], i) => [
    ...(i ? [] : [element("b", {}, "Highest: ")]),
    link(`${placeOf(chart.cellOf(row))} ${rateText(state.measure, rate)}`, row),
  ]));
  fill($("#alerts"), state.alerts.map(card));
  $("#more-alerts").textContent = state.more_alerts ? `And ${state.more_alerts} more alerts.` : "";
  $("#jobs").hidden = !state.jobs.length;
  fill($("#jobs table"), [tableRow("th", ["Job", "State", "Ranks", "Steps", "Step time"]), ...state.jobs.map(job => tableRow("td", job))]);
  $("#jobs .note").textContent = state.more_jobs ? `And ${state.more_jobs} more jobs.` : "";
  draw();
  describe();
}

function link(text, row, alertId = "") {
  const made = element("a", { href: "#" }, text);
  Object.assign(made.dataset, { row, alertId });
  return made;
}

function card(alert) {
  const line = (title, text) => text && element("p", {}, element("b", {}, `${title} `), text);
  const layers = alert.chain.map(([layer, text]) => element("li", {}, element("b", {}, layer), element("span", {}, text)));
  return element(
    "section", { id: `alert-${alert.id}`, className: `finding ${alert.severity}${alert.id === chosen ? " chosen" : ""}` },
    element("h2", {}, element("span", {}, alert.severity), " ", alert.rows.length ? link(alert.where, alert.rows[0], alert.id) : alert.where),
    element("p", {}, alert.summary),
    layers.length > 1 && element("ol", { className: "chain" }, ...layers),
    line("Jobs hit.", alert.jobs),
    line("Fix.", alert.fix.replaceAll("`", "")),
    alert.command && element("pre", {}, alert.command),
    element("p", { className: "note" }, `${alert.rule} · since ${new Date(alert.opened_at * 1000).toLocaleString()}`),
  );
}

function draw() {
  if (!state) return;
  const bytes = atob(state.levels), levels = new Uint8Array(bytes.length).map((_, row) => bytes.charCodeAt(row));
  const marks = state.alerts.flatMap(alert => alert.rows.map(row => ({ ...chart.cellOf(row), isChosen: alert.id === chosen })));
  for (const map of chart.maps) map?.draw(levels, marks);
}

function point(cell) {
  if (cell?.device === pointed?.device && cell?.port === pointed?.port) return;
  pointed = cell;
  $("#tip").hidden = true;
  // Not for every cell that the pointer crosses.
  setTimeout(() => pointed === cell && describe(), 60);
}

async function describe() {
  const cell = pointed, tip = $("#tip");
  const cable = cell && await ask("port.json", { host: cell.device.name, port: cell.device.ports[cell.port] }).catch(() => null);
  const map = cable && chart.maps[cell.device.isSwitch];
  if (cell !== pointed || !map?.lineOf.has(cell.device)) return;
  const lines = MEASURES.map(name => tableRow("td", [name, ...cable.ends.map(end => rateText(name, end.rates[name]))]));
  tip.replaceChildren(element("table", {}, tableRow("th", ["", ...cable.ends.map(end => end.place)]), ...lines));
  if (cable.ends.length < 2) tip.append(element("p", { className: "note" }, "The far end is not known."));
  Object.assign(tip, { hidden: false }).style.left = 0;
  const [x, y] = map.corner(cell.device, cell.port), box = map.canvas.getBoundingClientRect(), step = map.shape.cell + 10;
  const left = Math.min(box.left + x + step, document.documentElement.clientWidth - tip.offsetWidth - 8);
  Object.assign(tip.style, { left: `${Math.max(0, left) + scrollX}px`, top: `${box.top + y + step + scrollY}px` });
}

$("#measures").append(...MEASURES.map(name => element("button", { onclick: () => { measure = name; poll(); } }, name)));
document.querySelectorAll("canvas").forEach((canvas, i) => {
  canvas.onpointermove = event => point(chart.maps[i].at(event.offsetX, event.offsetY));
  canvas.onpointerleave = () => point(null);
  canvas.onclick = () => {
    const alert = pointed && state.alerts.find(each => each.rows.includes(pointed.device.first + pointed.port));
    chosen = alert?.id;
    show();
    if (alert) $(`#alert-${alert.id}`).scrollIntoView({ block: "nearest" });
  };
});
$("main").onclick = event => {
  const { row, alertId } = event.target.dataset;
  if (row === undefined) return event.target.tagName === "CANVAS" || point(null);
  event.preventDefault();
  const cell = chart.cellOf(Number(row));
  chosen = alertId;
  show();
  chart.maps[cell.device.isSwitch].canvas.scrollIntoView({ block: "nearest" });
  point(cell);
};
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
document.addEventListener("visibilitychange", poll);
poll();
