//! An interpreter that keeps its variables and its files from one call to the next.

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};

use super::interpreter::{Python, Started, check_code, describe_failure};
use crate::Result;
use crate::process::with_timeout;
use crate::tools::output::{ToolOutput, argument_text, to_value};
use crate::tools::session::{Attempt, Stateful};

/// An interpreter may use as much processor time as this many calls that each take the whole `timeout`.
/// That also ends a thread that the code has left running.
const CALLS_OF_PROCESSOR_TIME: u32 = 32;
/// Comes between what a call printed and its outcome, which is the rest of that line.
const END: &[u8] = b"\0coevo\0";

/// Runs each line of its input, which is the JSON of some code.
const LOOP: &str = r"
def serve():
    import json, os, sys, traceback, types
    requests, out = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open('/dev/null', os.O_RDONLY), 0)
    # unittest and pickle look for the code's classes in this module.
    sys.modules['__main__'] = types.ModuleType('__main__')
    variables = vars(sys.modules['__main__'])
    for line in requests:
        # `exit()` closes this.
        sys.stdin, error = open('/dev/null'), None
        try:
            exec(compile(json.loads(line), 'code', 'exec'), variables)
        except SystemExit as exit:
            error = str(exit.code) if exit.code else None
        except BaseException as raised:
            error = traceback.format_exception_only(type(raised), raised)[-1].strip()
        os.write(out, b'\0coevo\0' + json.dumps(error and error[:10000]).encode() + b'\n')
serve()";
const MAX_OUTCOME_BYTES: usize = 1 << 17;

pub(in crate::tools) struct StatefulPython(pub Python);

impl StatefulPython {
    /// The interpreter is started by the first call, and again by the first after it has been ended.
    async fn run(&self, interpreter: &mut Option<Started>, code: &str) -> Result<ToolOutput> {
        let limits = self.0.limits;
        let mut started = match interpreter.take() {
            Some(started) => started,
            None => self
                .0
                .spawn(LOOP, limits.timeout * CALLS_OF_PROCESSOR_TIME)?,
        };
        let exchange = exchange(
            &mut started.stdin,
            &mut started.stdout,
            code,
            limits.output_bytes,
        );
        let cause = match with_timeout(limits.timeout, exchange).await {
            Some(Ok(Some(output))) => {
                *interpreter = Some(started);
                return Ok(output);
            }
            Some(Ok(None)) => format!("it printed over {} bytes", limits.output_bytes),
            Some(Err(_)) => describe_failure(started.child, limits.output_bytes).await,
            None => format!("it took over {:?}", limits.timeout),
        };
        Ok(Err(format!("{cause}, so its variables and files are lost")))
    }
}

/// Returns `None` as soon as the code has printed too much.
async fn exchange(
    stdin: &mut ChildStdin,
    stdout: &mut ChildStdout,
    code: &str,
    max_output: usize,
) -> std::io::Result<Option<ToolOutput>> {
    stdin
        .write_all(format!("{}\n", Value::from(code)).as_bytes())
        .await?;
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(1 << 16);
        if stdout.read_buf(&mut bytes).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        let end = bytes.windows(END.len()).position(|window| window == END);
        let printed = end.unwrap_or(bytes.len().saturating_sub(END.len()));
        if printed > max_output || bytes.len() > max_output + MAX_OUTCOME_BYTES {
            return Ok(None);
        }
        if let Some(end) = end.filter(|_| bytes.ends_with(b"\n")) {
            let mut outcome =
                serde_json::Deserializer::from_slice(&bytes[end + END.len()..]).into_iter();
            let error: Option<String> = outcome.next().and_then(std::result::Result::ok).flatten();
            return Ok(Some(match error {
                Some(error) => Err(error.chars().take(max_output).collect()),
                None => Ok(String::from_utf8_lossy(&bytes[..end]).trim_end().to_owned()),
            }));
        }
    }
}

impl Stateful for StatefulPython {
    type Instance = Option<Started>;
    const IS_ENVIRONMENT: bool = false;

    async fn start(&self) -> Attempt<Self::Instance> {
        Ok(None)
    }

    async fn call(&self, interpreter: &mut Self::Instance, arguments: &str) -> Attempt<Value> {
        let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
        let code = argument_text(&arguments[0]);
        Ok(to_value(match check_code(&code) {
            Ok(()) => self.run(interpreter, &code).await?,
            Err(cause) => Err(cause),
        }))
    }

    async fn close(&self, _: Self::Instance) -> Result<Option<Self::Instance>> {
        Ok(None)
    }
}
