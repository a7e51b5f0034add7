//! `coevo serve`: a run's roles behind OpenAI's API.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Error, Result, ServeOptions, Serving, serve};

use super::common::{CommonArgs, open_run};
use super::step::Step;
use crate::progress::Progress;

#[derive(Args)]
pub struct ServeArgs {
    /// A run folder
    run: PathBuf,
    /// The port, or 0 for any that is free
    #[arg(long, value_name = "N", default_value_t = 8000)]
    port: u16,
    /// The IP address to listen on. Any but localhost needs --key-env
    #[arg(long, value_name = "ADDRESS", default_value = "localhost", value_parser = parse_host)]
    host: IpAddr,
    /// The environment variable that holds the key which every request must have
    #[arg(long, value_name = "NAME")]
    key_env: Option<String>,
    /// The most requests that are waiting or being answered. More get status 429
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..=1024))]
    max_requests: u16,
    /// Step 0, a snapshot, a checkpoint or `best` [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<Step>,
    #[command(flatten)]
    common: CommonArgs,
}

fn parse_host(text: &str) -> std::result::Result<IpAddr, String> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => (text.parse())
            .map_err(|_| "expected localhost, or an IP address such as 0.0.0.0".to_owned()),
    }
}

pub fn execute(args: ServeArgs, progress: &Progress) -> Result<String> {
    let (run, scenario) = open_run(&args.run, &args.common.set)?;
    let options = ServeOptions {
        step: Step::number(args.step, Some(&run), progress)?,
        device: &args.common.device,
        address: (args.host, args.port).into(),
        key: args.key_env.as_deref().map(read_key).transpose()?,
        max_requests: args.max_requests.into(),
    };
    let announce = |Serving {
                        address,
                        step,
                        roles,
                    }: Serving| {
        let roles = roles.join(", ");
        let _ = writeln!(
            std::io::stdout(),
            "Serving {roles} of step {step} at http://{address}/v1"
        );
    };
    serve(&run, &scenario, options, &progress.observer(None), announce)?;
    Ok(String::new())
}

fn read_key(variable: &str) -> Result<String> {
    // The message leaves the name out, because it may be the key itself, given by mistake.
    match std::env::var(variable).unwrap_or_default().trim() {
        "" => Err(Error::Input(
            "--key-env takes the name of an environment variable, and that one is not set"
                .to_owned(),
        )),
        key => Ok(key.to_owned()),
    }
}
