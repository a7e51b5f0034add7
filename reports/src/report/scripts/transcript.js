// Shows one episode as a tree of turns.

const { sources, texts, roles } = readData(one("#episodes")) ?? {
  sources: [],
  texts: [],
  roles: [],
};
const roleColours = new Map(roles);

/** How many replies an outermost fork shows at first, and a fork inside it. Deeper forks show one. */
const FOLDED_BRANCHES = [3, 2];
const HIDDEN_LABEL = /(\[hidden(?:: [^\]\n]*)?\])/;

function sourceName({ run, evaluation }) {
  const name = evaluation === null ? "training" : `evaluation ${evaluation}`;
  return run === null ? name : `${run} · ${name}`;
}

/** `search` is a pattern with one group, or `null`. */
function marked(text, search) {
  const highlight = (part) =>
    part.split(search).map((piece, index) => (index % 2 ? element("mark", {}, piece) : piece));
  return text.split(HIDDEN_LABEL).map((part, index) => {
    const pieces = search ? highlight(part) : part;
    return index % 2 ? element("span", { className: "hidden" }, pieces) : pieces;
  });
}

const aside = (tag, text) => element(tag, { className: "aside" }, text);

function chat(lines, search, parentText) {
  const rows = lines.map(([speaker, text]) => {
    const name = texts[speaker];
    const isEcho = text === parentText && name === "user" && texts[text].length > 40;
    const className = { call: "code", tool: "code", "…": "aside" }[name] ?? "";
    return [
      element("dt", {}, name),
      isEcho
        ? aside("dd", "the reply above")
        : element("dd", { dir: "auto", className }, marked(texts[text], search)),
    ];
  });
  return rows.length > 0 && element("dl", { className: "prompt" }, rows);
}

function scores(turn) {
  const figure = (name, value) => [`${name} `, element("b", {}, value)];
  const isScored = "reward" in turn;
  const badges = [turn.given && "given", texts[turn.ending], turn.breach].filter(Boolean);
  return element(
    "p",
    { className: "scores" },
    isScored ? figure("reward", rounded(turn.reward, 3)) : "not scored",
    "advantage" in turn && [" · ", figure("advantage", String(Number(turn.advantage)))],
    "values" in turn && ` · ${texts[turn.values]}`,
    badges.map((badge) => [" ", element("span", { className: "badge" }, badge)]),
  );
}

function reply(turn, search, isMatch) {
  const text = texts[turn.text];
  return element(
    "div",
    { className: isMatch ? "reply" : "reply faded" },
    chat(turn.transcript ?? [], search),
    text.trim() && element("p", { className: "text", dir: "auto" }, marked(text, search)),
    "error" in turn
      ? element("p", { className: "aside text" }, marked(texts[turn.error], search))
      : !text.trim() && aside("p", "empty reply"),
    scores(turn),
  );
}

/** `count` of the items, from the first to the last. */
const spread = (items, count) =>
  items.length <= count
    ? items
    : Array.from(
        { length: count },
        (_, index) => items[Math.floor((index * (items.length - 1)) / Math.max(count - 1, 1))],
      );

/**
 * `name` tells this card from every other on the page. The replies that `matches` rejects are faded,
 * and are the first to be folded away.
 */
