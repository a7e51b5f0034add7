//! Pools that hold one item for each key.

use serde_json::{Value, json};

use crate::{assert_refused, load_with};

fn after(pool: &str, steps: &[&[Value]]) -> Result<Value, coevo_language::Error> {
    let scenario = format!("pools.p = {pool}\nroles.r.script = 'x'\nturns = [{{ role = 'r' }}]");
    let mut pools = load_with(&scenario, &[], &[])?.pools;
    for step in steps {
        let additions: Vec<_> = step.iter().map(|item| (0, item.clone())).collect();
        pools = pools.with_additions(additions.iter())?;
    }
    Ok(pools.to_json()["p"].take())
}

#[test]
fn a_running_mean_is_merged_in_order() {
    let pool = r#"{ key = "item.k", merge = "{'k': item.k, 'n': old.n + 1, 'q': old.q + (item.q - old.q) / (old.n + 1)}" }"#;
    let reward = |q: f64| json!({"k": "a", "n": 1, "q": q});
    let items = after(pool, &[&[reward(1.0), reward(0.0)], &[reward(1.0)]]).unwrap();
    assert_eq!(items.as_array().unwrap().len(), 1);
    assert_eq!(items[0]["n"], 3);
    assert!((items[0]["q"].as_f64().unwrap() - 2.0 / 3.0).abs() < 1e-12);
}

#[test]
fn an_update_renews_an_item_and_none_removes_it() {
    let items = ["a1", "b1", "a2", "c1"].map(Value::from);
    assert_eq!(
        after("{ key = 'item[0]', size = 2 }", &[&items]).unwrap(),
        json!(["a2", "c1"])
    );
    let toggle = "{ key = 'item[0]', merge = 'none' }";
    assert_eq!(after(toggle, &[&items]).unwrap(), json!(["b1", "c1"]));
    assert_eq!(
        after(toggle, &[&items, &["a3".into()]]).unwrap(),
        json!(["b1", "c1", "a3"])
    );
}

#[test]
fn a_key_must_exist_and_stay() {
    let items = ["a1", "a2"].map(Value::from);
    for (pool, cause) in [
        ("{ merge = 'old' }", "has no `key`"),
        ("{ key = 'old' }", "unknown name `old`"),
        ("{ key = 'none' }", "it is `none` for the item a1"),
        (
            "{ key = 'item[0]', merge = '\"b\"' }",
            "changes an item's key from a to b",
        ),
    ] {
        assert_refused(after(pool, &[&items]), "s.toml:1", cause);
    }
}
