// Starts the page: which view an address shows, and the header's controls.

import { decisions } from "./applying.js";
import { abandonQuestions, loadModel, model } from "./asking.js";
import { doubts, duplicates } from "./cleaning.js";
import { byId, later } from "./common.js";
import { entity } from "./entity.js";
import { choosePicture, home, search, searchByPicture } from "./finding.js";
import { onKey } from "./keyboard.js";
import { address, go, navigate, place } from "./navigation.js";
import { missing } from "./review.js";
import { watch } from "./watching.js";

const VIEWS = new Map(Object.entries({ search, picture: searchByPicture, entity, review: missing, doubts, duplicates, decisions }));

async function view() {
  abandonQuestions();
  await loadModel();
  byId("model-name").textContent = model.name;
  byId("choose-picture").hidden = !model.reads_pictures;
  byId("text").placeholder = model.reads_text ? "Find by name or by meaning" : "Find by name";
  const [name, parameters] = place();
  return (VIEWS.get(name) ?? home)(parameters);
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  go(address("search", { text: byId("text").value }));
};
byId("choose-picture").onclick = () => byId("picture").click();
byId("picture").onchange = choosePicture;
addEventListener("keydown", onKey);
await watch();
navigate(() => later(view()));
