// Every page works without this file. It adds the browser's time zone, tidy addresses and "tick all".
"use strict";

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const zoneCookie = `etl_ledger_zone=${encodeURIComponent(zone)}`;
const zoneIsKnown = () => document.cookie.split("; ").includes(zoneCookie);
if (zone && !zoneIsKnown()) {
  document.cookie = `${zoneCookie}; path=/; max-age=31536000; samesite=lax`;
  // Only if the cookie was taken, or this would reload for ever.
  if (zoneIsKnown() && document.documentElement.dataset.zone !== zone) location.reload();
}

for (const form of document.querySelectorAll("form.filters")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}

for (const all of document.querySelectorAll("[data-all]")) {
  const form = all.form;
  const boxes = [...form.querySelectorAll("input[name=id]")];
  const show = () => {
    const ticked = boxes.filter((box) => box.checked).length;
    all.checked = ticked === boxes.length;
    all.indeterminate = ticked > 0 && !all.checked;
    form.querySelector("output").value = `${ticked || "None"} ticked`;
    for (const button of form.querySelectorAll("button")) button.disabled = !ticked;
  };
  all.hidden = false;
  all.addEventListener("change", () => boxes.forEach((box) => (box.checked = all.checked)));
  form.addEventListener("change", show);
  addEventListener("pageshow", show);
}
