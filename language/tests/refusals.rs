//! Bad scenarios, each refused at load with its line and its cause.

use crate::{assert_refused, load, load_with};

const GOOD: &str = r#"name = "good"
models.m.source = "owner/name"
policies.p = { model = "m" }
roles.a = { policy = "p" }
roles.b = { script = "{{ a }}" }
tasks.draw.word = ["x"]
league = { sides = { l = ["a"], r = ["b"] }, payoff = "mean(won)" }
metrics.wins = "mean(won)"
[[turns]]
role = "a"
prompt = "{{ task.word }}"
[[turns]]
role = "b"
let.won = "a == b"
"#;

/// Each case replaces one line, and is refused at the last line of its replacement.
fn assert_each_refused(cases: &[(usize, &str, &str)]) {
    load(GOOD).unwrap();
    for &(number, replacement, cause) in cases {
        let mut lines: Vec<_> = GOOD.lines().collect();
        lines[number - 1] = replacement;
        let line = number + replacement.matches('\n').count();
        assert_refused(load(&lines.join("\n")), &format!("s.toml:{line}"), cause);
    }
}

#[test]
fn bad_settings() {
    assert_each_refused(&[
        (1, "name = good", "invalid TOML"),
        (1, "name = '../up'", "folder's name"),
        (1, "sed = 1", "unknown key `sed`; did you mean `seed`?"),
        (1, "pool.q.size = 1", "did you mean `pools`"),
        (1, "seed = -1", "0 or more, not -1"),
        (1, "train = 3", "`train` must be a table"),
        (1, "train.steps = 1.5", "whole number"),
        (1, "train.tasks_per_step = 0", "from 1 to"),
        (1, "train.chunk_tokens = 0", "from 1 to"),
        (1, "log.tokens = 'yes'", "true or false"),
        (6, "tasks.draw.word = []", "not an empty list"),
        (
            6,
            "tasks.file = 'missing.jsonl'",
            "cannot read `missing.jsonl`",
        ),
        (8, "metrics.step = 1", "cannot name a metric"),
        (8, "metrics.'a/reward' = 1", "cannot name a metric"),
        (8, "metrics.wait_seconds = 1", "cannot name a metric"),
        (8, "metrics.wins_per_second = 1", "cannot name a metric"),
    ]);
}

#[test]
fn bad_models_policies_and_roles() {
    assert_each_refused(&[
        (2, "models.m = {}", "needs `source` or `init`"),
        (2, "models.m = { source = 'a/b', init = {} }", "both"),
        (2, "models.m.source = './gone'", "cannot open the folder"),
        (2, "models.m.source = 'gone'", "cannot open the folder"),
        (2, "models.m.source = '~/gone'", "`~` is not expanded"),
        (2, "models.m.source = 'Cargo.toml'", "must be a folder"),
        (
            2,
            "models.m.init = { hidden = 12, heads = 4 }",
            "twice `heads`",
        ),
        (2, "models.m = { init = {}, device = 'gpu' }", "cuda:N"),
        (3, "policies.p = {}", "needs `model`"),
        (
            3,
            "policies.p.model = 'M'",
            "unknown model `M`; did you mean `m`?",
        ),
        (3, "policies.'../p'.model = 'm'", "cannot name a policy"),
        (3, "policies.total.model = 'm'", "uses `total/` itself"),
        (
            3,
            "policies.p = { model = 'm', train = 'lroa' }",
            "did you mean `lora`?",
        ),
        (3, "policies.p = { model = 'm', rank = 0 }", "from 1 to"),
        (3, "policies.p = { model = 'm', alpha = 0 }", "above 0"),
        (3, "policies.p = { model = 'm', lr = nan }", "finite"),
        (
            3,
            "policies.p = { model = 'm', train = 'full', rank = 4 }",
            "`rank` has no effect",
        ),
        (
            3,
            "policies.p = { model = 'm', train = 'full', adapter = 'src' }",
            "no effect",
        ),
        (
            3,
            "policies.p = { model = 'm', train = 'frozen', lr = 1 }",
            "`lr` has no effect",
        ),
        (
            3,
            "policies.p = { model = 'm', adapter = 'src', alpha = 1 }",
            "folder decides",
        ),
        (
            3,
            "policies.p = { model = 'm', adapter = 'a/b' }",
            "cannot open the folder",
        ),
        (4, "roles.a = {}", "needs `policy` or `script`"),
        (4, "roles.a = { policy = 'p', script = '' }", "both"),
        (
            4,
            "roles.a.policy = 'blue'",
            "unknown policy `blue`; expected one of `p`",
        ),
        (
            4,
            "roles.a = { policy = 'p', temperature = -1 }",
            "0 or more",
        ),
        (
            4,
            "roles.a = { policy = 'p', min_tokens = 65 }",
            "more than `max_tokens` (64)",
        ),
        (
            4,
            "roles.a = { policy = 'p', stop = [''] }",
            "`stop` must be",
        ),
        (
            4,
            "roles.a = { policy = 'p', system = '{{ won }}' }",
            "look down (turn `a`)",
        ),
        (
            5,
            "roles.b = { script = '', max_tokens = 3 }",
            "samples nothing",
        ),
        (5, "roles.latest.script = ''", "cannot name a role"),
    ]);
}

