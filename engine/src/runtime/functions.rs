//! Starting and calling the scenario's functions.

use coevo_agents::{
    Mcp, Pooling, ProcessConfig, Program, Python, PythonLimits, Session, Sql, StderrSink, Tool,
    catch_panic,
};
use coevo_language::{Function, Scenario, SearchIndex};

use super::program_logs::ProgramLogs;
use crate::setup::NativeFunction;
use crate::{Error, Plan, Result};

/// The functions in the scenario's order. Their processes end when this is dropped.
pub(crate) struct Functions(Vec<Callee>);

enum Callee {
    Tool(Box<Tool>),
    Native(NativeFunction),
}

impl Callee {
    async fn call(
        &self,
        arguments: &str,
        session: &Session,
    ) -> coevo_agents::Result<serde_json::Value> {
        match self {
            Self::Tool(tool) => tool.call(arguments, session).await,
            Self::Native(function) => catch_panic(|| {
                let arguments: Vec<_> = serde_json::from_str(arguments).unwrap_or_default();
                function(&arguments).map_err(coevo_agents::Error::Failure)
            }),
        }
    }
}

/// The error for a `native` key that no Rust program has answered.
pub(crate) fn not_given(scenario: &Scenario, key: &[&str]) -> Error {
    scenario
        .error_at(
            key,
            "this is `native`, so only the Rust program that gives it can play the scenario",
        )
        .into()
}

pub(crate) fn process_config(
    program: &coevo_language::ProgramSettings,
    log: StderrSink,
) -> ProcessConfig {
    let coevo_language::ProgramSettings {
        command,
        folder,
        timeout,
        env,
    } = program.clone();
    ProcessConfig {
        command,
        folder,
        timeout,
        env,
        log,
    }
}

impl Functions {
    pub async fn start(plan: &Plan<'_>, logs: &ProgramLogs) -> Result<Self> {
        let mut functions = Vec::new();
        for (name, function) in &plan.scenario.functions {
            functions.push(start(plan, name, function, logs).await?);
        }
        Ok(Self(functions))
    }

    pub async fn call(
        &self,
        scenario: &Scenario,
        function: usize,
        arguments: &str,
        session: &Session,
    ) -> Result<serde_json::Value> {
        let result = self.0[function].call(arguments, session).await;
        result
            .map_err(|error| function_error(scenario, &scenario.functions.keys()[function], error))
    }

    /// Ends a session's state with a function, if that keeps any.
    pub async fn close(
        &self,
        scenario: &Scenario,
        function: usize,
        session: &Session,
    ) -> Result<()> {
        let Callee::Tool(tool) = &self.0[function] else {
            return Ok(());
        };
        let name = &scenario.functions.keys()[function];
        (tool.close(session).await).map_err(|error| function_error(scenario, name, error))
    }

    /// The tools that the function lists, if it is an MCP server.
    pub(super) fn mcp_tools(&self, function: usize) -> &[serde_json::Value] {
        match &self.0[function] {
            Callee::Tool(tool) if let Tool::Mcp(server) = &**tool => server.tools(),
            _ => &[],
        }
    }

    /// Fails if a line that some program printed by mistake may have been taken for an answer.
    pub async fn check_for_stray_lines(&self, scenario: &Scenario) -> Result<()> {
        for (callee, name) in self.0.iter().zip(scenario.functions.keys()) {
            if let Callee::Tool(tool) = callee
                && let Tool::Program(program) = &**tool
            {
                program
                    .check_for_stray_lines()
                    .await
                    .map_err(|error| function_error(scenario, name, error))?;
            }
        }
        Ok(())
    }
}

async fn start(
    plan: &Plan<'_>,
    name: &str,
    function: &Function,
    logs: &ProgramLogs,
) -> Result<Callee> {
    let tool = match function {
        Function::Native => {
            let given = plan.natives.functions.get(name).cloned();
            return given
                .map(Callee::Native)
                .ok_or_else(|| not_given(plan.scenario, &["functions", name]));
        }
        Function::Program {
            program,
            processes,
            state: true,
        } => Ok(Tool::environment(
            process_config(program, logs.sink(name)),
            *processes,
        )),
        Function::OpenEnv {
            url,
            timeout,
            sessions,
        } => Tool::openenv(url, *timeout, *sessions),
        Function::Pooling(_) => Pooling::start(plan.pooling_models[name].clone())
            .await
            .map(Tool::Pooling),
        Function::Program {
            program, processes, ..
        } => {
            Program::start(process_config(program, logs.sink(name)), *processes).map(Tool::Program)
        }
        Function::Mcp {
            program,
            concurrency,
            shared,
        } => {
            let server = Mcp::start(
                process_config(program, logs.sink(name)),
                *concurrency,
                *shared,
            )
            .await;
            server.map(Box::new).map(Tool::Mcp)
        }
        Function::Calculator => Ok(Tool::Calculator),
        Function::Search { documents, results } => {
            let index = SearchIndex::new(documents.texts()?);
            let results = *results;
            Ok(Tool::Search(Box::new(move |query| {
                index.best(query, results)
            })))
        }
        Function::Sql {
            database,
            rex,
            rows,
            timeout,
        } => {
            let tool = if *rex { Tool::Rex } else { Tool::Sql };
            Sql::open(database.bytes(), *rows, *timeout).map(tool)
        }
        &Function::Python {
            ref interpreter,
            isolate,
            timeout,
            memory,
            output,
            processes,
            state,
        } => {
            let limits = PythonLimits {
                timeout,
                memory_mib: memory,
                output_bytes: output,
                processes,
            };
            Python::start(interpreter, isolate, limits)
                .await
                .map(if state {
                    Tool::stateful_python
                } else {
                    Tool::Python
                })
        }
    };
    let tool = tool.map_err(|error| function_error(plan.scenario, name, error))?;
    Ok(Callee::Tool(Box::new(tool)))
}

/// Names the function in its error. If the scenario is at fault, the error also points at its line.
fn function_error(scenario: &Scenario, name: &str, error: coevo_agents::Error) -> Error {
    let cause = format!("function `{name}`: {error}");
    match error {
        coevo_agents::Error::Input(_) => scenario.error_at(&["functions", name], cause).into(),
        _ => Error::Failure(cause),
    }
}
