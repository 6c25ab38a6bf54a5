// Calls to the gateway. Paths are relative, so the page also works below a proxy's prefix.

const STORED = "coinfer-key";
const PATIENCE_SECONDS = 12;

/** The task that every call names. It may be left out while there is one. */
export let task = new URLSearchParams(location.search).get("task") ?? "";
export const nameTask = (name) => (task = name);
/** Where the tab keeps the first task that it was about, which an address may leave out. */
export const FIRST_TASK = "coinfer-first-task";
if (task && !sessionStorage.getItem(FIRST_TASK)) sessionStorage.setItem(FIRST_TASK, task);
const inTask = (path) =>
  task ? `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams({ task })}` : path;

export const hasKey = () => sessionStorage.getItem(STORED) !== null;
export const setKey = (key) => sessionStorage.setItem(STORED, key);
export const forgetKey = () => sessionStorage.removeItem(STORED);

function authorization() {
  if (!hasKey()) return {};
  // A header holds bytes, and the gateway compares UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(STORED));
  return { authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

async function refusal(response) {
  const { status, headers } = response;
  const { error } = await response.json().catch(() => ({}));
  const fix = status === 413 ? "the image is too large for it" : "try again";
  const message = error ?? `the gateway, or a proxy before it, answered ${status}; ${fix}`;
  return Object.assign(new Error(message), { status, wait: Number(headers.get("retry-after")) });
}

/**
 * Resolves to what `read` makes of the response. Rejects with an error that names the cause, and
 * has a `status` if the gateway answered at all.
 */
export async function call(path, { seconds = PATIENCE_SECONDS, read, signal, ...options } = {}) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), 1000 * seconds);
  try {
    const response = await fetch(inTask(path), {
      ...options,
      headers: authorization(),
      signal: AbortSignal.any([patience.signal, signal ?? patience.signal]),
    });
    if (!response.ok) throw await refusal(response);
    return await (read ? read(response) : response.json());
  } catch (error) {
    if (error.status) throw error;
    const within = patience.signal.aborted ? ` within ${Math.round(seconds)} seconds` : "";
    throw new Error(`the gateway does not answer${within}; check that it runs`);
  } finally {
    clearTimeout(timer);
  }
}

export const asBlob = (response) => response.blob();
