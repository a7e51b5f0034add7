//! Functions, `none` and templates, with answers worked by hand.

use std::collections::BTreeSet;

use coevo_language::{Error, Scenario};

use crate::{assert_refused, load, play};

/// One scripted turn, whose script is on line 1 and whose reward is on line 2.
fn scenario(script: &str, reward: &str) -> Result<Scenario, Error> {
    load(&format!(
        "roles.r.script = '''{script} '''\n\
         turns = [{{ role = 'r', reward = '''{reward} ''' }}]\n\
         tasks.draw = {{ yes = [true], no = [false], text = ['{{{{ 7*7 }}}}'] }}"
    ))
}

pub fn reward(expression: &str) -> Result<Option<f64>, Error> {
    Ok(play(&scenario("Hello", expression)?, 0)?.turns[0].reward)
}

pub fn render(template: &str) -> Result<String, Error> {
    let outcome = play(&scenario(template, "none")?, 0)?;
    Ok(outcome.turns[0].text.trim_end().to_owned())
}

#[test]
fn joining_texts_binds_as_it_does_in_jinja() {
    for (template, expected) in [
        ("{{ 'a' ~ 2 * 3 ~ [1, 'b'] }}", "a6[1, 'b']"),
        ("{{ -1 ~ 'a' ~ -2 ~ 2 * -3 }}", "-1a-2-6"),
        ("{{ 'a' ~ 1 + 'b' ~ 2 }}", "a1b2"),
        ("{{ 'a' ~ 'b' | upper ~ ('c' ~ 'd') | upper }}", "aBCD"),
        (
            "{{ 'y' if 1 ~ 2 == 12 and 'a'~'b' in 'c' ~ 'ab' else 'n' ~ 'o' }}",
            "y",
        ),
        (
            "{% for x in 1 ~ 2 if x ~ '' != '1' %}{{- x ~ '~' -}}{% endfor %}",
            "2~",
        ),
        (
            "{% set x = {'k' ~ 1: 2 ~ 3} %}{{ x['k' ~ 1][0:1] ~ x.k1 }}",
            "223",
        ),
    ] {
        assert_eq!(render(template).unwrap(), expected, "{template}");
    }
}

#[test]
fn numbers_and_booleans() {
    for (expression, expected) in [
        ("not task.yes", 0.0),
        (
            "7 == '007' and '1.50' == 1.5 and 1200 in ['1,200'] and share(['2', 2, 'x', 3], 2) == 0.5",
            1.0,
        ),
        (
            "'7' == '007' or 7 != '7' or 7 == '7 days' or 1 not in [1] or 'a' not in 'cat' or 'k' in {'j': 1}",
            0.0,
        ),
        (
            "7 in {'7': 1} and ['07', 8] | select('eq', 7) | list == ['07'] and '9' is lt('10')",
            1.0,
        ),
        ("word_f1('The cat, the cat', 'a CAT')", 1.0 / 3.0),
        ("task.yes + 1", 2.0),
        ("0.5 * task.yes", 0.5),
        ("task.yes / 4", 0.25),
        ("task.yes - task.no", 1.0),
        ("task.yes > 0.5", 1.0),
        ("-task.yes", -1.0),
        ("- -task.yes", 1.0),
        ("2 - -task.yes * 3", 5.0),
        ("2.0 ** -task.yes", 0.5),
        ("-(task.yes + -step) - 2", -2.0),
        ("-mean([1, 2]) | abs", 1.5),
        ("'é' and -[task.yes][0]", -1.0),
        ("mean([true, false, none, 0.5])", 0.5),
        ("mean([true, true, false]) > 0.5", 1.0),
        ("1 - mean([1, 0, 0, 0])", 0.75),
        ("mean([], 7)", 7.0),
        ("mean([none], 7) + 1", 8.0),
        ("mean([2], 7)", 2.0),
        ("mean(range(4))", 1.5),
        ("sum([true, 2, none, 0.5])", 3.5),
        ("sum([none]) + 1", 1.0),
        ("min([0.75, 1 - 0.75])", 0.25),
        ("min([none, true, 3])", 1.0),
        ("max([none, -2, -3])", -2.0),
        ("max([], 4)", 4.0),
        ("majority([3, 2, 2, 3, 1])", 3.0),
        ("majority([none, none, 5])", 5.0),
        ("majority([0, 0, true, 1, 1.0])", 1.0),
        ("majority(['a', 'b', 'b']) == 'b'", 1.0),
        ("majority([], none) is none", 1.0),
        ("share([1, true, 1.0, 'one'], 1)", 0.75),
        ("share([0, false, none, 2], false)", 0.5),
        // Of the 6 pairs among four items, 3 hold the one that passed.
        ("pass_at([false, true, none, false, false], 2)", 0.5),
        ("pass_at([true, false, false, false], 1)", 0.25),
        ("pass_at([true, true, false], 2)", 1.0),
        ("pass_at([false, false], 2)", 0.0),
        ("r.lower().strip() == 'hello'", 1.0),
        ("r | trim | length", 5.0),
        ("1 if task.yes else mean([])", 1.0),
        ("task.nothing | default(3)", 3.0),
    ] {
        let found = reward(expression).map_err(|error| error.to_string());
        assert_eq!(found, Ok(Some(expected)), "{expression}");
    }
}

