//! Notices a scraper's connections that go round the proxy, and says so at once.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::connections::{Connection, Family};
use crate::cli::output::tell;
use crate::net::origin::{Host, Origin, Scheme};
use crate::settings::{Crawled, NoProxy, Pattern};
use crate::system::processes::name_of;
use crate::upstream::{is_link_local, is_public};

/// The processes are looked at this often, or less if that would take over a fiftieth of the time.
const LEAST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(5);
const REST_PER_LOOK: u32 = 50;
/// Only so many nearby places are named, and as many public ones. Only so many are judged.
const MAX_WARNINGS: usize = 5;
const MAX_JUDGED: usize = 10_000;
const MAX_REPORT_BYTES: usize = 512;
/// No site is at these: FTP, SSH, mail, DNS, and the usual databases and brokers.
const OTHER_PROTOCOLS: [u16; 19] = [
    21, 22, 25, 53, 465, 587, 853, 993, 1433, 1521, 3306, 5432, 5671, 5672, 6379, 9042, 9092,
    11211, 27017,
];

/// Where hooks report connections. It is opened before the scraper starts.
pub struct Lookout(UdpSocket);

/// What the scraper may reach without the proxy.
pub struct Allowed {
    /// The daemon's ports.
    pub ours: Vec<SocketAddr>,
    pub crawled: Crawled,
    pub no_proxy: NoProxy,
}

pub struct Watch {
    is_over: Arc<AtomicBool>,
    address: SocketAddr,
    thread: JoinHandle<Found>,
}

impl Lookout {
    pub fn open() -> io::Result<Self> {
        UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).map(Self)
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.0.local_addr()?.port())
    }

    /// Watches the process `scraper` and its descendants. What they have open now is passed over, if
    /// they ran before the proxy did.
    pub fn watch(self, scraper: i32, ran_before: bool, allowed: Allowed) -> io::Result<Watch> {
        let is_over = Arc::<AtomicBool>::default();
        let address = self.0.local_addr()?;
        let mut watcher = Watcher {
            reports: self.0,
            family: Family::of(scraper),
            allowed,
            judged: HashSet::new(),
            found: Found::default(),
        };
        if ran_before {
            watcher.family.new_connections();
        }
        let told = is_over.clone();
        let thread = thread::Builder::new().spawn(move || watcher.run(&told))?;
        Ok(Watch {
            is_over,
            address,
            thread,
        })
    }
}

impl Watch {
    /// The summary's line, if the scraper went round the proxy.
    pub fn finish(self) -> Option<String> {
        self.is_over.store(true, Relaxed);
        let waker = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
        _ = waker.and_then(|waker| waker.send_to(&[], self.address));
        let found = self.thread.join().ok()?;
        let mut places = Some(found.named).filter(|named| !named.is_empty())?;
        let more = found.nearby + found.public - places.len();
        places.extend((more > 0).then(|| format!("and {more} more")));
        Some(format!(
            "warning: the scraper went round the proxy to {}; those requests were not paced, and are not counted here",
            places.join(", ")
        ))
    }
}

struct Watcher {
    reports: UdpSocket,
    family: Family,
    allowed: Allowed,
    judged: HashSet<(Host, u16)>,
    found: Found,
}

#[derive(Default)]
struct Found {
    named: Vec<String>,
    nearby: usize,
    public: usize,
}

impl Watcher {
    fn run(mut self, is_over: &AtomicBool) -> Found {
        while self.judged.len() < MAX_JUDGED {
            let began = Instant::now();
            self.look();
            let rest = (began.elapsed() * REST_PER_LOOK).clamp(LEAST_REST, LONGEST_REST);
            let until = Instant::now() + rest;
            while let Some(report) = self.next_report(until) {
                if report.is_empty() && is_over.load(Relaxed) {
                    return self.found;
                }
                if let Ok((pid, name, port)) = serde_json::from_slice::<(i32, String, u16)>(&report)
                    && let Ok(host) = Host::parse(&name)
                {
                    self.judge(pid, host, port);
                }
            }
            if is_over.load(Relaxed) {
                break;
            }
        }
        self.found
    }

