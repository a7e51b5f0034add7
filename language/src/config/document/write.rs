//! Writing a document as TOML text.
//!
//! The toml crate's writer moves tables after plain values and drops the headers it can infer.
//! Either would change the meaning of an evaluation's `set`, in which both matter.

use super::node::{Data, Entries, Node};

impl Node {
    pub(crate) fn to_toml(&self) -> String {
        let mut text = String::new();
        if let Data::Table { entries, .. } = &self.data {
            write_table(entries, &[], &mut text);
        }
        text
    }

    pub(crate) fn to_inline_toml(&self) -> String {
        match &self.data {
            Data::Text(text) => toml::Value::from(text.as_str()).to_string(),
            Data::Integer(number) => number.to_string(),
            Data::Float(number) => toml::Value::from(*number).to_string(),
            Data::Boolean(value) => value.to_string(),
            Data::List(items) => {
                let items: Vec<_> = items.iter().map(Node::to_inline_toml).collect();
                format!("[{}]", items.join(", "))
            }
            Data::Table { entries, .. } => {
                let pairs: Vec<_> = entries.iter().map(|(k, node)| pair(k, node)).collect();
                format!("{{ {} }}", pairs.join(", "))
            }
        }
    }
}

fn write_table(entries: &Entries, path: &[&str], text: &mut String) {
    let mut sections = String::new();
    for (key, node) in entries {
        let inner = [path, &[key]].concat();
        match &node.data {
            Data::Table { entries, .. } if has_header(&inner) => {
                let mut body = String::new();
                write_table(entries, &inner, &mut body);
                // A table that holds only other tables needs no header of its own.
                if !body.starts_with("\n[") {
                    sections += &format!("\n[{}]\n", dotted(&inner));
                }
                sections += &body;
            }
            Data::List(turns) if inner.iter().all(|key| *key == "turns") => {
                for turn in turns {
                    sections += &format!("\n[[{}]]\n", dotted(&inner));
                    if let Data::Table { entries, .. } = &turn.data {
                        write_table(entries, &inner, &mut sections);
                    }
                }
            }
            _ => *text += &format!("{}\n", pair(key, node)),
        }
    }
    *text += &sections;
}

/// Whether the table at `path` is written under a `[header]`, and not inline.
fn has_header(path: &[&str]) -> bool {
    matches!(
        path,
        [_] | ["evals", _, _]
            | [
                "models" | "policies" | "roles" | "tasks" | "evals" | "pools" | "functions",
                _
            ]
    )
}

fn pair(key: &str, node: &Node) -> String {
    format!("{} = {}", dotted(&[key]), node.to_inline_toml())
}

/// A dotted key, with quotes round each part that needs them.
pub(crate) fn dotted(key: &[impl AsRef<str>]) -> String {
    let bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let parts = key.iter().map(AsRef::as_ref).map(|part| {
        if !part.is_empty() && part.chars().all(bare) {
            return part.to_owned();
        }
        let escaped = part.chars().map(|c| match c {
            '"' | '\\' => format!("\\{c}"),
            c if c.is_control() => format!("\\u{:04x}", u32::from(c)),
            c => c.to_string(),
        });
        format!("\"{}\"", escaped.collect::<String>())
    });
    parts.collect::<Vec<_>>().join(".")
}
