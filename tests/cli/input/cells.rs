//! How a table's columns and cells are told apart, typed and compared.

use serde_json::Value;

use super::*;

/// Rows with the one field `q`.
fn column(cells: &[&str]) -> Value {
    cells.iter().map(|cell| json!({"q": cell})).collect()
}

#[test]
fn a_column_is_typed_as_a_whole() {
    let text = "\
        code,count,ratio,price,flag,mixed,list,gap,blank,long\n\
        007,7,0.5,1.5,TRUE,1,\"[1, 2]\",,,12345678901234567890123\n\
        12, -12 ,2,2.25,false,one,[],3,,1\n";
    let rows = json!([
        {
            "code": "007", "count": 7, "ratio": 0.5, "price": 1.5, "flag": true, "mixed": "1",
            "list": [1, 2], "gap": null, "blank": "", "long": "12345678901234567890123",
        },
        {
            "code": "12", "count": -12, "ratio": 2, "price": 2.25, "flag": false, "mixed": "one",
            "list": [], "gap": 3, "blank": "", "long": "1",
        },
    ]);
    assert_read_as([("typed.csv", text, rows)]);
}

#[test]
fn small_and_ragged_tables() {
    let rows = || json!([{"q": "a", "n": 1}, {"q": "b", "n": null}]);
    let words = json!([{"réponse": " oui ", "質問": "=1+1"}]);
    let clauses = json!([{"q": "a, b, c", "n": 1}, {"q": "d, e, f", "n": 2}]);
    assert_read_as([
        ("short.csv", "q,n\na,1\nb\n", rows()),
        ("margin.csv", ",q,n,\n,a,1,\n,b,,\n", rows()),
        ("mac.csv", "q,n\ra,1\rb,\r", rows()),
        ("words.csv", "réponse;質問\n oui ;=1+1\n", words),
        ("clauses.csv", "q;n\na, b, c;1\nd, e, f;2\n", clauses),
    ]);
}

#[test]
fn one_column_with_quoted_commas() {
    let rows = || column(&["Hello, you", "Yes, no", "1,200"]);
    let text = "q\n\"Hello, you\"\n\"Yes, no\"\n\"1,200\"\n";
    assert_read_as([("quoted.csv", text, rows()), ("quoted.tsv", text, rows())]);
}

/// Writers quote only their own separator, so these are all well-formed.
#[test]
fn one_column_whose_cells_hold_another_separator() {
    assert_read_as([
        (
            "commas.tsv",
            "q\nHello, you\nYes, no\n",
            column(&["Hello, you", "Yes, no"]),
        ),
        (
            "code.csv",
            "q\na = 1; b\nc = 2; d\n",
            column(&["a = 1; b", "c = 2; d"]),
        ),
        (
            "sep.csv",
            "sep=;\nq\nHello, you\nYes, no\nOh, well\n",
            column(&["Hello, you", "Yes, no", "Oh, well"]),
        ),
    ]);
}

/// A spreadsheet that separates by semicolons saves this, and so does someone with an editor.
#[test]
fn one_column_with_bare_commas_keeps_its_header() {
    for cells in [
        ["Hello, you", "Yes, no", "Oh, well"],
        ["Hi", "Yes, no", "Bye"],
    ] {
        let text = format!("q\n{}\n", cells.join("\n"));
        assert_read_as([("bare.csv", text, column(&cells))]);
    }
}

#[test]
fn one_column_beside_the_index_that_pandas_writes() {
    assert_read_as([("index.csv", ",q\n0,a\n1,b\n2,c\n", column(&["a", "b", "c"]))]);
}

/// What an expression gives for the cell `n`, as 1 or 0, or the message that refuses it.
fn evaluate(name: &str, text: &str, expression: &str) -> Result<bool, String> {
    let script = format!("{{{{ 1 if {expression} else 0 }}}}");
    Ok(replies(name, text, &script)?[0] == "1")
}

