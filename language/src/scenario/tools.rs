//! Functions as tools that a model calls itself: what each tells the model about itself.

use std::slice;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::functions::Function;
use crate::config::{FunctionConfig, Setting, forbid};
use crate::error::{Error, unknown};

const TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "array", "object"];

/// A function that a turn offers to its role.
#[derive(Clone, Debug)]
pub struct OfferedFunction {
    /// Its index in the scenario.
    pub function: usize,
    /// As OpenAI's API has it. The function's arguments are in the order of its properties. An MCP
    /// server has none here, because it lists its own tools once it runs.
    pub definition: Option<Value>,
}

/// By name, each function as a tool, or else why it is none.
pub(crate) type Offers = IndexMap<String, Result<Option<Value>, &'static str>>;

pub(super) fn compile(
    name: &str,
    function: &Function,
    config: &FunctionConfig,
) -> Result<Result<Option<Value>, &'static str>, Error> {
    let built_in = match function {
        Function::Mcp { .. } => return Ok(Ok(None)),
        Function::Sql { rex: true, .. } | Function::Pooling(_) => {
            return Ok(Err("it is a judge, and not a tool"));
        }
        Function::Calculator => Some(("Evaluates an arithmetic expression.", "expression")),
        Function::Search { .. } => Some(("Finds the documents that best match a query.", "query")),
        Function::Sql { .. } => Some(("Runs a SQLite query.", "query")),
        Function::Python { .. } => Some(("Runs Python code, and returns what it prints.", "code")),
        Function::Program { .. } | Function::OpenEnv { .. } | Function::Native => None,
    };
    let description = config.description.optional()?;
    let Some(description) = description.or(built_in.map(|(text, _)| text.to_owned())) else {
        forbid(&[&config.parameters], "the function has no `description`")?;
        return Ok(Err("it has no `description`"));
    };
    let mut properties = Map::new();
    if let Some((_, parameter)) = built_in {
        properties.insert(parameter.to_owned(), json!({"type": "string"}));
    }
    for (parameter, setting) in config.parameters.entries()? {
        let schema = match setting.node()?.to_json() {
            schema @ Value::Object(_) => {
                let types = schema.get("type").into_iter();
                let mut types = types
                    .flat_map(|one| one.as_array().map_or(slice::from_ref(one), Vec::as_slice));
                if let Some(other) =
                    types.find(|&one| one != "null" && !TYPES.iter().any(|known| one == known))
                {
                    return Err(setting.error(unknown(
                        "type",
                        other.as_str().unwrap_or_default(),
                        TYPES,
                    )));
                }
                schema
            }
            _ => json!({"type": TYPES[setting.choice("type", &TYPES)?]}),
        };
        properties.insert(parameter, schema);
    }
    let required = properties
        .iter()
        .filter(|(_, schema)| schema.get("default").is_none());
    let required = Vec::from_iter(required.map(|(name, _)| name));
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    let function = json!({"name": name, "description": description, "parameters": parameters});
    Ok(Ok(Some(json!({"type": "function", "function": function}))))
}

/// Compiles a turn's `tools`.
pub(crate) fn offered(
    list: &Setting<Vec<String>>,
    offers: &Offers,
) -> Result<Vec<OfferedFunction>, Error> {
    let mut offered = Vec::<OfferedFunction>::new();
    for item in list.items("the names of functions")? {
        let name = item.reference("function", offers)?;
        let function = offers.get_index_of(&name).unwrap_or_default();
        if offered.iter().any(|other| other.function == function) {
            return Err(item.error(format!("`{name}` is listed twice")));
        }
        let definition = offers[function].clone();
        let definition =
            definition.map_err(|why| item.error(format!("a model cannot call `{name}`: {why}")))?;
        offered.push(OfferedFunction {
            function,
            definition,
        });
    }
    Ok(offered)
}
