// Starts the page: one workspace per job, chosen by the address's fragment.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { askForKey, hasKey } from "./key.js";
import pulse from "./pulse/job.js";
import shim from "./shim/job.js";
import t1rho from "./t1rho/job.js";
import { Workspace } from "./workspace.js";

async function start() {
  const json = async (path) => (await get(path)).json();
  const [description, style, health] = await Promise.all(["openapi.json", "console/style.json", "health/live"].map(json));
  const workspaces = [shim, pulse, t1rho].map((job) => {
    const { schema } = description.paths[`/v1/${job.name}`].post.requestBody.content["multipart/form-data"];
    return new Workspace(job, schema, style);
  });
  const tabs = workspaces.map(({ job }) => h("a", { href: `#${job.name}` }, job.title));
  const current = () => workspaces.find(({ job }) => location.hash === `#${job.name}`) ?? workspaces[0];
  const switchJob = () =>
    workspaces.forEach((workspace, index) => {
      workspace.element.hidden = workspace !== current();
      tabs[index].setAttribute("aria-current", workspace === current());
    });

  show(document.querySelector("nav"), tabs);
  document.body.append(...workspaces.map(({ element }) => element));
  switchJob();
  addEventListener("hashchange", switchJob);
  acceptDrops((event) => current().drop(event));
  if (health.key_required && !hasKey()) askForKey();
}

function acceptDrops(onDrop) {
  const mark = (target) => {
    document.querySelector(".drop-here")?.classList.remove("drop-here");
    target?.classList.add("drop-here");
  };
  addEventListener("dragover", (event) => {
    event.preventDefault();
    mark(event.target.closest("[data-part]") ?? document.querySelector("main:not([hidden]) .stage"));
  });
  addEventListener("dragleave", () => mark(null));
  addEventListener("drop", (event) => {
    event.preventDefault();
    mark(null);
    onDrop(event);
  });
}

start().catch((error) => document.body.append(h("p", { class: "error", role: "alert" }, error.message)));
