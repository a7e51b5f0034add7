// Filters and lists the episodes.

const PAGE_SIZE = 6;
const filterForm = one("#episodes form");

const OUTCOMES = {
  better: (turn) => Number(turn.advantage) > 0,
  worse: (turn) => Number(turn.advantage) < 0,
  level: (turn) => Number(turn.advantage) === 0,
  untrained: (turn) => !("advantage" in turn),
  unfinished: (turn) => "ending" in turn,
  breach: (turn) => "breach" in turn,
};

const stepsOf = (source) => Object.keys(source.steps).map(Number);

/** Whether a turn passes every filter. */
function turnFilter({ role, outcome, min, max }, isFound) {
  return (turn, episode) =>
    (!role || texts[turn.role] === role) &&
    (!outcome || OUTCOMES[outcome](turn)) &&
    (min === "" || turn.reward >= Number(min)) &&
    (max === "" || turn.reward <= Number(max)) &&
    (!isFound ||
      [turn.text, turn.error, turn.values, episode.fields].some((text) => isFound[text]) ||
      [...(turn.prompt ?? []), ...(turn.transcript ?? [])].some(([, text]) => isFound[text]));
}

function sorted(episodes, order, passes) {
  const meanReward = (episode) => {
    const scored = episode.turns.filter((turn) => "reward" in turn && passes(turn, episode));
    return scored.reduce((sum, turn) => sum + turn.reward, 0) / scored.length;
  };
  const key = {
    newest: (episode) => -episode.step,
    oldest: (episode) => episode.step,
    best: (episode) => -meanReward(episode),
    worst: meanReward,
  }[order];
  const keys = new Map(episodes.map((episode) => [episode, key(episode)]));
  const rank = (episode) => (Number.isNaN(keys.get(episode)) ? Infinity : keys.get(episode));
  return episodes.sort((a, b) => rank(a) - rank(b) || b.step - a.step || a.number - b.number);
}

function describeSample(source, step) {
  const held = source.episodes.filter(
    (episode) => step === "" || episode.step === Number(step),
  ).length;
  const logged = step === "" ? source.logged_episodes : source.steps[step];
  const scope = step === "" ? "" : ` of step ${step}`;
  if (held >= logged) return `This page holds all ${plural(logged, "logged episode")}${scope}.`;
  const file = source.evaluation === null ? "turns.jsonl" : "eval_turns.jsonl";
  const steps =
    step === "" ? `, from ${stepsOf(source).length} of ${plural(source.logged_steps, "step")}` : "";
  return (
    `This page holds ${held.toLocaleString("en")} of the ${plural(logged, "logged episode")}${scope}${steps}. ` +
    `Breaches and unusual endings were picked first. The run's ${file} has the rest.`
  );
}

/** Sets the form to `filters`, and lists what passes them. */
function showEpisodes(filters, remark = "") {
  const fields = filterForm.elements;
  fillSelect(
    fields.source,
    sources.map((source, index) => [index, sourceName(source)]),
    filters.source,
  );
  const source = sources[fields.source.value];
  const names = new Set(
    source.episodes.flatMap(({ turns }) => turns.map((turn) => texts[turn.role])),
  );
  fillSelect(
    fields.step,
    [["", "all"], ...stepsOf(source).map((step) => [step, step])],
    filters.step,
  );
  fillSelect(
    fields.role,
    [["", "all"], ...[...names].map((name) => [name, name])],
    filters.role ?? "",
  );
  for (const [name, fallback] of Object.entries({
    outcome: "",
    min: "",
    max: "",
    text: "",
    order: "newest",
  })) {
    // Setting a field that is being typed in would lose a half-written number.
    const value = filters[name] ?? fallback;
    if (fields[name].value !== value) fields[name].value = value;
  }
  view.filters = Object.fromEntries(new FormData(filterForm));

  const { step, text, order } = view.filters;
  const search = text ? new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu") : null;
  const passes = turnFilter(view.filters, search && texts.map((text) => search.test(text)));
  const found = source.episodes.filter(
    (episode) =>
      (step === "" || episode.step === Number(step)) &&
      episode.turns.some((turn) => passes(turn, episode)),
  );
  const cards = sorted(found, order, passes)
    .slice(0, view.pages * PAGE_SIZE)
    .map((episode) =>
      episodeCard(episode, `${fields.source.value} ${episode.step} ${episode.number}`, {
        matches: (turn) => passes(turn, episode),
        search,
        action: compareButton(fields.source.value, episode),
      }),
    );
  one("#episodes .columns").replaceChildren(...cards);
  one("#matches").textContent =
    `${remark}${plural(found.length, "episode matches", "episodes match")}.`;
  one("#sample").textContent = describeSample(source, step);
  one("#more-episodes").hidden = cards.length === found.length;
}

/** The index of the source that a chart's line was measured on, or -1. */
const findSource = (link) =>
  sources.findIndex(
    ({ group, evaluation }) => group === link?.group && evaluation === link.evaluation,
  );

/** Goes to the episodes behind a point of a chart, or to those of the nearest step that has any. */
function openEpisodes(link, step) {
  const source = findSource(link);
  const held = nearest(stepsOf(sources[source]), (other) => Math.abs(other - step));
  const remark =
    held === step ? "" : `This page has no episodes of step ${step}. The nearest is step ${held}. `;
  view.pages = 1;
  showEpisodes({ source, step: held, role: link.role }, remark);
  goTo("episodes");
}

if (filterForm) {
  filterForm.hidden = false;
  filterForm.onsubmit = (event) => event.preventDefault();
  const update = () => {
    const filters = Object.fromEntries(new FormData(filterForm));
    // A field also reports a change when it loses focus, and redrawing then would swallow the click.
    if (JSON.stringify(filters) === JSON.stringify(view.filters)) return;
    view.pages = 1;
    showEpisodes(filters);
  };
  filterForm.oninput = filterForm.onchange = update;
  one("#more-episodes").onclick = () => {
    view.pages += 1;
    showEpisodes(view.filters);
  };
  showEpisodes(view.filters);
}
