// What both pages use.

/** An element. A child that is a string becomes text, never markup, and one that is false or empty is left out. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** An element that has only a class. */
export function styled(tag, className, ...children) {
  return element(tag, { className }, ...children);
}

export function post(path, body) {
  return fetch(path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
}

export function get(path, parameters = {}) {
  return fetch(`${path}?${new URLSearchParams(parameters)}`);
}

/** A response's JSON. A refusal is thrown with the server's message. */
export async function content(pending) {
  const response = await pending;
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ detail: `The server failed with status ${response.status}.` }));
  throw new Error(refusal.detail);
}

/** A place that shows a notice until the promised elements come, or else their error. */
export function later(promise, notice = "Loading…") {
  const place = styled("div", "", styled("p", "waiting", notice));
  promise.then(
    (children) => place.replaceChildren(...[children].flat().filter(Boolean)),
    (error) => place.replaceChildren(element("p", { className: "error", role: "alert" }, error.message)),
  );
  return place;
}