    fn next_report(&self, until: Instant) -> Option<Vec<u8>> {
        let left = until.saturating_duration_since(Instant::now());
        self.reports.set_read_timeout(Some(left)).ok()?;
        let mut report = vec![0; MAX_REPORT_BYTES];
        let length = self.reports.recv(&mut report).ok()?;
        report.truncate(length);
        Some(report)
    }

    fn look(&mut self) {
        for Connection { pid, far } in self.family.new_connections() {
            self.judge(pid, far.ip().to_canonical().into(), far.port());
        }
    }

    fn judge(&mut self, pid: i32, host: Host, port: u16) {
        if !self.judged.insert((host.clone(), port)) {
            return;
        }
        let origin = Origin {
            scheme: Scheme::Https,
            host,
            port,
        };
        if !self.allowed.may_be_a_site(&origin) {
            return;
        }
        if is_this_machine(&origin.host) && !self.family.has_neighbour_at(port) {
            return;
        }
        // The scraper's own services must not use up the warnings.
        let count = if origin.host.ip().is_none_or(is_public) {
            &mut self.found.public
        } else {
            &mut self.found.nearby
        };
        *count += 1;
        if *count > MAX_WARNINGS {
            return;
        }
        let program = name_of(pid).unwrap_or("the scraper".into());
        let place = origin.authority();
        let cure = self.allowed.cure(&origin);
        tell(format!(
            "warning: {program} goes round the proxy to {place}, unpaced; {cure}. If that is no site, pass --except {place}"
        ));
        self.found.named.push(place);
    }
}

impl Allowed {
    fn may_be_a_site(&self, origin: &Origin) -> bool {
        let is_ours = |own: &SocketAddr| {
            own.port() == origin.port
                && (origin.host.ip() == Some(own.ip()) || is_this_machine(&origin.host))
        };
        // The proxy would refuse a cloud's metadata service, so the hooks pass it by.
        let is_metadata = origin.host.ip().is_some_and(is_link_local);
        if is_metadata || self.ours.iter().any(is_ours) || OTHER_PROTOCOLS.contains(&origin.port) {
            return false;
        }
        let Crawled { only, except } = &self.crawled;
        let may_cover = |pattern: &Pattern| covers(pattern, origin).unwrap_or(true);
        let surely_covers = |pattern: &Pattern| covers(pattern, origin).unwrap_or(false);
        (only.is_empty() || only.iter().any(may_cover)) && !except.iter().any(surely_covers)
    }

    fn cure(&self, origin: &Origin) -> &'static str {
        let localhost = Host::parse("localhost")
            .ok()
            .filter(|_| is_this_machine(&origin.host));
        let is_exempt = |host: Host| {
            self.no_proxy.exempts(&Origin {
                host,
                ..origin.clone()
            })
        };
        if localhost
            .into_iter()
            .chain([origin.host.clone()])
            .any(is_exempt)
        {
            "NO_PROXY exempts that host, so take it out of there"
        } else if self.no_proxy.is_set() {
            "take its host out of NO_PROXY if it is there, and let the client use the proxy of its environment"
        } else {
            "its code names another proxy or none, or its client reads no proxy from the environment, so change that in the code"
        }
    }
}

/// `None` if that cannot be told, since a connection shows only an address.
fn covers(pattern: &Pattern, origin: &Origin) -> Option<bool> {
    if pattern.matches(origin) {
        return Some(true);
    }
    let Some(ip) = origin
        .host
        .ip()
        .filter(|_| pattern.allows_port(origin.port))
    else {
        return Some(false);
    };
    let name = pattern.only_host()?.as_str();
    let mut addresses = (name, 0).to_socket_addrs().into_iter().flatten();
    Some(addresses.any(|address| address.ip() == ip))
}

fn is_this_machine(host: &Host) -> bool {
    let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    host.as_str() == "localhost" || host.ip().is_some_and(is_local)
}