#[test]
fn a_number_equals_a_cell_that_spells_it() {
    for (cell, number) in [
        ("7", "7"),
        ("007", "7"),
        ("7.0", "7"),
        ("1.50", "1.5"),
        ("+3", "3"),
        ("1e-05", "0.00001"),
        ("\"1,200\"", "1200"),
    ] {
        let expression = format!(
            "number('So {number}.') == task.n and not task.n != {number} and task.n != 8 \
             and {number} in [task.n] and share([{number}], task.n) == 1"
        );
        let text = format!("q,n\nx,{cell}\n");
        assert_eq!(evaluate("a.csv", &text, &expression), Ok(true), "{cell}");
    }
    assert_eq!(
        evaluate("a.jsonl", r#"{"n": "7"}"#, "task.n == 7"),
        Ok(true)
    );
    assert_eq!(evaluate("a.csv", "q,n\nx,7\n", "task.n == '7'"), Ok(true));
    assert_eq!(
        evaluate("a.csv", "q,n\nx,007\n", "task.n == '7'"),
        Ok(false)
    );
}

/// Each comparison is true of the data, so it must give true or an error, and never false.
#[test]
fn no_comparison_with_a_cell_is_quietly_false() {
    let cases = [
        ("a.csv", "q,n\nx,1.50\n", "task.n < 2"),
        ("a.csv", "q,n\nx,\ny,1\n", "task.n < 2"),
        ("a.csv", "q,n\n9.50,10.50\n", "task.q < task.n"),
        ("a.csv", "q,n\nx,1.50\n", "task.n * 2 == 3"),
        ("a.csv", "q;n\nx;1,50\n", "task.n == 1.5"),
        ("a.csv", "q;n\nx;1,250\n", "task.n == 1250"),
        ("a.csv", "q,n\n0.50,1.50\n", "task.q + task.n == 2"),
        (
            "a.csv",
            "q,n\nx,1.50\n",
            "-(task.n) * 2 < 0 and number(task.n) * 2 == 3",
        ),
        (
            "a.csv",
            "q;n\nx;0,5\ny;none\n",
            "task.q == 'y' or task.n == 0.5",
        ),
        ("a.tsv", "q\tn\nx\t1,5\n", "task.n == 1.5"),
        ("a.csv", "q,n\nx,007\n", "task.n is eq(7)"),
        ("a.csv", "q,n\nx,007\n", "[7] | select('eq', task.n) | list"),
        ("a.csv", "q,n\nx,True\n", "task.n == 'True'"),
    ];
    let quiet = cases.iter().filter(|(name, text, expression)| {
        let script = format!("{{{{ 1 if {expression} else 0 }}}}");
        replies(name, text, &script).is_ok_and(|replies| replies.contains(&"0".to_owned()))
    });
    let quiet: Vec<_> = quiet.collect();
    assert!(quiet.is_empty(), "{quiet:#?}");
}

#[test]
fn a_missing_field_names_the_row_and_the_columns() {
    let message = replies("a.csv", "question;Answer\nx;1\n", "{{ task.answer }}").unwrap_err();
    assert_contains(&message, &["did you mean `Answer`", "`question`"]);
    for (name, text, place) in [
        ("a.jsonl", "{\"q\": 1, \"a\": 2}\n\n{\"q\": 3}", "a.jsonl:3"),
        ("a.json", "[{\"q\": 1, \"a\": 2},\n{\"q\": 3}]", "a.json:2"),
    ] {
        let message = replies(name, text, "{{ task.a }}").unwrap_err();
        assert_contains(&message, &[place, "no field `a`, only [`q`]"]);
    }
    // Lines are counted as an editor shows them.
    let text = with_bom("q,a\n\"two\nlines\",1\n\nx,\n");
    let message = replies("a.csv", text, "{{ task.a }}").unwrap_err();
    assert_contains(&message, &["a.csv:5", "none"]);
    let parquet = fixture("datasets.parquet");
    let message = replies("a.parquet", parquet, "{{ task.meta.tags[0] }}").unwrap_err();
    assert_contains(&message, &["a.parquet, row 2"]);
}

#[test]
fn a_draw_fills_an_empty_cell() {
    let dir = dir_with_file(ECHO, "a.csv", "id,kind,n\n1,own,5\n2,,\n");
    let tasks = "tasks={ file = 'a.csv', draw = { kind = ['drawn'], n = [9] } }";
    for turn in dir.run("run", &[tasks]).turns {
        let task: Value = serde_json::from_str(turn["text"].as_str().unwrap()).unwrap();
        let expected = [
            json!({"id": 1, "kind": "own", "n": 5}),
            json!({"id": 2, "kind": "drawn", "n": 9}),
        ];
        assert!(expected.contains(&task), "{task}");
    }
}
