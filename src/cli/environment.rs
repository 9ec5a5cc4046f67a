//! The variables that send a scraper through a daemon, and the files that they name.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::output::{show, tell};
use super::running::Running;
use super::shell::Shell;
use super::surroundings::{POINTER_VARIABLE, Surroundings};
use super::{client_files, hooks, java};
use crate::net::stream::BoxError;
use crate::settings::exit::Credentials;
use crate::settings::{Settings, Sources};
use crate::system;
use crate::tls::{self, BUNDLE_VARIABLES, Roots};
use crate::util::files::{self, Readers};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const WGET_MARK: &str = "# Added by politeproxy";

pub type Variables = Vec<(&'static str, String)>;

/// Where a scraper is to send its requests.
pub struct Entrance<'a> {
    pub address: SocketAddr,
    pub login: Option<&'a Credentials>,
    /// The UDP port to which hooks report the scraper's connections.
    pub watch_port: Option<u16>,
}

/// What the settings say of a scraper's variables.
pub struct ScraperSettings {
    state_dir: PathBuf,
    has_hooks: bool,
    max_wait: Duration,
}

impl ScraperSettings {
    pub fn of(settings: &Settings) -> Self {
        Self {
            state_dir: settings.state_dir.clone(),
            has_hooks: settings.hooks,
            max_wait: settings.rules.default_max_wait(),
        }
    }
}

/// `env`
pub async fn print(settings: &Settings, sources: &Sources, shell: Shell) -> Result<(), BoxError> {
    if sources.asks_more_of_a_daemon() {
        return Err("these flags do not reach the running daemon; give them to `serve`, or use `politeproxy run`".into());
    }
    let around = Surroundings::look(settings, sources, "").await?;
    let daemon = Running::read(&around.admin(settings).without_strangers()).await?;
    daemon
        .check_route(settings)
        .map_err(|problem| format!("{problem}; start it with the same"))?;
    if let Some((problem, cure)) = around.shortfall(&daemon) {
        return Err(format!(
            "the running daemon {problem}; {cure}, unset that, or use `politeproxy run`"
        )
        .into());
    }
    around.explain_route(&daemon.info.default_pool);
    let entrance = Entrance {
        address: daemon.proxy_address(),
        login: None,
        watch_port: None,
    };
    for (name, value) in variables(&daemon, &entrance, &ScraperSettings::of(settings), sources)? {
        show(shell.assignment(name, &value));
    }
    if around.login.is_some() {
        tell(
            "this proxy needs credentials, which are never printed; put user:password@ in the proxy URLs, or use `politeproxy run`",
        );
    }
    Ok(())
}

/// NO_PROXY and ALL_PROXY are left as the user has them.
pub fn variables(
    daemon: &Running,
    entrance: &Entrance<'_>,
    settings: &ScraperSettings,
    sources: &Sources,
) -> Result<Variables, BoxError> {
    let state_dir = &settings.state_dir;
    system::files::guard_new_folder(state_dir);
    let mut variables: Variables = PROXY_VARIABLES.map(|name| (name, entrance.url())).into();
    variables.push((
        POINTER_VARIABLE,
        serde_json::to_string(&daemon.pointer(entrance.address))?,
    ));
    variables.push(("NODE_USE_ENV_PROXY", "1".into()));
    variables.push(("PERL_LWP_ENV_PROXY", "1".into()));

    let certificate = String::from_utf8_lossy(&daemon.ca_pem).into_owned();
    // The daemon's own bundle has the roots that it was given too, but it may be in another
    // container.
    let (bundle, bundle_path) = match files::read_text(Path::new(&daemon.info.ca_bundle)) {
        Ok(bundle) if bundle.starts_with(&certificate) => (bundle, daemon.info.ca_bundle.clone()),
        _ => {
            let bundle = format!("{certificate}{}", Roots::load(&[])?.to_pem());
            let path = keep(state_dir, "pem", bundle.as_bytes())?;
            (bundle, path)
        }
    };
    for name in BUNDLE_VARIABLES {
        let path = match tls::users_bundle(name, &sources.environment) {
            Some(own) if own.starts_with(&certificate) => keep(state_dir, "pem", own.as_bytes())?,
            Some(own) => keep(state_dir, "pem", format!("{certificate}{own}").as_bytes())?,
            None => bundle_path.clone(),
        };
        variables.push((name, path));
    }

    let wgetrc = format!(
        "{}\n{WGET_MARK}\nca_certificate = {bundle_path}\n",
        users_wgetrc()
    );
    variables.push(("WGETRC", keep(state_dir, "wgetrc", wgetrc.as_bytes())?));
    let trust_store = keep(state_dir, "jks", &java::trust_store(&bundle))?;
    variables.push((
        java::VARIABLE,
        java::options(entrance.address, &trust_store),
    ));
    if settings.has_hooks {
        let facts = hooks::Facts {
            proxy: entrance.address,
            bundle: bundle_path,
            ca_key: tls::key_hash(&daemon.ca_pem).ok_or("the daemon's CA cannot be read")?,
            max_wait: settings.max_wait.as_secs_f64(),
            watch_port: entrance.watch_port,
        };
        variables.extend(hooks::variables(&facts, state_dir, &sources.environment)?);
    } else {
        variables.extend(hooks::turned_off(&sources.environment));
    }
    Ok(variables)
}

impl Entrance<'_> {
    fn url(&self) -> String {
        let Some(Credentials { user, password }) = self.login else {
            return format!("http://{}", self.address);
        };
        let user = utf8_percent_encode(user.expose(), NON_ALPHANUMERIC);
        let password = utf8_percent_encode(password.expose(), NON_ALPHANUMERIC);
        format!("http://{user}:{password}@{}", self.address)
    }
}

fn keep(state_dir: &Path, extension: &str, contents: &[u8]) -> Result<String, BoxError> {
    // A user's wgetrc may hold a password.
    let readers = if extension == "wgetrc" {
        Readers::Owner
    } else {
        Readers::Everyone
    };
    let name = files::named_after(contents, extension);
    client_files::keep(&state_dir.join(name), contents, readers)
}

/// WGETRC takes the place of the user's own file, so ours begins with that.
fn users_wgetrc() -> String {
    let path = std::env::var_os("WGETRC")
        .map(Into::into)
        .or_else(|| Some(dirs::home_dir()?.join(".wgetrc")));
    let text = path
        .and_then(|path| files::read_text(&path).ok())
        .unwrap_or_default();
    text.split(WGET_MARK)
        .next()
        .unwrap_or_default()
        .trim_end()
        .into()
}
