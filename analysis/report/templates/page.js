// Rows sort within their source, so that published ones never rank among ours.
function sortBy(table, heading) {
  const column = heading.cellIndex;
  const order = heading.getAttribute("aria-sort");
  const numeric = [...table.tBodies].some((body) =>
    [...body.rows].some((row) => row.cells[column]?.dataset.value !== undefined));
  const descending = order ? order === "ascending" : numeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const sign = descending ? -1 : 1;
  const compare = (a, b) => {
    if (!numeric) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value));
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y); // Missing figures go last.
  };
  for (const body of table.tBodies) {
    const rows = [...body.rows].filter((row) => !row.classList.contains("source"));
    body.append(...rows.sort((a, b) => compare(a.cells[column], b.cells[column])));
  }
}

function button(label, action) {
  const made = document.createElement("button");
  made.append(...label);
  made.addEventListener("click", action);
  return made;
}

function save(grid, suffix) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([grid.dataset[suffix]], { type: "text/plain" }));
  link.download = `${grid.dataset.file}.${suffix}`;
  link.click();
}

async function copy(grid) {
  try {
    await navigator.clipboard.writeText(grid.dataset.copy);
    return "Copied.";
  } catch {
    // A frame, as in MLflow, or a page on plain HTTP may not use the clipboard itself.
    getSelection().selectAllChildren(grid.querySelector("table"));
    return "Selected. Press Ctrl+C or ⌘C.";
  }
}

// A table that is too wide gives each row several lines, since scrolling could cut 91.8 to 1.8.
function fit() {
  const boxes = [...document.querySelectorAll(".scroll")].filter((box) => box.checkVisibility());
  for (const box of boxes) box.classList.remove("stacked");
  const wide = boxes.filter((box) => box.scrollWidth > box.clientWidth);
  for (const box of wide) {
    const table = box.firstElementChild;
    const titles = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const cell of table.querySelectorAll("td")) cell.dataset.label = titles[cell.cellIndex];
    box.classList.add("stacked");
  }
  // Whatever scrolls must be within the keyboard's reach.
  for (const box of boxes) box.tabIndex = box.scrollHeight > box.clientHeight ? 0 : -1;
}

for (const grid of document.querySelectorAll(".grid")) {
  const table = grid.querySelector("table");
  for (const heading of table.tHead.lastElementChild.cells) {
    heading.append(button([...heading.childNodes], () => sortBy(table, heading)));
  }
  const [tools, status] = ["p", "span"].map((name) => document.createElement(name));
  tools.className = "tools";
  tools.setAttribute("role", "group");
  tools.setAttribute("aria-label", grid.dataset.title);
  status.setAttribute("role", "status");
  tools.append(
    status,
    button(["Copy"], async () => (status.textContent = await copy(grid))),
    button(["Save CSV"], () => save(grid, "csv")),
    button(["Save LaTeX"], () => save(grid, "tex")),
  );
  grid.append(tools);
}

fit();
addEventListener("resize", fit);
addEventListener("toggle", fit, true);

// MLflow shows the page in a sandboxed frame, where no link can be followed, not even one to a section.
if (window !== top) {
  document.body.classList.add("framed");
  for (const link of [...document.links]) {
    if (link.getAttribute("href").startsWith("#")) {
      link.addEventListener("click", (event) => {
        event.preventDefault();
        document.querySelector(link.hash).scrollIntoView();
      });
    } else link.removeAttribute("href");
  }
}

for (const port of document.querySelectorAll("input[data-host]")) {
  const links = [...document.links].filter((link) =>
    link.getAttribute("href").startsWith(`${port.dataset.host}:${port.defaultValue}/`));
  port.addEventListener("input", () => links.forEach((link) => (link.port = port.value)));
}
