// Shows openapi.json, with a form to try each route.

import { content, element, get, later, post, styled } from "./common.js";
import { exampleRequests } from "./examples.js";

function prose(text = "") {
  return text.split("`").map((part, place) => (place % 2 ? element("code", {}, part) : part));
}

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.join(", ");
  if (schema.items) return `list of ${schema.maxItems ? `up to ${schema.maxItems} × ` : ""}${typeOf(schema.items)}`;
  return schema.maximum ? `${schema.type}, ${schema.minimum} to ${schema.maximum}` : schema.type;
}

function fieldsOf(schema) {
  return Object.entries(schema.properties ?? {}).map(([name, own]) => ({
    name,
    schema: own,
    required: schema.required?.includes(name),
  }));
}

function table(fields) {
  const row = ({ name, schema, required }) => {
    const usual = "default" in schema ? ` (${JSON.stringify(schema.default)})` : "";
    return element(
      "tr",
      {},
      element("td", {}, element("code", {}, name)),
      styled("td", "muted", typeOf(schema), required ? ", required" : usual),
      element("td", {}, prose(schema.description)),
    );
  };
  return element("table", {}, fields.map(row));
}

async function shown(pending) {
  const response = await pending;
  const type = response.headers.get("Content-Type") ?? "";
  const body = type.includes("json") ? JSON.stringify(await response.json(), null, 2) : type;
  return element("pre", {}, `${response.status}\n${body}`);
}

function parameters(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error('Write the parameters as JSON, such as {"entity": "apple"}.');
  }
}

function route(path, method, operation, { schemas, examples }) {
  const body = operation.requestBody?.content["application/json"].schema;
  const fields = body ? fieldsOf(schemas[typeOf(body)]) : (operation.parameters ?? []);
  const example = JSON.stringify(examples[path.split("/").pop()] ?? {});
  const input = element("textarea", { value: example, rows: 2, spellcheck: false, ariaLabel: `Request to ${path}` });
  const output = element("div", {});
  const send = async () => shown(body ? post(`.${path}`, input.value) : get(`.${path}`, parameters(input.value)));
  const result = operation.responses[200].content?.["application/json"]?.schema;
  return styled(
    "section",
    "panel route",
    element("h2", {}, styled("span", "tag", method.toUpperCase()), ` ${path}`),
    element("p", {}, prose(operation.description), result && styled("span", "muted", ` Returns: ${typeOf(result)}.`)),
    table(fields),
    input,
    element("button", { onclick: () => output.replaceChildren(later(send())) }, "Send"),
    output,
  );
}

async function page() {
  const [description, examples] = await Promise.all([content(get("openapi.json")), exampleRequests()]);
  const { schemas } = description.components;
  const routes = Object.entries(description.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => route(path, method, operation, { schemas, examples })),
  );
  const types = Object.entries(schemas).map(([title, schema]) =>
    element("details", {}, element("summary", {}, title), element("p", {}, prose(schema.description)), table(fieldsOf(schema))),
  );
  return [...routes, styled("section", "panel", element("h2", {}, "Types"), types)];
}

document.querySelector("main").replaceChildren(later(page()));
