const rows = [...document.querySelectorAll("#grid tbody tr")];
const form = document.getElementById("filters");
const chosen = (id) => document.getElementById(id).value;

function filter() {
  const words = chosen("search").toLowerCase().split(/\s+/);
  const [kind, verdict, release] = ["kind", "verdict", "release"].map(chosen);
  for (const row of rows) {
    const text = row.querySelector("summary").textContent.toLowerCase();
    const kinds = row.dataset.kinds.split(" ");
    const fits = (cell, index) =>
      (!release || release === String(index)) &&
      (!verdict || cell.dataset.verdict === verdict) &&
      (!kind || kinds.includes(`${kind}:${index}`));
    row.hidden = !(words.every((word) => text.includes(word)) && [...row.cells].slice(1).some(fits));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${rows.length} rows`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();
