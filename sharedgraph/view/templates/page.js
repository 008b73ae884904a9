// Links the nodes' boxes to the steps. Each step lists the ids of its boxes in data-nodes.
const boxes = [...document.querySelectorAll(".box")];
const steps = [...document.querySelectorAll(".step")];
const showAll = document.querySelector("#show-all");

function choose(box) {
  for (const each of boxes) each.classList.toggle("chosen", each === box);
  const own = box && `[data-nodes~="${box.dataset.node}"]`;
  for (const step of steps) step.hidden = Boolean(box) && !(step.closest(own) || step.querySelector(own));
  showAll.hidden = !box;
}

for (const box of boxes) {
  box.addEventListener("click", () => choose(box.classList.contains("chosen") ? null : box));
}
showAll.addEventListener("click", () => choose(null));

document.querySelector("main").addEventListener("pointerover", (event) => {
  const ids = event.target.closest(".step")?.dataset.nodes.split(" ") ?? [];
  for (const box of boxes) box.classList.toggle("pointed", ids.includes(box.dataset.node));
});
