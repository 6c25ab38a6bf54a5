// What the panels share. Whoever changes it calls `render`.

const BATCHING_MS = 150;

export const state = {
  /** The last reply of /v1/dashboard. */
  gateway: null,
  /** The task's kind as it was last seen, or "". */
  kind: "",
  /** Its normal class, likewise. */
  normal: "",
  /** Null while the network cannot be seen. */
  clients: null,
  /** The task's own clients, where `clients` are those of its promoted snapshot. */
  live: [],
  /** The names of the clients that were last seen ready. */
  ready: new Set(),
  /** Those that a ready client holds, by key. */
  classes: new Map(),
  rules: [],
  rule: "",
  hasQuorum: false,
  /** Whether the page waits for a key. Nothing is sent meanwhile, since it may be another user's. */
  locked: false,
  /** Counts the changes after which a request that failed may succeed. */
  epoch: 0,
  /** The user's own images, in the order in which they came. */
  images: [],
  /** One of those, or a sample. */
  selected: null,
};

const views = [];
let timer = null;

export const onRender = (view) => views.push(view);

export function render() {
  clearTimeout(timer);
  timer = null;
  for (const view of views) view();
}

/** For changes that come in floods. */
export function renderSoon() {
  timer ??= setTimeout(render, BATCHING_MS);
}

export const MULTI_LABEL = "multi-label";
export const isMultiLabel = () => state.kind === MULTI_LABEL;
export const isAnomaly = () => state.kind === "anomaly";
export const ruleNamed = (name) => state.rules.find((rule) => rule.name === name);
export const isReady = (client) => client.state === "ready";
