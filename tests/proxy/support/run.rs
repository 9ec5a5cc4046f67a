//! A `politeproxy run` whose scraper only waits, so that a test can make its requests.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{Message, Wire};

const LONGEST_COMMAND: Duration = Duration::from_secs(120);

pub struct Run {
    pub proxy: SocketAddr,
    child: Child,
}

impl Run {
    /// `command` ends with `run` and its flags. As Scrapy does, the scraper exits with 0 even if it
    /// is stopped.
    pub fn start(command: &mut Command) -> Self {
        command.env("PATH", "/usr/bin:/bin").args([
            "--",
            "sh",
            "-c",
            "trap 'exit 0' TERM; echo $http_proxy; read x; true",
        ]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let Some(url) = BufReader::new(child.stdout.take().unwrap()).lines().next() else {
            panic!(
                "{}",
                String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr)
            );
        };
        Self {
            proxy: url
                .unwrap()
                .rsplit(['/', '@'])
                .next()
                .unwrap()
                .parse()
                .unwrap(),
            child,
        }
    }

    pub fn get(&self, url: &str) -> Message {
        Wire::connect(self.proxy).ask(format!("GET {url} HTTP/1.1\r\nHost: site\r\n\r\n"))
    }

    /// What `run` printed.
    pub fn finish(self) -> String {
        String::from_utf8(output_of(self.child).stderr).unwrap()
    }

    pub fn interrupt(self) -> String {
        self.end_by(Signal::TERM)
    }

    pub fn crash(self) -> String {
        self.end_by(Signal::USR1)
    }

    fn end_by(mut self, signal: Signal) -> String {
        let _still_open = self.child.stdin.take();
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.finish()
    }
}

/// Its status, standard output and standard error.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let output = output_of(command.spawn().unwrap());
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// A command that hangs fails its test, so that the other tests are still reported.
fn output_of(child: Child) -> Output {
    let pid = Pid::from_child(&child);
    let (tell, told) = mpsc::channel();
    std::thread::spawn(move || tell.send(child.wait_with_output().unwrap()));
    told.recv_timeout(LONGEST_COMMAND).unwrap_or_else(|error| {
        _ = kill_process(pid, Signal::KILL);
        panic!("the command never ended: {error}")
    })
}