#[test]
fn bad_leagues() {
    let sides = "sides = { l = ['a'], r = ['b'] }";
    for (keys, cause) in [
        ("sides = { l = ['a'] }".to_owned(), "two sides, not 1"),
        (
            "sides = { l = ['a'], r = [] }".to_owned(),
            "a list of roles",
        ),
        (
            "sides = { l = ['a'], r = ['b', 'a'] }".to_owned(),
            "already on side `l`",
        ),
        (
            "sides = { l = ['a'], r = ['bb'] }".to_owned(),
            "did you mean `b`?",
        ),
        (sides.to_owned(), "needs `payoff`"),
        (format!("{sides}, payoff = 'wins'"), "unknown name `wins`"),
        (format!("{sides}, range = [1, 1]"), "the smaller first"),
        (format!("{sides}, opponents = {{ latest = 0 }}"), "positive"),
        (format!("{sides}, opponents = {{ pfsp = -1 }}"), "0 or more"),
        (
            format!("{sides}, opponents = {{ nsah = 1 }}"),
            "did you mean `nash`",
        ),
    ] {
        assert_each_refused(&[(7, &format!("league = {{ {keys} }}"), cause)]);
    }
}

#[test]
fn bad_teams_and_leagues_of_more_sides() {
    let scenario = |keys: &str| {
        format!(
            "league = {{ sides = {{ x = ['a'], y = ['b'], z = ['c'] }}, {keys} }}
            models.m.source = 'owner/name'
            policies.p.model = 'm'
            roles = {{ a.script = '', b.policy = 'p', c.policy = 'p' }}
            turns = [{{ role = 'a' }}, {{ role = 'b', prompt = '' }}, {{ role = 'c', prompt = '' }}]"
        )
    };
    for (keys, cause) in [
        ("payoff = 1", "how each of `x`, `y`, `z` fared"),
        ("payoff = { x = 1, y = 0 }", "needs `z`"),
        ("teams.t = ['x', 'w']", "unknown side `w`"),
        ("teams.t = []", "a list of sides"),
        ("teams.t = ['x', 'y', 'z']", "on one team"),
        (
            "teams = { t = ['x', 'y'], u = ['y'] }",
            "already on team `t`",
        ),
        ("teams.z = ['x', 'y']", "already names a side"),
        (
            "teams.t = ['x', 'y'], payoff = { x = 1, z = 0 }",
            "unknown key `x`",
        ),
        (
            "learners = { y = 0, z = 0 }",
            "only to sides that are scripted",
        ),
        ("alternate = { first = 'x', every = 1 }", "never learns"),
        ("alternate = { every = 1, until.x = 1 }", "never learns"),
        ("pool = 3, solve = false", "need the payoff table"),
        (
            "teams.t = ['x', 'y'], payoff = 1, snapshot_every = 1, solve = true",
            "the limit is 10,000",
        ),
    ] {
        assert_refused(load(&scenario(keys)), "s.toml:1", cause);
    }
    let one_learner = load_with(
        &scenario("alternate.every = 1"),
        &[],
        &["roles.b.script=''"],
    );
    assert_refused(one_learner, "s.toml:1", "only side `z` can learn");
    let league = load(&scenario("teams.t = ['z', 'y'], payoff = 1"))
        .unwrap()
        .league
        .unwrap();
    assert_eq!(league.teams, ["x", "t"]);
    assert_eq!(Vec::from_iter(league.rival_roles(0)), ["b", "c"]);
}

