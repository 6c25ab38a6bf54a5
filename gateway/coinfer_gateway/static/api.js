// Calls to the gateway. Paths are relative, so the page also works below a proxy's prefix.

const STORED = "coinfer-key";
const POLL_PATIENCE_MS = 15_000;

export const hasKey = () => sessionStorage.getItem(STORED) !== null;
export const setKey = (key) => sessionStorage.setItem(STORED, key);
export const forgetKey = () => sessionStorage.removeItem(STORED);

function headers() {
  if (!hasKey()) return {};
  // A header holds bytes, and the gateway compares UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(STORED));
  return { authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

/** Resolves to the response, or rejects with an error that has the cause and a `status`. */
export async function call(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: { ...headers(), ...options.headers } });
  } catch {
    throw new Error(
      "the gateway does not answer; check that it runs, or start it with `coinfer up`",
    );
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error ?? `the gateway answered ${response.status}; try again`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path) =>
  (await call(path, { signal: AbortSignal.timeout(POLL_PATIENCE_MS) })).json();

export const post = async (path, body, headers) =>
  (await call(path, { method: "POST", body, headers })).json();
