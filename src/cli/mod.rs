//! The command line.

mod admin_client;
mod cache;
mod check;
mod client_files;
mod control;
mod demo;
mod environment;
mod hooks;
mod identity;
mod java;
mod logging;
mod manual;
mod output;
mod run;
mod running;
mod serve;
mod shell;
mod surroundings;
mod table;
mod tail;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};

use output::{show, tell};

use crate::net::batching;
use crate::net::stream::BoxError;
use crate::settings::{Assignment, Crawled, MaxRate, Settings, Sources};
use crate::system;

const SUCCESS: i32 = 0;
const FAILURE: i32 = 1;
/// The status of a wrong flag or setting, as opposed to a failure while running.
const USAGE_ERROR: i32 = 2;

/// A sidecar sees all the cores of its node, and each thread costs memory.
const MAX_WORKERS: usize = 8;

/// A forward HTTP proxy that paces any scraper to what each site is willing to serve.
#[derive(Parser)]
#[command(
    version,
    after_help = "Any setting can also be a variable, such as POLITEPROXY_LISTEN or POLITEPROXY_DEFAULTS__MAX_RATE.\n\
                  A flag beats a variable, which beats the file. `politeproxy docs` has the manual."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<AnyCommand>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum AnyCommand {
    #[command(flatten)]
    WithSettings(Command),
    #[command(flatten)]
    Reference(Reference),
}

/// These read no settings, so they work while those are wrong.
#[derive(Subcommand)]
enum Reference {
    /// Print a page of the manual, or list the pages
    Docs {
        #[arg(value_parser = manual::names(), hide_possible_values = true)]
        page: Option<String>,
    },
    /// Print the JSON Schema of the settings file, for an editor
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Serve,
    /// Run a scraper through the proxy, and sum up each host
    ///
    /// Uses the running daemon. It starts a private one if there is none, or if a flag changes what
    /// a daemon does.
    Run {
        #[command(flatten)]
        crawled: Crawled,
        #[command(flatten)]
        lists: run::Lists,
        /// The scraper and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// For the Python package, which speaks to it on standard input and output
    #[command(hide = true)]
    Attach {
        /// The client that the parent uses
        program: String,
    },
    /// Print the variables that send a shell through the running daemon
    ///
    /// Use it as `eval "$(politeproxy env)"`, or in PowerShell as
    /// `politeproxy env | Invoke-Expression`.
    Env {
        #[arg(long, value_enum, default_value_t)]
        shell: shell::Shell,
    },
    /// Validate the settings; with a URL, show those in force for it and what gave each
    Check { url: Option<String> },
    /// Show the running daemon's hosts
    Status {
        /// Print every field, as JSON
        #[arg(long)]
        json: bool,
        /// Refresh every second
        #[arg(long)]
        watch: bool,
    },
    /// Follow the running daemon's requests: what each waited for, its attempts, and the site's
    /// limit headers
    Tail {
        /// Only the requests for this host
        #[arg(long)]
        host: Option<String>,
        /// Print one JSON line for each request, when it has ended
        #[arg(long)]
        json: bool,
    },
    /// Stop sending to a host
    Pause {
        host: String,
        /// Such as 90s or 2h [default: until resumed]
        #[arg(long = "for", value_name = "DURATION")]
        span: Option<String>,
    },
    /// Lift a pause that `pause` set, and a block
    Resume { host: String },
    /// Show or empty the pages that are kept on disk
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Make a key that signs requests (Web Bot Auth), or print what to publish for it
    #[command(subcommand)]
    Identity(identity::IdentityCommand),
    /// Exit with 0 if the daemon is ready
    Health,
    /// Crawl built-in rate-limited sites on loopback, directly and through the proxy
    Demo {
        /// Keep crawling afterwards, so that the status page and dashboards have something to show
        #[arg(long)]
        stay: bool,
        /// Only serve a practice site, for a scraper of your own to crawl [default port: 4292]
        #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "4292", conflicts_with = "stay")]
        site: Option<u16>,
    },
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
    /// The most requests a second to each host, such as 2 or 30/min, or to the hosts of a pattern,
    /// as in '*.example.com=2'. May be repeated. [default: 10]
    #[arg(long, global = true, value_name = "[HOST=]RATE")]
    max_rate: Vec<MaxRate>,
    /// Any setting, such as max_wait=60s or log.level=debug. May be repeated.
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Keep pages on disk for this long, such as 6h, whatever their sites say. With 0, ask each time
    /// whether they have changed
    #[arg(long, global = true, value_name = "DURATION")]
    cache: Option<String>,
    /// Answer from the pages on disk, whatever their age, and contact no site
    #[arg(long, global = true)]
    offline: bool,
    /// Delay, retry and cache nothing, refuse only what `deny` names, and report what would have
    /// been done
    #[arg(long, global = true, conflicts_with_all = ["cache", "offline"])]
    observe: bool,
    /// Record what sites send in a WARC file, such as crawl.warc.gz
    #[arg(long, global = true, value_name = "FILE")]
    warc: Option<String>,
    /// text or json [default: text]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<String>,
}

impl Reference {
    fn text(self) -> String {
        match self {
            Self::Docs { page } => manual::text(page.as_deref()),
            Self::Schema => format!("{:#}\n", crate::settings::schema()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "politeproxy", &mut script);
                String::from_utf8_lossy(&script).into()
            }
        }
    }
}

