const items = [...document.querySelectorAll("[data-facts]")];
const form = document.getElementById("filters");
const texts = items.map((item) => item.textContent.toLowerCase());

function filter() {
  const words = document.getElementById("search").value.toLowerCase().split(/\s+/);
  const wanted = [...form.querySelectorAll("select")].map((select) => select.value);
  const fits = (fact) => fact.split(",").every((value, at) => !wanted[at] || wanted[at] === value);
  items.forEach((item, at) => {
    const hasWords = words.every((word) => texts[at].includes(word));
    item.hidden = !(hasWords && item.dataset.facts.split(" ").some(fits));
  });
  for (const section of document.querySelectorAll("section")) {
    section.hidden = !section.querySelector("[data-facts]:not([hidden])");
  }
  const shown = items.filter((item) => !item.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${items.length} shown`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();
