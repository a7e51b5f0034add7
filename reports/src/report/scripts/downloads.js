// Saves a chart as SVG, and its numbers as CSV.

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet would run a name that starts like a formula.
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function save(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function downloadButtons({ file, columns, rows }, title, svg) {
  const lines = () => [columns, ...rows].map((row) => `${row.map(csvCell).join(",")}\n`).join("");
  const formats = [
    ["SVG", () => save(`${file}.svg`, "image/svg+xml", svg())],
    // The byte order mark tells a spreadsheet that the file is UTF-8.
    ["CSV", () => save(`${file}.csv`, "text/csv", `\ufeff${lines()}`)],
  ];
  return formats.map(([format, onclick]) => {
    const made = button(format, onclick);
    made.setAttribute("aria-label", `Download ${title} as ${format}`);
    return made;
  });
}
