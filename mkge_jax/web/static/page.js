// The views: home, search, an entity, and the review of a relation. The address after # says which one is shown.

import { content, element, get, later, post, styled } from "./common.js";

const MATCHES = 12, SUGGESTIONS = 8, FACTS = 30, MORE_FACTS = 1000, REVIEWED = 100, MORE_REVIEWED = 1000;
const byId = (id) => document.getElementById(id);
const ask = (route, request) => content(post(`api/${route}`, JSON.stringify(request)));
const address = (view, parameters) => `#${view}?${new URLSearchParams(parameters)}`;
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const note = (...children) => styled("p", "muted", ...children);
const panel = (title, ...children) => styled("section", "panel", element("h2", {}, title), ...children);

let model, uploaded;

// Accepted triples, each as a line of JSON, which keeps any label exact. They last as long as the tab.

const accepted = new Set(JSON.parse(sessionStorage.getItem("accepted") ?? "[]"));
const lineOf = ({ head, relation, tail }) => JSON.stringify({ head, relation, tail });

function accept(lines, isAccepted) {
  for (const line of lines) {
    if (isAccepted) accepted.add(line);
    else accepted.delete(line);
  }
  for (const box of document.querySelectorAll(".accept input")) box.checked = accepted.has(box.value);
  byId("download").disabled = !accepted.size;
  byId("download").textContent = `Download ${accepted.size} accepted`;
  sessionStorage.setItem("accepted", JSON.stringify([...accepted]));
}

function download() {
  const href = URL.createObjectURL(new Blob([...accepted].map((line) => `${line}\n`), { type: "application/jsonl" }));
  element("a", { href, download: "accepted.jsonl" }).click();
  URL.revokeObjectURL(href);
}

// Pieces

function picture({ entity, name }) {
  const frame = element("span", { className: "picture", ariaHidden: "true" }, [...(name || entity)][0]);
  if (model.has_thumbnails) {
    const image = element("img", { alt: "", loading: "lazy", onerror: () => image.remove() });
    image.src = `api/picture?${new URLSearchParams({ entity })}`;
    frame.append(image);
  }
  return frame;
}

function link(className, { entity, name }, ...children) {
  const title = name ? `${name} (${entity})` : entity;
  return element("a", { className, title, href: address("entity", { id: entity }) }, picture({ entity, name }), children);
}

function chip(named) {
  return link("chip", named, styled("bdi", "name", named.name || named.entity));
}

function cards(list, detailOf = (named) => named.description) {
  const card = (named) =>
    link("card", named, styled("span", "words", styled("bdi", "name", named.name || named.entity), styled("bdi", "muted", detailOf(named))));
  return styled("div", "cards", list.map(card));
}

function sureness({ confidence, score }) {
  if (confidence === null) return styled("span", "muted", `score ${score.toFixed(2)}`);
  return styled("span", "confidence", element("meter", { value: confidence, ariaLabel: "Confidence" }), `${Math.round(100 * confidence)}%`);
}

/** A suggested triple. If it came without its reasons, they are fetched when they are opened. */
function suggestion(answer) {
  const { head, relation, tail } = answer, value = lineOf(answer);
  const listed = ({ reasons }) => styled("ul", "reasons", reasons.map((reason) => element("li", {}, reason)));
  const why = element("details", {}, element("summary", {}, "Reasons"));
  why.addEventListener("toggle", () => why.append(later(ask("explain", { head, relation, tail }).then(listed))), { once: true });
  const box = element("input", { type: "checkbox", value, checked: accepted.has(value), onchange: () => accept([value], box.checked) });
  return styled(
    "article",
    "suggestion",
    styled(
      "div",
      "triple",
      chip({ entity: head, name: answer.head_name }),
      styled("bdi", "relation", relation),
      chip({ entity: tail, name: answer.tail_name }),
    ),
    styled("div", "verdict", sureness(answer), styled("label", "accept", box, "Accept")),
    answer.reasons.length ? listed(answer) : why,
  );
}

function suggestions({ answers }) {
  return answers.length ? answers.map(suggestion) : note("Nothing is suggested.");
}

function field(label, control) {
  return styled("label", "field", styled("span", "muted", label), control);
}

// Views

function home() {
  const sizes = [counted(model.entities, "entity", "entities"), counted(model.relations.length, "relation"), counted(model.facts, "fact")];
  const relations = model.relations.map((relation) => element("a", { className: "relation", href: address("review", { relation }) }, relation));
  return [
    styled("div", "hero", element("div", {}, element("h1", {}, model.name), note(sizes.join(" · ")))),
    panel("Well-connected entities", cards(model.examples)),
    panel("Review the missing facts of a relation", styled("div", "chips", relations)),
  ];
}

function matchCards({ matches }) {
  return cards(matches, ({ by, score }) => `${by === "image" ? "picture" : by} · ${score.toFixed(2)}`);
}

function search({ text = "" }) {
  byId("text").value = text;
  const named = content(get("api/names", { text, top_k: MATCHES }));
  return [
    panel("By name", later(named.then((list) => (list.length ? cards(list) : note("No name holds that text."))))),
    model.reads_text && panel("By meaning", later(ask("search", { text, top_k: MATCHES }).then(matchCards))),
  ];
}

function searchByPicture() {
  if (!uploaded) return home();
  const found = ask("search", { pictures: [uploaded.slice(uploaded.lastIndexOf(",") + 1)], top_k: MATCHES });
  return [
    styled("div", "hero", styled("span", "picture", element("img", { src: uploaded, alt: "" })), element("h1", {}, "Your picture")),
    panel("Most alike", later(found.then(matchCards))),
  ];
}

