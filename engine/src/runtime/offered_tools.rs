//! The functions that a turn offers to its model, as tools that it calls by name with named arguments.

use std::collections::HashMap;
use std::sync::Arc;

use coevo_agents::{ToolCall, ToolChoice, Tools};
use coevo_language::{Function, OfferedFunction, Scenario};
use serde_json::{Map, Value, json};

use super::functions::Functions;
use crate::Result;
use crate::error::list;

pub(crate) struct OfferedTools {
    pub tools: Arc<Tools>,
    /// By a tool's name, its index in `tools` and that of its function in the scenario.
    indices: HashMap<String, (usize, usize)>,
}

impl OfferedTools {
    pub fn new(
        offered: &[OfferedFunction],
        functions: &Functions,
        scenario: &Scenario,
    ) -> Result<Self> {
        let mut definitions = Vec::new();
        let mut indices = HashMap::new();
        for &OfferedFunction {
            function,
            ref definition,
        } in offered
        {
            let listed = functions.mcp_tools(function).iter().map(|tool| {
                let description = tool["description"].as_str().unwrap_or_default();
                let function = json!({"name": tool["name"], "description": description, "parameters": tool["schema"]});
                json!({"type": "function", "function": function})
            });
            for definition in definition.clone().into_iter().chain(listed) {
                let name = definition["function"]["name"].as_str().unwrap_or_default();
                if indices
                    .insert(name.to_owned(), (definitions.len(), function))
                    .is_some()
                {
                    let key = ["functions", &scenario.functions.keys()[function]];
                    let cause = format!("a turn's `tools` have two that are named `{name}`");
                    return Err(scenario.error_at(&key, cause).into());
                }
                definitions.push(definition);
            }
        }
        let choice = ToolChoice::Auto;
        let tools = Arc::new(Tools {
            definitions,
            choice,
        });
        Ok(Self { tools, indices })
    }

    pub fn functions(&self) -> impl Iterator<Item = usize> {
        self.indices.values().map(|&(_, function)| function)
    }

    /// The function to call and its arguments as a JSON array. The error is for the model: a program
    /// that was given the wrong arguments might crash, which would end the run.
    pub fn resolve(
        &self,
        call: &ToolCall,
        scenario: &Scenario,
    ) -> std::result::Result<(usize, String), String> {
        let ToolCall { name, arguments } = call;
        let definitions = &self.tools.definitions;
        let Some(&(index, function)) = self.indices.get(name) else {
            let names = definitions
                .iter()
                .filter_map(|tool| tool["function"]["name"].as_str());
            return Err(format!(
                "no tool is named `{name:.100}`; there are: {}",
                list(names)
            ));
        };
        let properties = &definitions[index]["function"]["parameters"]["properties"];
        let in_order = || in_order(arguments, properties);
        let arguments = match &scenario.functions[function] {
            Function::Mcp { .. } => json!([name, arguments]),
            Function::OpenEnv { .. } => {
                let names = properties.as_object().into_iter().flat_map(Map::keys);
                json!(["step", Map::from_iter(names.cloned().zip(in_order()?))])
            }
            Function::Program { state: true, .. } => {
                [vec!["step".into()], in_order()?].concat().into()
            }
            _ => in_order()?.into(),
        };
        Ok((function, arguments.to_string()))
    }
}

/// The arguments in the order of the schema's `properties`, with the `default` of any that is left out.
fn in_order(arguments: &Value, properties: &Value) -> std::result::Result<Vec<Value>, String> {
    let mut given = arguments.as_object().into_iter().flatten();
    if let Some((name, _)) = given.find(|(name, _)| properties.get(name).is_none()) {
        let names = properties
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys());
        return Err(format!(
            "the tool takes no `{name:.100}`; it takes: {}",
            list(names)
        ));
    }
    let argument = |(name, schema): (&String, &Value)| {
        let Some(value) = arguments.get(name) else {
            let default = schema.get("default").cloned();
            return default.ok_or_else(|| format!("the argument `{name}` is missing"));
        };
        let has_type = has_type(value, &schema["type"]);
        match schema["enum"].as_array() {
            _ if !has_type => Err(format!("`{name}` must be of type {}", schema["type"])),
            Some(allowed) if !allowed.contains(value) => {
                Err(format!("`{name}` must be one of {}", schema["enum"]))
            }
            _ => Ok(value.clone()),
        }
    };
    properties
        .as_object()
        .into_iter()
        .flatten()
        .map(argument)
        .collect()
}

/// `expected` is a schema's `type`: a name, a list of names, or nothing.
fn has_type(value: &Value, expected: &Value) -> bool {
    if let Some(types) = expected.as_array() {
        return types.iter().any(|one| has_type(value, one));
    }
    match expected.as_str() {
        Some("string") => value.is_string(),
        Some("number") => value.is_number(),
        Some("integer") => value.is_i64() || value.is_u64(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        Some("null") => value.is_null(),
        _ => true,
    }
}
