// The pages are whole without this script. It adds the choices on the first page, and keeps them
// in the address, so that any view can be linked to.
"use strict";

const form = document.getElementById("choices");
const FIELDS = ["compiler", "version", "gpu", "q"];

function openLinkedDetails() {
  const target = document.getElementById(location.hash.slice(1));
  const details = target && target.closest("details");
  if (details) {
    details.open = true;
    details.scrollIntoView();
  }
}

function chosenSection() {
  const sections = [...document.querySelectorAll("section[data-compiler]")];
  return sections.find((each) => each.dataset.compiler === form.elements.compiler.value);
}

function versionsIn(section) {
  return [...section.querySelectorAll("[data-version]")].map((each) => each.dataset.version);
}

// Set a list to a value only if it offers that value: an old link may name one that is gone.
function choose(list, value) {
  if ([...list.options].some((option) => option.value === value)) list.value = value;
}

function offerVersions(wanted) {
  const versions = versionsIn(chosenSection()).reverse();
  form.elements.version.replaceChildren(...versions.map((version) => new Option(version)));
  choose(form.elements.version, wanted);
}

function stateOf(cell) {
  const states = JSON.parse(cell.dataset.states);
  const [status, values] = states[form.elements.gpu.value] || states.any;
  return { status, values };
}

function meaningOf(status) {
  return document.querySelector(`.legend [data-status="${status}"]`).textContent;
}

function kindOfChange(mine, newest) {
  if (mine.status === "unknown" || newest.status === "unknown") return null;
  if (mine.status !== "yes" && newest.status === "yes") return "New";
  if (mine.status === "yes" && newest.status !== "yes") return "Gone";
  return mine.status === "yes" && mine.values !== newest.values ? "Other values" : null;
}

function describeChanges(changes, version, newest, isProbed) {
  if (!isProbed) return `${version} and ${newest} were not both probed for this GPU.`;
  if (version === newest) return "Choose your version to see what has changed since.";
  const parts = Object.entries(changes).map(([kind, names]) => `${kind}: ${names.join(", ")}.`);
  return `From ${version} to ${newest}. ${parts.join(" ") || "No control has changed."}`;
}

function show() {
  const section = chosenSection();
  const versions = versionsIn(section);
  const version = form.elements.version.value;
  const column = versions.indexOf(version);
  const words = form.elements.q.value.toLowerCase().split(/\s+/).map((w) => w.replace(/^-+/, ""));
  for (const each of document.querySelectorAll("section[data-compiler]")) each.hidden = each !== section;
  section.querySelectorAll("[data-version]").forEach((head, index) => {
    head.classList.toggle("mine", index === column);
  });
  section.querySelector(".chosen").textContent = version;

  const changes = {};
  let isProbed = true;
  for (const row of section.querySelectorAll("[data-control]")) {
    const cells = [...row.querySelectorAll("[data-states]")];
    const states = cells.map(stateOf);
    cells.forEach((cell, index) => {
      const { status, values } = states[index];
      cell.className = index === column ? `${status} mine` : status;
      cell.firstChild.title = values;
      cell.firstChild.ariaLabel = `${versions[index]}: ${meaningOf(status)}`;
    });
    row.querySelector(".values").textContent = states[column].values;
    const change = kindOfChange(states[column], states.at(-1));
    isProbed = ![states[column].status, states.at(-1).status].includes("unknown");
    row.classList.toggle("changed", Boolean(change));
    if (change) (changes[change] ||= []).push(row.dataset.control);
    const text = `${row.dataset.control} ${row.dataset.text} ${states[column].values}`.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  const gpu = form.elements.gpu.value;
  for (const mark of section.querySelectorAll("[data-gpus]")) {
    mark.hidden = gpu !== "any" && mark.dataset.gpus !== "" && !mark.dataset.gpus.split(" ").includes(gpu);
  }
  document.getElementById("changes").textContent = describeChanges(changes, version, versions.at(-1), isProbed);
  document.getElementById("nothing").hidden = Boolean(section.querySelector("[data-control]:not([hidden])"));

  // On a narrow screen, bring the chosen version out from behind the edge.
  const frame = section.querySelector(".scroll");
  const head = section.querySelector("th.mine");
  frame.scrollLeft = head.offsetLeft - section.querySelector("th").offsetWidth - head.offsetWidth;
}

function start() {
  const given = new URLSearchParams(location.search);
  choose(form.elements.compiler, given.get("compiler") || location.hash.slice(1));
  choose(form.elements.gpu, given.get("gpu"));
  form.elements.q.value = given.get("q") || "";
  offerVersions(given.get("version"));
  form.hidden = false;
  document.body.classList.add("scripted");
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", (event) => {
    if (event.target === form.elements.compiler) offerVersions(form.elements.version.value);
    const chosen = FIELDS.map((name) => [name, form.elements[name].value]).filter(([, value]) => value);
    history.replaceState(null, "", `?${new URLSearchParams(chosen)}`);
    show();
  });
  show();
}

if (form) start();
openLinkedDetails();
addEventListener("hashchange", openLinkedDetails);