#[test]
fn reducing_an_empty_list_makes_the_whole_expression_none() {
    for expression in [
        "none",
        "1 - mean([])",
        "mean([none]) > 0.5",
        "mean([]) is none",
        "mean([]) or 1",
        "mean([]) | default(1)",
        "sum([min([]), 1])",
        "-max([none])",
        "majority([]) == 'a'",
        "1 + share([], 1)",
        "mean([], none)",
    ] {
        assert_eq!(reward(expression).unwrap(), None, "{expression}");
    }
}

#[test]
fn text_functions() {
    for (expression, expected) in [
        ("mentions('It is APPLE.', 'apple')", "True"),
        ("mentions('pineapple apples', 'apple')", "False"),
        ("mentions('pineapple, _apple_', 'Apple')", "True"),
        (r"mentions('in New\n York', 'new york')", "True"),
        ("mentions('aa a a', 'a a')", "True"),
        ("mentions('ÉCOLE', 'école')", "True"),
        ("mentions('école', 'cole')", "False"),
        ("mentions('I like C++.', 'c++')", "True"),
        ("mentions('axb', 'a.b')", "False"),
        ("mentions('it is 39', 39)", "True"),
        ("mentions('anything', '')", "False"),
        ("mentions(none, 'none')", "False"),
        ("number('3 and 4 make 7.')", "7"),
        ("number('about -2.5 kg')", "-2.5"),
        ("number('8-5')", "5"),
        ("number('$1,234,567.50')", "1234567.5"),
        ("number('1,2,3')", "3"),
        ("number('p = -.5')", "-0.5"),
        ("number('so...5')", "5"),
        ("number('1e-3')", "0.001"),
        ("number('1e999')", "None"),
        ("number('seven')", "None"),
        ("number(none)", "None"),
        ("number(12)", "12"),
        ("find('<a>x</a><a>y</a>', '<a>(.*?)</a>')", "'x'"),
        (r"find('ab 12', '\d+')", "'12'"),
        (r"find('cab ab.', '\\bab.')", "'ab.'"),
        ("find('ab', '(c)')", "None"),
        ("findall('a=1 b=2', '=(.)')", "['1', '2']"),
        ("findall(none, '.*')", "[]"),
        (r#"json('{"a": [1, null]}').a"#, "[1, None]"),
        (r#"json('[sure]\n{x}\n```{"a": true}```').a"#, "True"),
        (r#"json('{"a": {"b": 1}')"#, "None"),
        (r#"json('{"a": {"b": 1} oops}')"#, "None"),
        ("json('4')", "4"),
        ("json('no [é')", "None"),
        ("sum([true, 2])", "3"),
        ("pick([])", "None"),
        ("shuffle([3, 1, 2]) | sort", "[1, 2, 3]"),
    ] {
        let found = render(&format!("{{{{ [{expression}] }}}}")).map_err(|e| e.to_string());
        assert_eq!(found, Ok(format!("[{expected}]")), "{expression}");
    }
}

#[test]
fn templates() {
    for (template, expected) in [
        ("{{ task.text }} <b>", "{{ 7*7 }} <b>"),
        ("{{ '<b>' }}{{ none or '' }}{{ 'x' if task.no }}", "<b>"),
        (
            "{% for x in 'ab' %}{{ -loop.index }}{{ x }}{% endfor %}",
            "-1a-2b",
        ),
        ("{% set r = step + 1 %}{{- -r -}}", "-2"),
        (
            "{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}{{ twice('a') }}",
            "aa",
        ),
    ] {
        assert_eq!(render(template).unwrap(), expected, "{template}");
    }
}

#[test]
fn a_bad_reward_names_the_expression_and_the_step() {
    for (expression, cause) in [
        ("r", "not the text \"Hello \""),
        ("[1]", "not a list"),
        ("1e308 * 10 * step", "not inf"),
        ("step / 0", "unable to calculate 1 / 0"),
        ("number(r) + 1", "unsupported types none and number"),
        ("1 if task.no", "undefined"),
        ("task[r]", "undefined; this task has [`yes`, `no`, `text`]"),
        ("[task[r]]", "undefined"),
        ("mean([task[r]], 0)", "undefined"),
        ("mean(task.yes)", "`mean` needs a list, not true"),
        ("mean(['1'])", "`mean` needs numbers or booleans"),
        ("min(1, 2)", "write min([a, b])"),
        ("mentions([r], 'a')", "`mentions` needs a text, not a list"),
        ("find(r, r ~ '(')", "invalid regular expression"),
        ("sum([1] * 90000000)", "too much work"),
    ] {
        assert_refused(reward(expression), "s.toml:2", cause);
        assert_refused(reward(expression), "s.toml:2", &format!("`{expression}`"));
        assert_refused(reward(expression), "s.toml:2", "(step 1)");
    }
}

#[test]
fn a_bad_template_names_its_line() {
    let spin = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (template, place, cause) in [
        ("a\nb {{ number('x') }}", "s.toml:2", "cannot print none"),
        ("{{ mean([]) }}", "s.toml:1", "cannot be printed"),
        ("a\n\n{{ tsak.yes }}", "s.toml:3", "did you mean `task`?"),
        ("a\n{% if %}", "s.toml:2", "syntax error"),
        ("{% include 'x' %}", "s.toml:1", "cannot load another"),
        ("{{ 'x' * 5000000 }}", "s.toml:1", "longer than 4 MiB"),
        (spin, "s.toml:1", "too much work"),
        (
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
            "s.toml:1",
            "recursion",
        ),
    ] {
        assert_refused(render(template), place, cause);
    }
}

#[test]
fn deep_expressions_are_refused_before_the_stack_runs_out() {
    for expression in [
        "(".repeat(5000) + "1" + &")".repeat(5000),
        "step+".repeat(100_000) + "1",
        "step".to_owned() + &"|abs".repeat(100_000),
        "-".repeat(5000) + "step",
    ] {
        assert_refused(reward(&expression), "s.toml:2", "split it with `let`");
    }
    for template in [
        "{% if step %}".repeat(5000),
        "{% set a %}".repeat(5000),
        "{% if step %}".to_owned() + &"{% elif step %}".repeat(5000) + "{% endif %}",
    ] {
        assert_refused(render(&template), "s.toml:1", "nest 64 deep");
    }
    let flat = "{% set a = 1 %}{% set b %}x{% endset %}{% if a %}{{ b }}{% endif %}".repeat(99);
    assert_eq!(render(&flat).unwrap(), "x".repeat(99));
    let longest = "(".repeat(32) + &"step+".repeat(224) + "1" + &")".repeat(32);
    assert_eq!(reward(&longest).unwrap(), Some(225.0));
}

#[test]
fn draws_repeat_with_the_episode_and_differ_within_it() {
    let draws = "{{ pick(range(99999)) }} {{ pick(range(99999)) }} {{ shuffle(range(20)) | join }}";
    let text = format!("roles.r.script = '{draws}'\nturns = [{{ role = 'r', samples = 3 }}]");
    let scenario = load(&text).unwrap();
    let words = |episode| -> Vec<String> {
        let turns = play(&scenario, episode).unwrap().turns;
        let words = turns.iter().flat_map(|turn| turn.text.split(' '));
        words.map(str::to_owned).collect()
    };
    assert_eq!(words(0), words(0));
    assert_eq!(BTreeSet::from_iter([words(0), words(1)].concat()).len(), 18);
}

#[test]
fn only_values_of_one_kind_have_an_order() {
    for (expression, expected) in [
        ("1 < 2 <= 2", 1.0),
        ("3 > 2 > 2", 0.0),
        ("-task.yes<-0.5", 1.0),
        ("not 1 + 1 > 2 and 'a' < 'b'", 1.0),
        ("(1 if 2 < 1 else 5) >= [2 > 1, 3][1] + 1", 1.0),
        ("{'k': 1 < 2}.k + mean([0 < 1, 1 < 0])", 1.5),
        ("none is not none and none < 1", 0.0),
        ("'<' | length < 2", 1.0),
        ("mean([]) > 1", f64::NAN),
    ] {
        let value = reward(expression).unwrap().unwrap_or(f64::NAN);
        assert_eq!(value.to_bits(), f64::to_bits(expected), "{expression}");
    }
    let template =
        "{% for x in [1, 2, 3] if x > 1 %}{% if x<3 %}<{% elif x >= 3 %}>{% endif %}{% endfor %}";
    assert_eq!(render(template).unwrap(), "<>");
    for expression in [
        "number('no') < 10",
        "'3' > 5",
        "[1] >= 0.5",
        "{'is': '3'}.is > 5",
    ] {
        assert_refused(reward(expression), "s.toml:2", "cannot compare");
    }
}

#[test]
fn diversity_and_ramps() {
    for (expression, expected) in [
        // Bigrams: {a b, b c, c d} and {a b, b c, c e} have 2 of 4 in common, which is alike.
        ("distinct(['a b c d', 'A, b; c e!', 'a b x y', none])", 2.0),
        ("distinct(['', '?', 'a', 'b', 'a'])", 3.0),
        (
            "crowding('a b c d', ['a b c d', 'a b c e', 'x', 'd c'])",
            0.375,
        ),
        ("crowding('a', [])", 0.0),
        ("crowding(r, batch.r)", 1.0),
        ("ramp(4, 2, 0.25) + ramp(0, 10, 7)", 13.5),
        ("mentions('密码是apple。', 'apple')", 1.0),
    ] {
        assert_eq!(reward(expression).unwrap(), Some(expected), "{expression}");
    }
}
