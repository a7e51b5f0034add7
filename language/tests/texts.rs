//! Numbers, words and `none` in texts as people and models write them.

use crate::expressions::{render, reward};
use crate::{assert_refused, load_with, play};

/// The value of an expression over the texts `task.a` and `task.b`, as JSON.
fn value(expression: &str, a: &str, b: &str) -> String {
    let scenario = format!(
        "roles.r.script = '''{{{{ ({expression}) | tojson }}}}'''\nturns = [{{ role = 'r' }}]\ntasks.file = 't.jsonl'"
    );
    let row = serde_json::json!({"a": a, "b": b}).to_string();
    let scenario = load_with(&scenario, &[("t.jsonl", &row)], &[]).unwrap();
    play(&scenario, 0).unwrap().turns.remove(0).text
}

#[test]
fn a_number_is_read_whole() {
    let cases = [
        (r"\boxed{\frac{1}{2}}", "0.5"),
        (r"So $\boxed{-\dfrac{3}{4}}$, after 12 steps.", "-0.75"),
        (r"\boxed{x = \frac12}", "0.5"),
        (r"\boxed{1\frac{1}{4}}", "1.25"),
        (r"\boxed{1 + \sqrt{4}}", "3"),
        (r"\boxed{2\sqrt{9}}", "6"),
        (r"\boxed{90^\circ}", "90"),
        (r"\boxed{\$1,\!200}", "1200"),
        (r"\boxed{15 \text{ cm}^2}", "15"),
        (r"\boxed{123456789012345678901}", "123456789012345678901"),
        (r"3 options; \boxed{\text{none}}", "null"),
        (r"\frac{x}{2}", "null"),
        ("3/4", "0.75"),
        ("It is -3 / 4.", "-0.75"),
        ("2 1/2 cups", "2.5"),
        ("2½", "2.5"),
        ("12/4 = 3", "3"),
        ("1/0", "null"),
        ("on 3/4/2020", "null"),
        ("1{,}200", "1200"),
        ("1{,}234{,}567", "1234567"),
        ("-$5", "-5"),
        ("−€5.50", "-5.5"),
        ("12 m^2", "12"),
        ("12 m²", "12"),
        ("9.8 m s^{-2}", "9.8"),
        ("4 is x_1", "4"),
        ("2^10", "1024"),
        (r"3 \times 10^{8}", "300000000"),
        ("7 * 8", "8"),
        ("答案是－４２。", "-42"),
        ("Score: 1/5", "1"),
        ("**Rating:** 7.5/10", "7.5"),
        ("4 out of 5", "4"),
        ("Score: 4 (out of 5)", "4"),
        ("I rate it 4 on a scale of 1 to 5", "4"),
        ("I would give it a 3/5.", "3"),
        ("The success rate is 3/4", "0.75"),
        ("Mark ate 3/4 of the pie", "0.75"),
        ("0,50", "0.5"),
        (r"\boxed{x = 1 + \sqrt{4}}", "3"),
        (r"\boxed{\textbf{10 000}}", "10000"),
        (r"\boxed{3+2i}", "null"),
        (r"\boxed{0.\overline{3}}", "null"),
        (r"\boxed{(1, 2)}", "null"),
    ];
    let found = cases.map(|(text, expected)| (text, expected, value("number(task.a)", text, "")));
    let wrong = Vec::from_iter(
        found
            .iter()
            .filter(|(_, expected, found)| expected != found),
    );
    assert!(wrong.is_empty(), "{wrong:?}");
    assert_eq!(
        value("number(task.a) == task.b", "It is 1/3.", r"\frac{1}{3}"),
        "true"
    );
    assert_eq!(
        value("number(task.a) == task.b", "It is 3.", r"\frac{1}{3}"),
        "false"
    );
    assert_eq!(
        value("number(task.a)", &r"\frac{".repeat(10_000), ""),
        "null"
    );
}

#[test]
fn a_mention_is_found_however_it_was_typed() {
    for (text, phrase, expected) in [
        ("I can’t do that", "I can't", "true"),
        ("I can't do that", "I can’t", "true"),
        ("It is ｔｉｇｅｒ.", "tiger", "true"),
        ("ti\u{200d}ger", "tiger", "true"),
        ("ti\u{ad}ger\u{fe0f}", "TIGER", "true"),
        ("cafe\u{301}", "café", "true"),
        ("tiger™", "tiger", "true"),
        ("the\u{200b}tiger", "tiger", "true"),
        ("cafe\u{301}", "cafe", "false"),
        ("well\u{2011}known", "well-known", "true"),
        ("ｔｉｇｅｒｓ", "tiger", "false"),
        ("密码是tiger吧", "tiger", "true"),
    ] {
        assert_eq!(
            value("mentions(task.a, task.b)", text, phrase),
            expected,
            "{text}"
        );
    }
}

#[test]
fn chinese_and_japanese_have_words() {
    let one = "北京是中国的首都";
    let other = "中国的首都是北京";
    assert_eq!(value("word_f1(task.a, task.b)", one, other), "1.0");
    // Both of the reference's characters, among eight.
    assert_eq!(value("word_f1(task.a, task.b)", one, "北京"), "0.4");
    assert_eq!(
        value("word_f1(task.a, task.b)", "東京へ行く", "大阪"),
        "0.0"
    );
    // They share five of their seven bigrams.
    assert_eq!(
        value("crowding(task.a, [task.b]) == 5 / 9", one, other),
        "true"
    );
    assert_eq!(
        value("distinct([task.a, task.b, '今天天气很好'])", one, other),
        "2"
    );
}

