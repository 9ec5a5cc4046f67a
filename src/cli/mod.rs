//! The command line.

mod logging;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::daemon;
use crate::settings::{Settings, Sources};
use crate::stream::BoxError;

/// The status of a wrong flag or setting, as opposed to a failure while running.
const USAGE_ERROR: u8 = 2;

/// A forward HTTP proxy that paces any scraper to what each site is willing to serve.
#[derive(Parser)]
#[command(
    version,
    after_help = "Any setting can also be a variable, such as POLITEPROXY_LISTEN or POLITEPROXY_DEFAULTS__MAX_RATE.\n\
                  A flag beats a variable, which beats the file."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Serve,
}

#[derive(Args)]
struct Flags {
    /// A TOML settings file
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where scrapers connect [default: 127.0.0.1:4290]
    #[arg(long, global = true, value_name = "ADDR")]
    listen: Option<String>,
    /// Where metrics and health are served [default: 127.0.0.1:4291]
    #[arg(long, global = true, value_name = "ADDR")]
    admin: Option<String>,
    /// Where the CA and other state are kept [default: the platform's usual place]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<String>,
    /// text or json [default: text]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<String>,
}

impl Flags {
    fn into_sources(self) -> Sources {
        let flags = [
            ("listen", self.listen),
            ("admin", self.admin),
            ("state_dir", self.state_dir),
            ("log.format", self.log_format),
        ];
        let is_text = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
            key.into_string().ok().zip(value.into_string().ok())
        };
        Sources {
            file: self.config,
            flags: flags.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
            environment: std::env::vars_os().filter_map(is_text).collect(),
        }
    }
}

/// Runs the `politeproxy` command with this process's arguments and environment.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let settings = match Settings::load(&cli.flags.into_sources()) {
        Ok(settings) => settings,
        Err(error) => {
            eprintln!("politeproxy: {error}");
            return USAGE_ERROR.into();
        }
    };
    let result = match cli.command.unwrap_or(Command::Serve) {
        Command::Serve => serve(settings),
    };
    result.map_or_else(
        |error| {
            eprintln!("politeproxy: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve(settings: Settings) -> Result<(), BoxError> {
    logging::start(&settings.log);
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(daemon::serve(settings));
    // A lookup that the system's resolver never finishes must not hold up the exit.
    runtime.shutdown_background();
    result
}