#[test]
fn bad_turns() {
    assert_each_refused(&[
        (10, "role = 'aa'", "unknown role `aa`; did you mean `a`?"),
        (11, "promt = ''", "did you mean `prompt`?"),
        (11, "prompt = '{{ b }}'", "`b` belongs to a later turn"),
        (
            11,
            "prompt = '{{ a }}'",
            "no value until this turn has been played",
        ),
        (11, "prompt = ''\nwhen = 'won'", "later turn"),
        (11, "prompt = ''\nlet.x = 'won'", "later turn"),
        (
            11,
            "prompt = '{{ task.wrod }}'",
            "did you mean `word`? The fields are `word`",
        ),
        (
            11,
            "prompt = '{{ task[\"city\"] }}'",
            "no task has the field `city`",
        ),
        (13, "role = 'b'\nid = 'final'", "reserved"),
        (13, "role = 'b'\nid = 'my turn'", "cannot spell"),
        (13, "role = 'b'\nsamples = '1 - 1'", "whole number"),
        (
            13,
            "role = 'b'\nsamples = 100000",
            "could reach 100001 turns",
        ),
        (13, "role = 'b'\nhistroy = true", "did you mean `history`"),
        (14, "let.mean = 1", "reserved"),
        (14, "let.b = 1", "defines `b` twice"),
        (14, "let.won = 'won'", "a cycle among values: `let.won`"),
        (
            14,
            "let = { won = 'x', x = 'y', y = 'x' }",
            "values: `let.x`, `let.y`",
        ),
        (14, "let.won = '{{ a }}'", "syntax error"),
        (14, "let.won = [1]", "must be a string"),
        (14, "let.won = 'a[:nope]'", "unknown name `nope`"),
        (14, "let.won = 'mention(a, b)'", "did you mean `mentions`?"),
        (14, "let.won = 'a | lenght'", "did you mean `length`?"),
        (14, "let.won = '[a] | mean'", "write mean(...)"),
        (14, "let.won = 'number'", "is a function"),
        (14, "let.won = 'a is stirng'", "did you mean `string`?"),
        (14, "let.won = 'a.lowr()'", "did you mean `lower`?"),
        (14, "let.won = 'find(a, \"(\")'", "unclosed group"),
        (14, r#"let.won = 'find(a, "\bx")'"#, "double the backslash"),
    ]);
    let promptless = GOOD.replace("prompt =", "#");
    assert_refused(load(&promptless), "s.toml:10", "needs a `prompt`");
    assert_refused(load(""), "s.toml:1", "needs `turns`");
}

#[test]
fn bad_schedules_terms_and_entrants() {
    let league = |more: &str| {
        format!("league = {{ sides = {{ l = ['a'], r = ['b'] }}, payoff = 1, {more} }}")
    };
    assert_each_refused(&[
        (
            3,
            "policies.p = { model = 'm', lr = '1 - step' }",
            "0 or more (step 40)",
        ),
        (
            3,
            "policies.p = { model = 'm', entropy = 'stp' }",
            "did you mean `step`",
        ),
        (
            3,
            "policies.p = { model = 'm', reference = 'p' }",
            "`kl` is 0",
        ),
        (
            3,
            "policies.p = { model = 'm', kl = 1, reference = 'p' }",
            "must be a frozen policy",
        ),
        (
            4,
            "roles.a = { policy = 'p', temperature = 1e-9 }",
            "from 0.001",
        ),
        (
            4,
            "roles.a = { policy = 'p', advantage = [{}] }",
            "no turn of `a` has a reward",
        ),
        (
            1,
            "train.exchange = { roles = ['a', 'b'] }",
            "`b` has no policy of its own",
        ),
        (7, &league("fixed.f.c.script = ''"), "each role of one side"),
        (7, &league("fixed.f.a.policy = 'p'"), "`p` is not"),
        (
            7,
            &league("exploiters.e = { side = 'l', policy = 'p' }"),
            "policy of its own",
        ),
        (7, &league("alternate = {}"), "would learn for ever"),
        (
            7,
            &league("alternate.until.l = 'win > 1'"),
            "did you mean `wins`",
        ),
        (7, &league("learners = { l = 0, r = 0 }"), "must be over 0"),
        (
            7,
            &league("learners.l = 2, alternate.every = 2"),
            "`alternate` decides",
        ),
        (
            7,
            &league("learners.l = 2, opponents.latest = 1"),
            "never draws from the pool",
        ),
        (7, &league("pfsp = 'cubed'"), "unknown weighting"),
        (
            7,
            &league("pfsp = 'linear', opponents.uniform = 1"),
            "no effect",
        ),
        (
            7,
            &league("alternate = { every = 2, window = 2 }"),
            "no `until`",
        ),
        (
            7,
            &league("alternate = { every = 2, window = 3, until.l = 1 }"),
            "from 1 to 2",
        ),
        (8, "metrics.wins = 'won > 0.5'", "it is a list here"),
        (8, "metrics.wins = 'mean(batch.wun)'", "did you mean `won`"),
        (
            11,
            "prompt = '{{ batch.a }}'",
            "only once the step's trees are complete",
        ),
    ]);
}

#[test]
fn bad_games() {
    for (game, cause) in [
        (
            "name = 'kun-poker', seats = ['a', 'b']",
            "did you mean `kuhn-poker`",
        ),
        ("name = 'kuhn-poker', seats = ['a']", "has 2 seats, not 1"),
        (
            "name = 'kuhn-poker', seats = ['a', 'a']",
            "already has a seat",
        ),
        (
            "name = 'kuhn-poker', seats = ['a', 'b'], penalty = 1",
            "no effect",
        ),
        (
            "name = 'kuhn-poker', seats = ['a', 'b'], exploitability_every = 1",
            "no scripted",
        ),
        (
            "name = 'kuhn-poker', seats = ['a', 'b'], prompt = '{{ a }}'",
            "only through `view`",
        ),
        (
            "name = 'kuhn-poker', seats = ['a', 'b'], prompt = '{{ returns }}'",
            "unknown name",
        ),
    ] {
        let text = format!("roles = {{ a.script = 'p', b.script = 'p' }}\ngame = {{ {game} }}");
        assert_refused(load(&text), "s.toml:2", cause);
    }
}
