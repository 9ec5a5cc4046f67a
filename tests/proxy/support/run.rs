//! A `politeproxy run` whose scraper only waits, so that a test can make its requests.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process};

use super::{Message, PATIENCE, Wire};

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
        let (tell, told) = mpsc::channel();
        std::thread::spawn(move || tell.send(self.child.wait_with_output().unwrap()));
        let output = told.recv_timeout(PATIENCE).expect("the run's end");
        String::from_utf8(output.stderr).unwrap()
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
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}
