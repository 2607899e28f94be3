// The list of bad records: keeps "All that match" and the ticks in step. It runs after console.js.
"use strict";

for (const every of document.querySelectorAll("input[name=every]")) {
  const form = every.form;
  const boxes = [...form.querySelectorAll("input[name=id]")];
  const show = () => {
    if (every.checked) form.querySelector("output").value = "All ticked";
  };
  every.addEventListener("change", () => boxes.forEach((box) => (box.checked = every.checked)));
  form.addEventListener("change", () => {
    if (boxes.some((box) => !box.checked)) every.checked = false;
    show();
  });
  addEventListener("pageshow", show);
}

// Assigning needs a name and no note, so the browser's own check of the form does not fit it.
for (const name of document.querySelectorAll("input[name=to]")) {
  name.form.querySelector("button[value=assign]").addEventListener("click", (event) => {
    name.required = true;
    if (!name.reportValidity()) event.preventDefault();
    name.required = false;
  });
}
