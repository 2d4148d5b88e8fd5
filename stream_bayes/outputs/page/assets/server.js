// Asking the server. Addresses are relative, so that the page works under any path.

const MOST_ROWS = 1000;
const PATIENCE_MS = 30_000;
const TOKEN = `stream-bayes token ${location.pathname}`;

/** The server's own refusal, as opposed to its absence. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const troubleOf = (error) =>
  error instanceof Refusal ? error.message : "The server doesn't answer.";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const useToken = (token) => sessionStorage.setItem(TOKEN, token);

async function request(path, body) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      ...(body && { "Content-Type": "application/json" }),
      ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` }),
    },
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.ok) return response.json();
  // A proxy's refusal is seldom JSON.
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `The server answered ${response.status}.`);
}

const modelPath = (name, job) => `v1/models/${encodeURIComponent(name)}/${job}`;

export const health = () => request("v1/health");
export const report = (prior) =>
  request(`v1/report?${new URLSearchParams({ rows: MOST_ROWS, ...(prior && { prior }) })}`);
/** `choice` has any of `sort`, `top`, `bottom` and `search`. */
export const ranking = (model, choice, prior) =>
  request(`v1/report?${new URLSearchParams({ model, ...choice, ...(prior && { prior }) })}`);
export const estimates = (name, groups, prior) =>
  request(modelPath(name, "estimates"), { groups, ...(prior && { prior }) });
export const history = (name, groups, prior) =>
  request(modelPath(name, "history"), { groups, ...(prior && { prior }) });
export const predict = (name, features) => request(modelPath(name, "predict"), { features });