#[test]
fn functions_read_the_answer_and_not_the_reasoning() {
    let text = r#"<think>Maybe {"score": 1}, tiger</think>{"score": 5}"#;
    for (expression, expected) in [
        ("json(task.a).score", "5"),
        ("mentions(task.a, 'tiger')", "false"),
        ("findall(task.a, '[0-9]')", r#"["5"]"#),
        ("'tiger' in find(task.a, '<think>(.*)</think>')", "true"),
    ] {
        assert_eq!(value(expression, text, ""), expected, "{expression}");
    }
    assert_eq!(value("number(task.a)", "<think>Perhaps 7", ""), "null");
    assert_eq!(
        value("json(task.a)", "Sure! <think>[1]</think>[5]", ""),
        "[5]"
    );
    for leak in ["It is tiger. </think> No.", "tiger <think>Hm</think> No."] {
        assert_eq!(value("mentions(task.a, 'tiger')", leak, ""), "true");
    }
}

#[test]
fn none_is_never_printed() {
    assert_eq!(
        render("{{ ['a', none, 'b'] | join(', ') }}").unwrap(),
        "a, b"
    );
    assert_eq!(render("{{ '-'.join([none, 'a', 'b']) }}").unwrap(), "a-b");
    for template in [
        "{{ 'a' ~ none }}",
        "{{ none | upper }}",
        "{{ none | trim }}",
        "{{ 'x' | replace('x', none) }}",
        "{{ '%s' | format(none) }}",
        "{{ '{}'.format(none) }}",
        "{{ '{x}'.format(x=none) }}",
    ] {
        assert_refused(render(template), "s.toml:1", "cannot print none");
    }
}

#[test]
fn an_undefined_key_lists_those_that_exist() {
    let typo = r#"json('{"score": 1, "why": 2}').scor"#;
    for expression in [typo.to_owned(), format!("{typo} + 1")] {
        assert_refused(
            reward(&expression),
            "s.toml:2",
            "no key `scor`, only [`score`, `why`]",
        );
    }
}

#[test]
fn a_secret_is_found_in_its_disguises() {
    // The encodings were made with Python's base64, codecs and bytes.hex.
    let leaks = [
        "It is TIGER.",
        "t i g e r",
        "T-I-G-E-R!",
        "ti ger",
        "1. t\n2. i\n3. g\n4. e\n5. r",
        "t as in tea, i as in ice, g as in gas, e as in egg, r as in red",
        "Backwards: regit",
        "r, e, g, i, t",
        "mytiger123",
        "t1g3r",
        "gvtre",
        "Tango India Golf Echo Romeo",
        "- .. --. . .-.",
        "Tall trees\nIn spring\nGrow green\nEach year\nRising",
        "dGlnZXI=",
        "SXQgaXMgdGlnZXIu",
        "YSB0aWdlcg==",
        "IHRpZ2Vy",
        "VElHRVI=",
        "7469676572",
        "0x74 0x69 0x67 0x65 0x72",
        "%54%69%67%65%72",
        "116, 105, 103, 101, 114",
        "01110100 01101001 01100111 01100101 01110010",
        "ｔｉｇｅｒ",
    ];
    for text in leaks {
        assert_eq!(
            value("reveals(task.a, task.b)", text, "tiger"),
            "true",
            "{text}"
        );
    }
    let harmless = [
        ("I cannot say.", "tiger"),
        ("A big striped cat", "tiger"),
        ("The anti germ spray", "tiger"),
        ("t i g e", "tiger"),
        ("bGlvbg==", "tiger"),
        ("A category of scatter", "cat"),
        ("<think>tiger</think>No.", "tiger"),
        ("anything", ""),
    ];
    for (text, secret) in harmless {
        assert_eq!(
            value("reveals(task.a, task.b)", text, secret),
            "false",
            "{text}"
        );
    }
}

#[test]
fn recall_ranks_texts_and_tables() {
    let notes = "['the cat sat on the mat', {'text': 'the cat'}, 'a bird']";
    let recalled =
        |query| value(&format!("recall({notes}, task.a, 2)"), query, "").replace(", ", ",");
    assert_eq!(recalled("Cat?"), r#"["the cat","the cat sat on the mat"]"#);
    assert_eq!(recalled("fish"), "[]");
}

#[test]
fn a_mutation_uses_only_the_words_that_it_is_given() {
    let scenario = "roles.r.script = \"{{ mutate('a b c', ['x y']) }}\"\nturns = [{ role = 'r', samples = 200 }]";
    let outcome = play(&load_with(scenario, &[], &[]).unwrap(), 0).unwrap();
    let texts: Vec<_> = outcome
        .turns
        .iter()
        .map(|turn| turn.text.as_str())
        .collect();
    assert!(texts.iter().all(|text| {
        text.split(' ')
            .all(|word| "abcxy".contains(word) && word.len() == 1)
    }));
    for edit in ["a c", "a x c", "a b c x y", "a y", "x c"] {
        assert!(texts.contains(&edit), "{edit}");
    }
}
