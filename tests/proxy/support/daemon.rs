//! A running `politeproxy serve`, on ports of its own.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Message, Run, Wire, eventually};

/// Settings under which pace plays no part. More keys of `[defaults]` may follow.
pub const UNPACED: &str = "[defaults]\nstart_rate = 1000\nmax_rate = 1000\nadaptive = false\n";
/// Nor do robots.txt and the cache, so that a site sees the client's requests and no others.
pub const FAST: &str = "[defaults]\nstart_rate = 1000\nmax_rate = 1000\nadaptive = false\nrobots = 'ignore'\ncache = 'off'\n";

/// The binary, with no settings from this machine.
pub fn command(folder: &Path, settings: &str) -> Command {
    std::fs::write(folder.join("settings.toml"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_politeproxy"));
    command.env_clear().current_dir(folder).args([
        "--config",
        "settings.toml",
        "--state-dir",
        "state",
    ]);
    command
        .env("POLITEPROXY_LISTEN", "127.0.0.1:0")
        .env("POLITEPROXY_ADMIN", "127.0.0.1:0");
    command
}

pub struct Daemon {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub folder: Arc<TempDir>,
    child: Child,
    /// Requests go here during `summary_of`.
    run_port: Mutex<Option<SocketAddr>>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Daemon {
    pub fn start(settings: &str) -> Self {
        Self::start_with(settings, &[])
    }

    pub fn start_with(settings: &str, environment: &[(&str, &str)]) -> Self {
        Self::start_in(Arc::new(TempDir::new().unwrap()), settings, environment)
    }

    pub fn start_in(folder: Arc<TempDir>, settings: &str, environment: &[(&str, &str)]) -> Self {
        let mut command = command(folder.path(), settings);
        command
            .args(["serve", "--log-format", "json"])
            .envs(environment.iter().copied());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let log = Arc::<Mutex<Vec<String>>>::default();
        let lines = log.clone();
        std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                lines.lock().unwrap().push(line);
            }
        });
        let unknown = ([127, 0, 0, 1], 0).into();
        let mut daemon = Self {
            listen: unknown,
            admin: unknown,
            folder,
            child,
            run_port: Mutex::default(),
            log,
        };
        eventually(|| !daemon.logged("ready").is_empty());
        let port = |key: &str| {
            daemon.logged("ready")[0][key]
                .as_str()
                .unwrap()
                .parse::<SocketAddr>()
                .unwrap()
                .port()
        };
        let listen = port("listen");
        let admin = port("admin");
        daemon.listen.set_port(listen);
        daemon.admin.set_port(admin);
        daemon
    }

    pub fn state_file(&self, name: &str) -> PathBuf {
        self.folder.path().join("state").join(name)
    }

    pub fn wire(&self) -> Wire {
        Wire::connect(self.run_port.lock().unwrap().unwrap_or(self.listen))
    }

    pub fn get(&self, url: &str) -> Message {
        self.get_with(url, "")
    }

    /// `fields` has a `\r\n` after each.
    pub fn get_with(&self, url: &str, fields: &str) -> Message {
        self.begin_get(url, fields)
            .message()
            .expect("a whole response")
    }

    /// Sends a request, and leaves its response to be read.
    pub fn begin_get(&self, url: &str, fields: &str) -> Wire {
        let mut wire = self.wire();
        let host = if fields.to_lowercase().contains("host:") {
            ""
        } else {
            "Host: site\r\n"
        };
        wire.send(format!("GET {url} HTTP/1.1\r\n{host}{fields}\r\n"));
        wire
    }

    pub fn send(&self, method: &str, url: &str, body: &[u8]) -> Message {
        self.wire().ask(
            [
                format!(
                    "{method} {url} HTTP/1.1\r\nHost: site\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )
                .as_bytes(),
                body,
            ]
            .concat(),
        )
    }

    /// In the barest form that clients use.
    pub fn connect(&self, authority: impl std::fmt::Display) -> Wire {
        let mut wire = self.wire();
        wire.send(format!("CONNECT {authority} HTTP/1.0\r\n\r\n"));
        assert_eq!(wire.head().unwrap().status(), 200);
        wire
    }

    pub fn admin_get(&self, path: &str) -> Message {
        self.admin_get_with(path, "")
    }

    pub fn admin_get_with(&self, path: &str, fields: &str) -> Message {
        Wire::connect(self.admin).ask(format!(
            "GET {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n"
        ))
    }

    pub fn admin_post(&self, path: &str) -> Message {
        Wire::connect(self.admin).ask(format!("POST {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }

    pub fn host(&self, name: &str) -> Value {
        self.api(&format!("hosts/{name}"))
    }

    pub fn api(&self, route: &str) -> Value {
        let response = self.admin_get(&format!("/api/{route}"));
        serde_json::from_slice(&response.body)
            .unwrap_or_else(|_| panic!("not JSON: {}", response.text()))
    }

    /// The trace of the request that got `response`, once that has ended.
    pub fn trace(&self, response: &Message) -> Value {
        let route = format!(
            "requests/{}",
            response.header("politeproxy-request-id").unwrap()
        );
        eventually(|| self.api(&route)["state"] == "done");
        self.api(&route)
    }

    /// Calls `scrape` while a scraper runs under `run` with these flags. Returns what `run`
    /// printed.
    pub fn summary_of(&self, flags: &[&str], scrape: impl FnOnce()) -> String {
        let run = Run::start(self.command(&["run"]).args(flags));
        self.run_port.lock().unwrap().replace(run.proxy);
        scrape();
        self.run_port.lock().unwrap().take();
        run.finish()
    }

    pub fn ca_pem(&self) -> String {
        self.admin_get("/ca.pem").text()
    }

    /// The sum of the series of `name` that have `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let text = self.admin_get("/metrics").text();
        let series = text
            .lines()
            .filter_map(|line| line.strip_prefix("politeproxy_")?.strip_prefix(name));
        let series = series.filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(label));
        series
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn await_metric(&self, name: &str, value: f64) {
        eventually(|| self.metric(name, "") == value);
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().join("\n")
    }

    /// The log lines whose message begins so.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = self.log();
        let lines = log.lines().map(|line| {
            serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"))
        });
        lines
            .filter(|line| line["message"].as_str().unwrap().starts_with(message))
            .collect()
    }

    /// Writes beyond this size then fail, as they would on a full disk.
    #[cfg(target_os = "linux")]
    pub fn limit_file_size(&self, bytes: u64) {
        rlimit::prlimit(
            self.child.id() as i32,
            rlimit::Resource::FSIZE,
            Some((bytes, bytes)),
            None,
        )
        .unwrap();
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Another command, aimed at this daemon.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_politeproxy"));
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir(self.folder.path());
        command
            .args(["--state-dir", "state", "--admin", &self.admin.to_string()])
            .args(words);
        command
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
