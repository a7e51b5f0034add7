//! The `sql` and `rex` tools.

use serde_json::Value;

use super::*;

#[test]
fn sql_shows_a_table_of_bounded_size() {
    let long = format!("t\n{}", "x".repeat(200));
    assert_replies(
        sql,
        &[
            ("select count(*) AS n from staff; -- all", "n\n44"),
            (
                "SELECT NULL a, 0.1 + 0.2 b, ';' c",
                "a | b | c\nNULL | 0.3 | ;",
            ),
            ("SELECT name FROM staff WHERE 0", "name"),
            ("SELECT name FROM staff LIMIT 3", "name\nAnna\nOmar\nLucy"),
            (
                "SELECT name FROM staff",
                "name\nAnna\nOmar\nLucy\n(more rows)",
            ),
            ("SELECT printf('%.300c', 'x') t", &long),
            ("SELECT zeroblob(2000000)", "error: string or blob too big"),
            ("SELECT wage FROM staff", "error: no such column: wage"),
            ("SELEC 1", "error: near \"SELEC\": syntax error"),
            (" ", "error: the query is empty"),
        ],
    );
}

#[test]
fn sql_shows_its_schema() {
    let queries = [
        "SELECT sql FROM sqlite_master",
        "PRAGMA table_info(staff)",
        "SELECT name FROM pragma_table_info('staff')",
    ];
    for reply in replies(&sql(&queries.map(Value::from))) {
        assert!(reply.contains("city"), "{reply}");
    }
}

#[test]
fn sql_changes_nothing() {
    let queries = [
        "DELETE FROM staff",
        "UPDATE staff SET age = 0 RETURNING age",
        "INSERT INTO staff VALUES ('a', 'b', 1)",
        "WITH t AS (SELECT 1) DELETE FROM staff",
        "DROP TABLE staff",
        "CREATE TEMP TABLE staff (age)",
        "ATTACH 'made.sqlite' AS made",
        "VACUUM INTO 'made.sqlite'",
        "PRAGMA writable_schema = ON",
        "PRAGMA case_sensitive_like = ON",
        "BEGIN",
        "SELECT 1; DELETE FROM staff",
        "SELECT 1; SELECT 2",
        "SELECT 1\0; DELETE FROM staff; SELECT wage",
        "-- only a comment",
        ";",
    ];
    // Each count is another text, and so another call, made after the attempt.
    let call = "f(task.x) ~ '@' ~ f('SELECT count(age) n FROM staff WHERE age -- ' ~ task.n)";
    let function = "{ tool = 'sql', file = 'shop.sqlite', timeout = 120 }";
    let dir = dir_with_function(function, call, &queries.map(Value::from));
    let before = dir.read("shop.sqlite");
    for (query, reply) in queries.iter().zip(replies(&dir)) {
        // SQLite stops reading at a NUL.
        let refused = reply.starts_with("error: ") || query.contains('\0');
        assert!(refused && reply.ends_with("@n\n44"), "{query}: {reply}");
    }
    assert!(dir.read("shop.sqlite") == before && !dir.path("made.sqlite").exists());
}

#[test]
fn a_slow_query_is_stopped_and_the_next_one_runs() {
    let function = "{ tool = 'sql', file = 'shop.sqlite', timeout = 0.2 }";
    let call = "f(task.x) ~ '@' ~ f('SELECT 1 n')";
    let dir = dir_with_function(function, call, &[json!(ENDLESS_QUERY)]);
    assert_eq!(replies(&dir), ["error: the query took over 200ms@n\n1"]);
}

