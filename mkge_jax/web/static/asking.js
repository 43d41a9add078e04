// The questions of a view. Answers are kept until the model changes, so that Back is instant.

import { content, get, granted, post } from "./common.js";

const KEPT_ANSWERS = 300, ASK_AGAIN_MS = 1000;
const answers = new Map();
let asking = new AbortController();

/** The summary of the model that is shown. */
export let model;

/** Hangs up on the questions of the last view, so that the server drops them. */
export function abandonQuestions() {
  asking.abort();
  asking = new AbortController();
}

export const forgetAnswers = () => answers.clear();

async function kept(question, answer) {
  const key = JSON.stringify(question), { signal } = asking;
  const found = answers.get(key) ?? (await answer({ signal }));
  signal.throwIfAborted();
  answers.delete(key);
  answers.set(key, found);
  if (answers.size > KEPT_ANSWERS) answers.delete(answers.keys().next().value);
  return found;
}

/** A POST whose answer is not kept. */
export const askAnew = (route, request) => content(post(`api/${route}`, JSON.stringify(request), { signal: asking.signal }));
export const ask = (route, request) => kept([route, request], () => askAnew(route, request));
export const lookUp = (route, parameters) => kept([route, parameters], (options) => content(get(`api/${route}`, parameters, options)));

export function lookUpNames(parameters) {
  return kept(["names", parameters], async (options) => {
    const response = await granted(get("api/names", parameters, options));
    return { found: await content(response), total: Number(response.headers.get("X-Total-Count")) };
  });
}

/** A list that the server works out in the background. */
export function lookUpFindings(route) {
  return kept([route], async (options) => {
    for (;;) {
      const answer = await content(get(`api/${route}`, {}, options));
      if (answer.rows) return answer;
      await new Promise((resolve) => setTimeout(resolve, ASK_AGAIN_MS));
    }
  });
}

export async function loadModel() {
  model = await lookUp("model");
}

/** The name, description and kind of each entity, by id. */
export async function described(ids) {
  const entities = [...new Set(ids)], found = await ask("entities", { entities });
  return new Map(entities.map((id, place) => [id, found[place]]));
}