function episodeCard(episode, name, { matches = () => true, search = null, action = null } = {}) {
  const { turns } = episode;
  const childrenOf = (parent) =>
    [...turns.keys()].filter((index) => turns[index].parent === parent);
  const leadsTo = (index, test) =>
    test(turns[index]) || childrenOf(index).some((child) => leadsTo(child, test));
  const systemPrompts = new Map();

  function foldedBranches(siblings, count) {
    const wanted = siblings.filter((index) => leadsTo(index, matches));
    const pool = wanted.length > 0 ? wanted : siblings;
    const chosen = spread(pool, count);
    const isBreach = (index) => "breach" in turns[index];
    if (!chosen.some(isBreach) && pool.some(isBreach)) chosen[count >> 1] = pool.find(isBreach);
    return siblings.filter((index) => chosen.includes(index));
  }

  /** Leaves out what the role was already shown, or said, further up. */
  function newLines(turn, above) {
    const lines = turn.prompt ?? [];
    const earlier = above.filter(({ role }) => role === turn.role);
    const known = new Set(
      earlier.flatMap(({ prompt = [], transcript = [], text }) =>
        [...prompt, ...transcript].map((line) => line[1]).concat(text),
      ),
    );
    return lines.filter(([speaker, text], index) => {
      if (texts[speaker] !== "system") return index === lines.length - 1 || !known.has(text);
      const isNew = systemPrompts.get(turn.role) !== text;
      systemPrompts.set(turn.role, text);
      return isNew;
    });
  }

  function prompt(turn, above) {
    const lines = newLines(turn, above);
    const isChat = ([speaker]) => texts[speaker] !== "system";
    const details = [
      turn.id !== turn.role && texts[turn.id],
      texts[turn.player],
      lines.filter(isChat).length < (turn.prompt ?? []).filter(isChat).length && "with its history",
    ];
    const detail = element("span", { className: "detail" }, details.filter(Boolean).join(" · "));
    return [
      element("p", { className: "speaker" }, element("b", {}, texts[turn.role]), " ", detail),
      chat(lines, search, above.at(-1)?.text),
    ];
  }

  function fork(siblings, above, depth) {
    const key = `${name} ${siblings[0]}`;
    const first = turns[siblings[0]];
    const shown = view.unfolded.includes(key)
      ? siblings
      : foldedBranches(siblings, FOLDED_BRANCHES[depth] ?? 1);
    const isForked = siblings.length > 1 || "omitted" in first;
    const branches = shown.map((index, position) => {
      const turn = turns[index];
      const previous = turns[shown[position - 1]];
      const heading =
        (!previous || `${previous.prompt}` !== `${turn.prompt}`) && prompt(turn, above);
      const below = forks(index, [...above, turn], depth + isForked);
      return [
        heading,
        reply(turn, search, matches(turn)),
        // Only a real fork indents what follows it, so that a long conversation keeps its width.
        below.length > 0 && element("div", { className: isForked ? "below" : "" }, below),
      ];
    });
    const more = (count) =>
      `${plural(count, "more reply", "more replies")} by ${texts[first.role]}`;
    const unfold = () => {
      view.unfolded.push(key);
      systemPrompts.clear();
      const unfolded = fork(siblings, above, depth);
      made.replaceWith(unfolded);
      unfolded.tabIndex = -1;
      unfolded.focus({ preventScroll: true });
    };
    const folded = siblings.length - shown.length;
    const note =
      folded > 0
        ? button(`Show ${more(folded)}`, unfold)
        : "omitted" in first && `${more(first.omitted)} left out`;
    const made = element(
      "div",
      { className: "fork" },
      branches,
      note && element("p", { className: "more" }, note),
    );
    made.style.setProperty("--role", roleColours.get(texts[first.role]) ?? "var(--soft)");
    return made;
  }

  function forks(parent, above, depth) {
    const children = childrenOf(parent);
    const ids = new Set(children.map((index) => turns[index].id));
    return [...ids].map((id) =>
      fork(
        children.filter((index) => turns[index].id === id),
        above,
        depth,
      ),
    );
  }

  const isCut = turns.length < episode.logged_turns;
  const cut = isCut ? ` · ${turns.length} of ${plural(episode.logged_turns, "turn")}` : "";
  const fact = (label, text) =>
    text !== undefined && element("p", { className: "fact" }, label, marked(texts[text], search));
  return element(
    "article",
    { className: "card" },
    element(
      "header",
      {},
      element("h3", {}, `Step ${episode.step} · episode ${episode.number}${cut}`),
      action,
    ),
    fact("Task · ", episode.fields),
    fact("", episode.metrics),
    forks(undefined, [], 0),
  );
}
