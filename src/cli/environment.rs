//! The variables that send a scraper through a daemon, and the files that they name.

use std::net::SocketAddr;
use std::path::Path;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::admin_client::{AdminClient, reachable};
use super::{show, tell, trust_store};
use crate::admin::DaemonInfo;
use crate::net::stream::BoxError;
use crate::settings::{Secret, Settings};
use crate::tls::Roots;
use crate::util::files::{self, Readers};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const BUNDLE_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"];
const WGET_MARK: &str = "# Added by politeproxy";

pub type Variables = Vec<(&'static str, String)>;

/// `env`
pub async fn print(admin: &AdminClient, settings: &Settings) -> Result<(), BoxError> {
    let info = admin.json(Method::GET, "/api/info").await?;
    for (name, value) in variables(admin, &info, &settings.state_dir, None).await? {
        show(format!("export {name}='{}'\n", value.replace('\'', r"'\''")));
    }
    if !settings.access.users.is_empty() {
        tell(
            "this proxy needs credentials, which are never printed; put user:password@ in the proxy URLs, or use `politeproxy run`",
        );
    }
    Ok(())
}

/// NO_PROXY is left as the user has it.
pub async fn variables(
    admin: &AdminClient,
    info: &DaemonInfo,
    state_dir: &Path,
    login: Option<&(String, Secret)>,
) -> Result<Variables, BoxError> {
    let proxy = if info.listen.ip().is_unspecified() {
        SocketAddr::new(admin.address.ip(), info.listen.port())
    } else {
        reachable(info.listen)
    };
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let login =
        login.map(|(user, password)| format!("{}:{}@", encode(user), encode(password.expose()))).unwrap_or_default();

    let certificate = String::from_utf8_lossy(&admin.get("/ca.pem").await?).into_owned();
    // The daemon's own bundle has the roots that it was given too, but it may be in another container.
    let own_bundle =
        files::read_text(Path::new(&info.ca_bundle)).ok().filter(|bundle| bundle.starts_with(&certificate));
    let bundle = match &own_bundle {
        Some(bundle) => bundle.clone(),
        None => certificate + &Roots::load(&[])?.to_pem(),
    };
    let bundle_path =
        if own_bundle.is_some() { info.ca_bundle.clone() } else { keep(state_dir, "pem", bundle.as_bytes())? };
    let wgetrc = format!("{}\n{WGET_MARK}\nca_certificate = {bundle_path}\n", users_wgetrc());
    let java = java_options(proxy, &keep(state_dir, "jks", &trust_store::from_pem(&bundle))?);

    let mut variables: Variables = PROXY_VARIABLES.map(|name| (name, format!("http://{login}{proxy}"))).into();
    variables.extend(BUNDLE_VARIABLES.map(|name| (name, bundle_path.clone())));
    variables.extend([
        ("NODE_USE_ENV_PROXY", "1".into()),
        ("WGETRC", keep(state_dir, "wgetrc", wgetrc.as_bytes())?),
        ("JAVA_TOOL_OPTIONS", java),
    ]);
    Ok(variables)
}

fn keep(state_dir: &Path, extension: &str, contents: &[u8]) -> Result<String, BoxError> {
    let path = std::path::absolute(state_dir.join(files::named_after(contents, extension)))?;
    if !path.exists() {
        // A user's wgetrc may hold a password.
        let readers = if extension == "wgetrc" { Readers::Owner } else { Readers::Everyone };
        files::write_atomically(&path, contents, readers)
            .map_err(|error| format!("cannot write {}: {error}; name a writable --state-dir", path.display()))?;
    }
    Ok(path.to_str().ok_or("the state directory's path is not UTF-8; name another with --state-dir")?.into())
}

/// WGETRC takes the place of the user's own file, so ours begins with that.
fn users_wgetrc() -> String {
    let path = std::env::var_os("WGETRC").map(Into::into).or_else(|| Some(dirs::home_dir()?.join(".wgetrc")));
    let text = path.and_then(|path| files::read_text(&path).ok()).unwrap_or_default();
    text.split(WGET_MARK).next().unwrap_or_default().trim_end().into()
}

/// Java reads no proxy variable, and unless told otherwise skips the proxy for loopback.
fn java_options(proxy: SocketAddr, trust_store: &str) -> String {
    let no_proxy = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY")).unwrap_or_default();
    let names = no_proxy.split([',', ' ']).map(|name| name.trim_start_matches(['*', '.']));
    let names = names.filter(|name| !name.is_empty() && !name.contains('"'));
    let exempt = names.map(|name| format!("{name}|*.{name}")).collect::<Vec<_>>().join("|");
    let [http, https] = ["http", "https"]
        .map(|scheme| format!("-D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", proxy.ip(), proxy.port()));
    let own = std::env::var("JAVA_TOOL_OPTIONS").unwrap_or_default();
    let ours = format!("{http} {https} -Dhttp.nonProxyHosts={exempt} \"-Djavax.net.ssl.trustStore={trust_store}\"");
    format!("{} {ours}", own.replace(&ours, "").trim()).trim().into()
}
