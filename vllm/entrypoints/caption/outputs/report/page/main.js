// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Connect the search, the counts and the results.

async function main() {
  const filter = new Filter(await readJob());
  const [search, results] = [byId("search"), new Results(filter)];
  const boxes = filter.job.fields.map((field) => new FieldBox(field, filter, update));

  function update() {
    filter.search(search.value);
    filter.apply();
    for (const box of boxes) box.update();
    fill(byId("chips"), chipsOf(filter, update));
    byId("clear").hidden = !filter.isOn;
    results.update();
    // The reader may be far down the list that has just been replaced.
    if (byId("results").getBoundingClientRect().top < 0 && search === document.activeElement) {
      byId("results").scrollIntoView();
    }
  }

  let isDue = false;
  // Keys that were pressed during one search are answered by the next, all at once.
  search.oninput = () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      update();
    });
  };
  byId("clear").onclick = () => {
    search.value = "";
    filter.ticked.clear();
    update();
    byId("results").focus({ preventScroll: true });
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("[type=search]")) return;
    event.preventDefault();
    search.select();
  });
  const bar = byId("bar");
  new ResizeObserver(() => {
    document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
  }).observe(bar);
  const wide = matchMedia("(min-width: 60rem)");
  wide.onchange = () => (byId("filters").open = wide.matches);
  wide.onchange();
  matchMedia("(prefers-color-scheme: dark)").onchange = update;
  fill(byId("counts"), boxes.map((box) => box.element));
  update();
}

main().catch((error) => {
  byId("shown").textContent = `This page cannot be read. It may be cut short. (${error.message})`;
  throw error;
});
