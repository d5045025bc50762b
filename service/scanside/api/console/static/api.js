// The public API. A request is `{parts: {name: [{file, name}]}, fields: {name: text}}`, and may say to `keep` its result.

import { askForKey, keyHeaders } from "./key.js";
import { isCurrent, multipart } from "./multipart.js";

const POLL_MS = 250;
const MOST_TRIES_WHEN_FULL = 30;

/** An error whose message is written for the user. */
export class Problem extends Error {}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const changed = (request, { parts, fields }) => ({
  ...request,
  parts: { ...request.parts, ...parts },
  fields: { ...request.fields, ...fields },
});

export async function get(path) {
  const response = await send(path, {});
  if (!response.ok) throw await problemOf(response);
  return response;
}

/** A result that the service has kept, in that format. Null where the job must be sent again for it. */
export async function keptResult(name, format, signal) {
  const response = name && (await send(`v1/results/${name}/${format}`, { signal, headers: keyHeaders() }));
  if (response?.status === 422) throw await problemOf(response);
  return response?.ok ? response : null;
}

/** Resolves when the reply starts to arrive. `onProgress` gets the service's account of the request. */
export async function post(path, request, signal, onProgress = null) {
  const body = await multipart(request);
  for (let tries = 1; ; tries++) {
    const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
    const headers = { "X-Request-ID": id, ...(request.keep && { "X-Keep-Result": "true" }), ...keyHeaders() };
    const sending = send(path, { method: "POST", body, signal, headers });
    if (onProgress) follow(id, sending, onProgress);
    const [response, current] = await Promise.all([sending, isCurrent(request)]);
    if (!current) {
      await response.body.cancel();
      throw new Problem("The files have moved or changed since they were chosen. Choose them again.");
    }
    if (response.ok) return response;
    if (response.status === 503 && tries < MOST_TRIES_WHEN_FULL) {
      onProgress?.({ state: "full" });
      await pause(1000 * (Number(response.headers.get("Retry-After")) || 1));
    } else if (response.status !== 401 || !(await askForKey())) {
      throw await problemOf(response);
    }
  }
}

async function send(path, options) {
  try {
    return await fetch(path, options);
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new Problem(
      "The request did not get through. Check that the service is running, " +
        "and choose the files again if they have moved or changed.",
    );
  }
}

async function follow(id, sending, onProgress) {
  let waiting = true;
  const stop = () => (waiting = false);
  sending.then(stop, stop);
  for (await pause(POLL_MS); waiting; await pause(POLL_MS)) {
    // The job's own request reports any fault.
    const progress = await fetch(`v1/requests/${id}`, { headers: keyHeaders() })
      .then((response) => response.json())
      .catch(() => null);
    if (waiting && progress?.state) onProgress(progress);
  }
}

async function problemOf(response) {
  const problem = await response.json().catch(() => ({}));
  return new Problem(problem.detail ?? `The service answered ${response.status} ${response.statusText}. Try again.`);
}
