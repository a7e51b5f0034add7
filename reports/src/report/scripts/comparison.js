// Shows one task at two steps, side by side.

const pairForm = one("#one-task form");

/** For each source, the tasks that it has at several steps, each with one episode for each step. */
const repeatedTasks = sources.map((source) => {
  const byTask = new Map();
  for (const episode of source.episodes.filter((episode) => "task" in episode)) {
    const bySteps = byTask.get(episode.task) ?? new Map();
    byTask.set(episode.task, bySteps);
    if (!bySteps.has(episode.step)) bySteps.set(episode.step, episode);
  }
  return new Map([...byTask].filter(([, bySteps]) => bySteps.size > 1).sort(([a], [b]) => a - b));
});

function taskName(bySteps, position) {
  const [episode] = bySteps.values();
  const [turn] = episode.turns;
  const line = turn.prompt?.findLast(([speaker]) => texts[speaker] !== "system");
  return `${position + 1}. ${[...texts[line?.[1] ?? turn.text]].slice(0, 60).join("")}`;
}

/** A step is `undefined` for the first or the last. `episode` is preferred to others of its step. */
function showPair(choice) {
  view.pair = choice;
  const { source, task, before, after, episode } = choice;
  const fields = pairForm.elements;
  const usable = [...sources.keys()].filter((index) => repeatedTasks[index].size > 0);
  const evaluation = usable.find((index) => sources[index].evaluation !== null);
  fillSelect(
    fields.source,
    usable.map((index) => [index, sourceName(sources[index])]),
    source ?? evaluation,
  );
  const tasks = repeatedTasks[fields.source.value];
  fillSelect(
    fields.task,
    [...tasks].map(([key, bySteps], at) => [key, taskName(bySteps, at)]),
    task,
  );

  const bySteps = tasks.get(Number(fields.task.value));
  const steps = [...bySteps.keys()].sort((a, b) => a - b);
  const options = steps.map((step) => [step, `step ${step}`]);
  fillSelect(fields.before, options, before);
  fillSelect(fields.after, options, bySteps.has(Number(after)) ? after : steps.at(-1));

  const { episodes } = sources[fields.source.value];
  const cards = [fields.before, fields.after].map(({ name, value }) => {
    const chosen = episodes.find((other) => `${other.step} ${other.number}` === episode);
    const shown = chosen?.step === Number(value) ? chosen : bySteps.get(Number(value));
    return episodeCard(shown, `${name} ${fields.source.value} ${shown.step} ${shown.number}`);
  });
  one("#one-task .columns").replaceChildren(...cards);
}

/** A button that shows the episode beside another of its task, if there is one. */
function compareButton(source, episode) {
  const bySteps = repeatedTasks[source].get(episode.task);
  if (!bySteps) return null;
  return button("Before and after", () => {
    const isFirst = episode.step === Math.min(...bySteps.keys());
    const after = isFirst ? undefined : episode.step;
    showPair({ source, task: episode.task, after, episode: `${episode.step} ${episode.number}` });
    goTo("one-task");
  });
}

if (repeatedTasks.some((tasks) => tasks.size > 0)) {
  pairForm.hidden = false;
  pairForm.onchange = ({ target }) => {
    const { source, ...rest } = Object.fromEntries(new FormData(pairForm));
    showPair(target.name === "source" ? { source } : { source, ...rest });
  };
  showPair(view.pair);
} else if (pairForm) {
  one("#one-task .note").textContent = "No task on this page was played at two steps yet.";
}