impl Flags {
    fn into_sources(self) -> Result<Sources, BoxError> {
        let mut max_rate = None;
        let mut host_rates = Vec::new();
        for MaxRate { hosts, rate } in self.max_rate {
            match hosts {
                Some(hosts) => host_rates.push((hosts, rate)),
                None => max_rate = Some(rate),
            }
        }
        let assignments = self.set.iter().map(|text| Assignment::parse(text));
        let flags = [
            ("listen", self.listen),
            ("admin", self.admin),
            ("state_dir", self.state_dir),
            ("defaults.max_rate", max_rate),
            ("defaults.cache", self.cache),
            ("offline", self.offline.then(|| "true".into())),
            ("defaults.observe", self.observe.then(|| "true".into())),
            ("warc", self.warc),
            ("log.format", self.log_format),
        ];
        let is_text = |(key, value): (OsString, OsString)| {
            Some((
                system::variable_name(key.to_str()?),
                value.into_string().ok()?,
            ))
        };
        Ok(Sources {
            assignments: assignments.collect::<Result<_, _>>()?,
            host_rates,
            file: self.config,
            flags: flags
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?)))
                .collect(),
            keywords: Vec::new(),
            environment: std::env::vars_os().filter_map(is_text).collect(),
        })
    }
}

/// Runs the `politeproxy` command with this process's arguments and environment, and gives its
/// exit status.
pub fn main() -> i32 {
    let cli = Cli::parse();
    let command = match cli.command {
        None => Command::Serve,
        Some(AnyCommand::WithSettings(command)) => command,
        Some(AnyCommand::Reference(reference)) => {
            show(reference.text());
            return SUCCESS;
        }
    };
    let (problem, status) = match read_settings(cli.flags, &command) {
        Ok((settings, sources)) => match perform(command, settings, &sources) {
            Ok(status) => return status,
            Err(error) => (error, FAILURE),
        },
        Err(error) => (error, USAGE_ERROR),
    };
    tell(problem);
    status
}

fn read_settings(flags: Flags, command: &Command) -> Result<(Settings, Sources), BoxError> {
    let mut sources = flags.into_sources()?;
    if let Command::Attach { .. } = command {
        sources.keywords = run::read_keywords()?;
    }
    let mut settings = Settings::load(&sources)?;
    if let Command::Run { crawled, .. } = command {
        settings.crawled.clone_from(crawled);
    }
    Ok((settings, sources))
}

fn perform(command: Command, settings: Settings, sources: &Sources) -> Result<i32, BoxError> {
    let runtime = runtime()?;
    let result = runtime.block_on(async {
        let admin = admin_client::AdminClient::new(&settings);
        match command {
            Command::Run { lists, command, .. } => {
                return run::run(settings, sources, &command, &lists).await;
            }
            Command::Serve => serve::serve(settings, sources).await,
            Command::Env { shell } => environment::print(&settings, sources, shell).await,
            Command::Check { url } => check::check(&settings, url.as_deref()),
            Command::Status { json, watch } => control::status(&admin, json, watch).await,
            Command::Tail { host, json } => tail::tail(&admin, host.as_deref(), json).await,
            Command::Pause { host, span } => control::pause(&admin, &host, span.as_deref()).await,
            Command::Resume { host } => control::resume(&admin, &host).await,
            Command::Cache(command) => cache::perform(command, &settings),
            Command::Identity(command) => identity::perform(command, &settings),
            Command::Health => admin.get("/readyz").await.map(drop).map_err(BoxError::from),
            Command::Attach { program } => run::attach(settings, sources, &program).await,
            Command::Demo {
                site: Some(port), ..
            } => demo::practice::serve(port).await,
            Command::Demo { stay, .. } => demo::demo(settings, sources, stay).await,
        }
        .map(|()| SUCCESS)
    });
    // A file that never answers must not hold up the exit.
    runtime.shutdown_background();
    logging::flush();
    result
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    use tokio::runtime::Builder;
    match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => {
            batching::enable();
            Builder::new_current_thread()
                .event_interval(batching::POLLS_PER_BATCH)
                .enable_all()
                .build()
        }
        cores => Builder::new_multi_thread()
            .worker_threads(cores.min(MAX_WORKERS))
            .enable_all()
            .build(),
    }
}
