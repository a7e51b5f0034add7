// Shows a chart's values at the pointer, at a touch or with the arrow keys.

/** Maps `value` from one range to another. */
const rescale = (value, [low, high], [start, end]) =>
  start + Math.min(Math.max((value - low) / (high - low), 0), 1) * (end - start);

const clamp = (index, length) => Math.min(Math.max(index, 0), length - 1);
const chartTitle = (card) => one(".title", card).textContent.trim();

function setUpChart(figure) {
  const data = readData(figure);
  const { frame, traces, columns, rows } = data;
  const plot = one(".plot", figure);
  const tools = one(".tools", figure);
  const svg = () =>
    `${data.caption}${new XMLSerializer().serializeToString(one("svg", plot))}</svg>`;
  tools.append(...downloadButtons(data, chartTitle(figure), svg));

  const byTrace = traces.map((trace) =>
    rows
      .filter((row) => row[trace.y] !== null)
      .map((row) => ({
        row,
        trace,
        left: rescale(row[trace.x], frame.x, frame.left),
        top: rescale(row[trace.y], frame.y, frame.top),
      })),
  );
  const points = byTrace.flat();
  if (points.length === 0) return;
  const isPath = traces[0].x !== 0;
  const readout = one(".readout", figure);
  const cursor = element("div", { className: "cursor" });
  plot.append(cursor);
  plot.tabIndex = 0;

  let current = byTrace.find((line) => line.length > 0).at(-1);
  const hasEpisodes = () => findSource(current.trace.episodes) >= 0;
  const open = () => hasEpisodes() && openEpisodes(current.trace.episodes, current.row[0]);
  const link = button("", open);
  tools.prepend(link);
  const updateLink = () => {
    link.textContent = `Episodes of step ${current.row[0]}`;
    link.hidden = !hasEpisodes();
    plot.classList.toggle("linked", hasEpisodes());
  };
  updateLink();

  function valueLine({ row, trace }, column) {
    const band = trace.band?.map((edge) => row[edge]).filter((edge) => edge !== null) ?? [];
    const dot = element("span", { className: "dot" });
    dot.style.background = trace.colour;
    return element(
      "p",
      { className: trace === current.trace ? "" : "other" },
      traces.length > 1 && dot,
      `${columns[column]}: `,
      element("b", {}, rounded(row[column], 6)),
      band.length === 2 && ` (${band.map((edge) => rounded(edge, 6)).join(" to ")})`,
    );
  }

  function show(point) {
    current = point;
    const atStep = points.filter(({ row }) => row === point.row);
    const lines = isPath
      ? [point.trace.y, point.trace.x].map((column) => valueLine(point, column))
      : atStep.map((other) => valueLine(other, other.trace.y));
    readout.replaceChildren(element("p", {}, `${columns[0]} ${point.row[0]}`), ...lines);
    readout.classList.toggle("left", point.left > 0.55);
    readout.classList.toggle("low", point.top < 0.4);
    cursor.style.cssText = `left: ${100 * point.left}%; top: ${100 * point.top}%; --role: ${point.trace.colour}`;
    figure.classList.add("pointed");
    updateLink();
  }

  function hide() {
    figure.classList.remove("pointed");
    readout.replaceChildren();
  }

  let isMouse = false;
  plot.onpointerdown = plot.onpointermove = (event) => {
    isMouse = event.pointerType === "mouse";
    const box = plot.getBoundingClientRect();
    const across = (point) => Math.abs(box.left + point.left * box.width - event.clientX);
    const down = (point) => Math.abs(box.top + point.top * box.height - event.clientY);
    // On a curve, the pointer's height only chooses between the lines.
    const point = nearest(points, (point) =>
      Math.hypot(across(point), down(point) / (isPath ? 1 : 1000)),
    );
    if (point !== current || !figure.classList.contains("pointed")) show(point);
  };
  plot.onpointerleave = () => isMouse && hide();
  plot.onpointercancel = plot.onblur = hide;
  // A touch is the only way to see a value on a phone, so it must not also leave the chart.
  plot.onclick = () => isMouse && open();
  plot.onfocus = () => show(current);
  plot.onkeydown = (event) => {
    const line = byTrace[traces.indexOf(current.trace)];
    const along = (by) => line[clamp(line.indexOf(current) + by, line.length)];
    const lines = byTrace.filter((other) => other.length > 0);
    const across = (by) =>
      nearest(lines[clamp(lines.indexOf(line) + by, lines.length)], ({ row }) =>
        Math.abs(row[0] - current.row[0]),
      );
    const action = {
      ArrowLeft: () => show(along(-1)),
      ArrowRight: () => show(along(1)),
      Home: () => show(line[0]),
      End: () => show(line.at(-1)),
      ArrowUp: () => show(across(-1)),
      ArrowDown: () => show(across(1)),
      Enter: open,
      Escape: hide,
    }[event.key];
    if (action && !event.altKey && !event.metaKey) {
      event.preventDefault();
      action();
    }
  };
}

function setUpHeatMap(card) {
  const data = readData(card);
  one(".tools", card).append(...downloadButtons(data, chartTitle(card), () => data.svg));
  const grid = all("tbody tr", card).map((row) => all("td", row));
  const frame = one(".scrolls", card);
  let current = grid[0]?.[0];
  if (!current) return;

  function show(cell) {
    current.classList.remove("chosen");
    current = cell;
    cell.classList.add("chosen");
    one("[role=status]", card).textContent = cell.title;
  }

  frame.onpointerover = ({ target }) => {
    const cell = target.closest("td[title]");
    if (cell) show(cell);
  };
  frame.onfocus = () => show(current);
  frame.onkeydown = (event) => {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[
      event.key
    ];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    const at = grid.findIndex((cells) => cells.includes(current));
    const cells = grid[clamp(at + move[0], grid.length)];
    show(cells[clamp(grid[at].indexOf(current) + move[1], cells.length)]);
    current.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
}

all("figure").forEach(setUpChart);
all(".cross-play").forEach(setUpHeatMap);