#[test]
fn slow_queries_do_not_use_up_a_programs_time() {
    // The program's call goes out with queries that take longer in all than it may.
    let functions = "{ tool = 'sql', file = 'shop.sqlite', timeout = 0.5 }
        g = { command = ['sh', 'g.sh'], timeout = 3 }";
    let mut inputs = vec![json!(null); 8];
    inputs.extend((0..8).map(|n| json!(format!("{ENDLESS_QUERY} -- {n}"))));
    let dir = dir_with_function(functions, "f(task.x) if task.x else g() | length", &inputs);
    // An answer that is too long for one read.
    dir.write(
        "g.sh",
        r#"while read -r line; do printf '"%0300000d"\n' 0; done"#,
    );
    assert_eq!(replies(&dir)[0], "300000");
}

#[test]
fn rex_compares_tables() {
    let names = "SELECT name FROM staff";
    let pairs = "VALUES (1, 2), (2, 1), (3, 3)";
    let sorted = "SELECT name FROM staff Order\n By name";
    let cases = [
        // Duplicates count.
        (
            "SELECT DISTINCT city FROM staff",
            "SELECT city FROM staff",
            false,
        ),
        ("VALUES (1), (1), (2)", "VALUES (1), (2), (2)", false),
        // The columns' order and names do not, but their number and their pairing do.
        (
            "SELECT age a, name b FROM staff",
            "SELECT name, age FROM staff",
            true,
        ),
        ("SELECT name, age FROM staff", names, false),
        ("VALUES (1, 1), (2, 2), (3, 3)", pairs, false),
        (
            "VALUES (2, 1, 'a'), (1, 2, 'b')",
            "VALUES (1, 2, 'a'), (2, 1, 'b')",
            true,
        ),
        // The rows' order counts if the reference asks for one.
        (sorted, names, true),
        (names, sorted, false),
        ("SELECT name FROM staff ORDER BY 1", sorted, true),
        (
            sorted,
            "SELECT name FROM staff WHERE city != 'order by'",
            true,
        ),
        ("SELECT 0.1 + 0.2, 2.0", "SELECT 0.3, 2", true),
        ("SELECT 'NULL'", "SELECT NULL", false),
        ("SELECT 1 WHERE 0", "SELECT 2 WHERE 0", true),
        // A query that fails, or has too many rows, matches nothing.
        ("SELECT wage FROM staff", "SELECT 1 WHERE 0", false),
        ("DELETE FROM staff", "SELECT 1 WHERE 0", false),
        (
            "SELECT item FROM goods",
            "SELECT item FROM goods LIMIT 50",
            false,
        ),
    ];
    let replies = replies(&rex(&cases.map(|(query, wanted, _)| json!([query, wanted]))));
    assert_eq!(replies.len(), cases.len());
    for (case, reply) in cases.iter().zip(replies) {
        assert_eq!(reply == "same", case.2, "{case:?}");
    }
}

#[test]
fn rex_ignores_an_order_by_that_does_not_order_the_result() {
    let reference = "SELECT name FROM staff WHERE age < (SELECT age FROM staff ORDER BY age DESC)";
    let query = "SELECT name FROM staff WHERE age < (SELECT max(age) FROM staff) ORDER BY name";
    assert_eq!(replies(&rex(&[json!([query, reference])])), ["same"]);
}

#[test]
fn a_failing_reference_is_the_scenarios_mistake() {
    for (reference, cause) in [
        ("SELECT wage FROM staff", "no such column: wage"),
        ("SELECT item FROM goods", "more rows than `rows`"),
    ] {
        let message = rex(&[json!(["SELECT 1", reference])]).fails(2, &RUN_ARGS);
        assert!(
            message.contains(reference) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn sql_has_sqlites_mathematical_functions() {
    let query = "SELECT sqrt(16) a, pow(2, 10) b, floor(2.5) c, ceil(7) d, log(100) e, log(2, 8) f, \
        mod(7, 4) g, round(pi(), 2) h, sqrt(-1) IS NULL i, pow(NULL, 0) IS NULL j, ln('1') k";
    let table = "a | b | c | d | e | f | g | h | i | j | k\n4 | 1024 | 2 | 7 | 2 | 3 | 3 | 3.14 | 1 | 1 | 0";
    assert_replies(sql, &[(query, table)]);
}