/** Words for an entity's place in a relation. */
function role(relation, isHead) {
  return isHead ? `${relation} →` : `← ${relation}`;
}

function facts(about, canShowMore) {
  const group = ({ relation, is_head, count, others }) => {
    const hidden = `${(count - others.length).toLocaleString("en")} more`;
    const more = canShowMore ? element("a", { href: address("entity", { id: about.entity, all: 1 }) }, hidden) : note(hidden);
    return [element("h3", {}, role(relation, is_head)), styled("div", "chips", others.map(chip), count > others.length && more)];
  };
  const numbers = Object.entries(about.numbers).flatMap(([name, value]) => [element("h3", {}, name), element("p", {}, String(value))]);
  const parts = [...about.facts.flatMap(group), ...numbers];
  return parts.length ? parts : note("The data has no facts about it.");
}

function suggestionsFor(entity) {
  const queries = model.relations.flatMap((relation) => [{ head: entity, relation }, { relation, tail: entity }]);
  const options = queries.map((query) => new Option(role(query.relation, "head" in query)));
  const choice = element("select", { id: "role", ariaLabel: "Relation", onchange: fill }, new Option("any relation"), options);
  const list = element("div", {});
  function fill() {
    const query = queries[choice.selectedIndex - 1];
    const asked = query ? ask("predict", { ...query, top_k: SUGGESTIONS, explain: true }) : ask("suggestions", { entity, top_k: SUGGESTIONS });
    list.replaceChildren(later(asked.then(suggestions)));
  }
  fill();
  return styled("section", "panel", styled("div", "heading", element("h2", {}, "Suggestions"), choice), list);
}

async function entity({ id = "", all }) {
  const about = await content(get("api/entity", { entity: id, per_relation: all ? MORE_FACTS : FACTS }));
  const words = element(
    "div",
    {},
    element("h1", { dir: "auto" }, about.name || about.entity),
    element("p", { dir: "auto" }, about.description),
    note(element("code", {}, about.entity), about.kind && styled("span", "tag", about.kind)),
  );
  return [
    styled("div", "hero", picture(about), words),
    styled("div", "columns", styled("section", "panel facts", element("h2", {}, "Facts"), facts(about, !all)), suggestionsFor(about.entity)),
  ];
}

async function missingFacts(relation, least, most) {
  const { answers } = await ask("missing_facts", { relation, top_k: most, min_confidence: model.has_confidence ? least / 100 : 0 });
  if (!answers.length) return note("No missing fact is that likely. Try a lower confidence.");
  const lines = answers.map(lineOf), isCut = answers.length === most;
  const buttons = [
    element("button", { id: "accept-all", onclick: () => accept(lines, true) }, "Accept all"),
    element("button", { onclick: () => accept(lines, false) }, "Accept none"),
  ];
  const more = most < MORE_REVIEWED && element("a", { href: address("review", { relation, least, all: 1 }) }, "Show more");
  return [
    styled("div", "heading", element("h2", {}, isCut ? `The ${most} likeliest` : counted(answers.length, "missing fact")), styled("div", "chips", buttons)),
    ...answers.map(suggestion),
    isCut && note("There may be others. ", more),
  ];
}

function review({ relation, least = "50", all }) {
  const choice = element("select", { id: "relation" }, model.relations.map((own) => new Option(own, own, false, own === relation)));
  const limit = element("input", { id: "least", type: "number", min: 0, max: 100, step: "any", value: least, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    go(address("review", { relation: choice.value, least: limit.value }));
  };
  const form = element(
    "form",
    { className: "controls", onsubmit },
    field("Relation", choice),
    model.has_confidence && field("Least confidence, %", limit),
    element("button", { id: "list", className: "primary" }, "List"),
  );
  const advice = note("Accept those that are true, download them, and run ", element("code", {}, "mkge update --workdir=… --data=accepted.jsonl"), ".");
  return [
    panel("Review missing facts", form, advice),
    relation && styled("section", "panel", later(missingFacts(relation, Number(least), all ? MORE_REVIEWED : REVIEWED), "Looking through the graph…")),
  ];
}

// Moving between views

const VIEWS = new Map([["search", search], ["picture", searchByPicture], ["entity", entity], ["review", review]]);

/** The summary is fetched each time, since the server may have a newer model by now. */
async function view() {
  const [name, parameters] = location.hash.slice(1).split("?");
  model = await content(get("api/model"));
  document.title = `${model.name} · mkge`;
  byId("model-name").textContent = model.name;
  byId("choose-picture").hidden = !model.reads_pictures;
  byId("text").placeholder = model.reads_text ? "Find by name or by meaning" : "Find by name";
  return (VIEWS.get(name) ?? home)(Object.fromEntries(new URLSearchParams(parameters)));
}

function show() {
  document.querySelector("main").replaceChildren(later(view()));
  scrollTo(0, 0);
}

function go(hash) {
  if (location.hash === hash) show();
  else location.hash = hash;
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  go(address("search", { text: byId("text").value }));
};
byId("choose-picture").onclick = () => byId("picture").click();
byId("picture").onchange = ({ target }) => {
  const reader = new FileReader();
  reader.onload = () => {
    uploaded = reader.result;
    target.value = "";
    go("#picture");
  };
  if (target.files.length) reader.readAsDataURL(target.files[0]);
};
byId("download").onclick = download;
addEventListener("hashchange", show);
accept([], true);
show();
