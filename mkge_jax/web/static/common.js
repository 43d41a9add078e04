// What both pages use: making elements, and asking the server.

/** An element. A child that is a string becomes text, never markup, and one that is false or empty is left out. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

export const present = (children) => [children].flat(Infinity).filter(Boolean);
/** An element that has only a class. */
export const styled = (tag, className, ...children) => element(tag, { className }, ...children);
export const button = (label, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, label);
export const byId = (id) => document.getElementById(id);

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Error("The server does not answer. It may have been stopped.");
}

export function post(path, body, options = {}) {
  return fetch(path, { method: "POST", headers: { "Content-Type": "application/json" }, body, ...options }).catch(unreachable);
}

export function get(path, parameters = {}, options = {}) {
  return fetch(`${path}?${new URLSearchParams(parameters)}`, options).catch(unreachable);
}

/** The response, unless it is a refusal. That is thrown, with the server's message. */
export async function granted(pending) {
  const response = await pending;
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw Object.assign(new Error(refusal.detail ?? "The server could not answer. Its log says why."), { status: response.status });
}

export async function content(pending) {
  return (await granted(pending)).json().catch(unreachable);
}

export const failure = (error) => element("p", { className: "error", role: "alert" }, error.message);

/** A place that shows a notice until the promised elements come, or else their error. */
export function later(promise, notice = "Loading…") {
  const place = styled("div", "", styled("p", "waiting", notice));
  promise.then(
    (children) => place.replaceChildren(...present(children)),
    (error) => place.replaceChildren(failure(error)),
  );
  return place;
}
