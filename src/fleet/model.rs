//! A model of Redis, with which the simulator runs the instances of a fleet in virtual time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep_until};

use super::protocol::{FleetCommand, InstanceId, LeaderTerm, Members, RedisState, Shares};
use super::{Fleet, Incoming, Outgoing};
use crate::state::record::Record;
use crate::util::secret::HashSecret;

/// From one instance through Redis to another.
const HOP: Duration = Duration::from_millis(2);

/// An instance's id is its index.
pub struct RedisModel(Rc<RefCell<Server>>);

struct Server {
    size: usize,
    secret: HashSecret,
    instances: Vec<Instance>,
    entries: HashMap<String, Entry>,
    messages: u64,
    lost_share: f64,
    random: SmallRng,
    began: Instant,
    /// The model's clock when it last had a command.
    now: f64,
}

struct Instance {
    fleet: Arc<Fleet>,
    /// `None` once the instance has been killed.
    wire: Option<mpsc::UnboundedSender<(Instant, Incoming)>>,
}

#[derive(Default)]
struct Entry {
    record: Record,
    term: Option<LeaderTerm>,
    shares: Option<Shares>,
}

impl RedisModel {
    pub fn new(size: usize, secret: HashSecret, seed: u64) -> Self {
        Self(Rc::new(RefCell::new(Server {
            size,
            secret,
            instances: Vec::new(),
            entries: HashMap::new(),
            messages: 0,
            lost_share: 0.0,
            random: SmallRng::seed_from_u64(seed),
            began: Instant::now(),
            now: 0.0,
        })))
    }

    /// Joins the next instance to the fleet.
    pub fn connect(&self, tasks: &LocalSet) -> (Arc<Fleet>, mpsc::Receiver<Incoming>) {
        let server = &mut *self.0.borrow_mut();
        let index = server.instances.len();
        let (fleet, mut outgoing, incoming) = Fleet::new(server.size, server.secret);
        *fleet.members.write() = Arc::new(Members {
            me: index as InstanceId,
            redis: RedisState::Connected,
            here: (0..server.size as InstanceId).collect(),
            cut_off: Vec::new(),
            size: server.size,
            epoch: 1,
            as_of: 0.0,
        });
        let fleet = Arc::new(fleet);
        let (wire, mut arriving) = mpsc::unbounded_channel();
        server.instances.push(Instance {
            fleet: fleet.clone(),
            wire: Some(wire),
        });
        let shared = self.0.clone();
        tasks.spawn_local(async move {
            while let Some(command) = outgoing.recv().await {
                shared.borrow_mut().handle(index, command);
            }
        });
        let receiver = fleet.clone();
        tasks.spawn_local(async move {
            while let Some((due, incoming)) = arriving.recv().await {
                sleep_until(due).await;
                receiver.deliver(incoming);
            }
        });
        (fleet, incoming)
    }

    pub fn leader(&self, host: &str) -> usize {
        self.0.borrow().entries[host].term.unwrap().leader as usize
    }

    pub fn messages(&self) -> u64 {
        self.0.borrow().messages
    }

    /// From now on this share of the messages between instances is lost.
    pub fn lose(&self, share: f64) {
        self.0.borrow_mut().lost_share = share;
    }

    /// Nothing more passes to or from this instance.
    pub fn cut(&self, index: usize) {
        self.0.borrow_mut().instances[index].wire = None;
    }

    /// Gives every instance the member list that it would come to see.
    pub fn set_members(&self, here: &[InstanceId], cut_off: &[InstanceId]) {
        let server = self.0.borrow();
        for Instance { fleet, .. } in &server.instances {
            let old = fleet.members();
            if !here.contains(&old.me) {
                fleet.degrade();
                continue;
            }
            let is_new_epoch = old.redis == RedisState::Degraded;
            *fleet.members.write() = Arc::new(Members {
                me: old.me,
                redis: RedisState::Connected,
                here: here.into(),
                cut_off: cut_off.into(),
                size: here.len() + cut_off.len(),
                epoch: old.epoch + u64::from(is_new_epoch),
                as_of: server.now,
            });
            fleet.deliver(Incoming::Members { is_new_epoch });
        }
    }

    /// Makes `believers` take `here` for the whole fleet, whatever the rest think.
    pub fn set_members_of(&self, believers: &[usize], here: &[InstanceId]) {
        for &index in believers {
            let fleet = &self.0.borrow().instances[index].fleet;
            let members = Members {
                here: here.into(),
                cut_off: Vec::new(),
                ..(*fleet.members()).clone()
            };
            *fleet.members.write() = Arc::new(members);
        }
    }
}

impl Server {
    fn handle(&mut self, from: usize, outgoing: Outgoing) {
        self.now = self.began.elapsed().as_secs_f64();
        if !self.is_connected(from) {
            return;
        }
        self.messages += 1;
        match outgoing {
            Outgoing::Record(budget, record, _) => self.merge(from, &budget, record),
            Outgoing::Election(budget, command, known) => self.run(from, budget, *command, known),
            Outgoing::Quota(..) | Outgoing::Leave(_) => {}
        }
    }

    fn run(&mut self, from: usize, budget: String, command: FleetCommand, known: Record) {
        match command {
            FleetCommand::Message(..) if self.random.random_bool(self.lost_share) => {}
            FleetCommand::Message(to, message) => {
                let message =
                    serde_json::from_slice(&serde_json::to_vec(&message).unwrap()).unwrap();
                self.send(
                    to as usize,
                    Incoming::Message {
                        budget,
                        from: from as InstanceId,
                        message,
                    },
                );
            }
            FleetCommand::Shares(shares) => {
                self.entries.entry(budget.clone()).or_default().shares = Some(shares.clone());
                self.publish(
                    None,
                    &budget,
                    &Entry {
                        shares: Some(shares),
                        ..Entry::default()
                    },
                );
            }
            FleetCommand::Read(_) => self.answer(from, budget, known),
            FleetCommand::Claim { replacing, .. } => {
                let entry = self.entries.entry(budget.clone()).or_default();
                if entry.term.is_none_or(|old| Some(old.leader) == replacing) {
                    let term = LeaderTerm {
                        leader: from as InstanceId,
                        term: self.now,
                        interval: replacing.map(|_| 0.0),
                    };
                    entry.term = Some(term);
                    self.publish(
                        Some(from),
                        &budget,
                        &Entry {
                            term: Some(term),
                            ..Entry::default()
                        },
                    );
                }
                self.answer(from, budget, known);
            }
        }
    }

    fn merge(&mut self, from: usize, budget: &str, record: Record) {
        let entry = self.entries.entry(budget.into()).or_default();
        let news = record.news_for(&entry.record);
        entry.record.merge(news.clone());
        if news != Record::default() {
            self.publish(
                Some(from),
                budget,
                &Entry {
                    record: news,
                    ..Entry::default()
                },
            );
        }
    }

    fn answer(&mut self, to: usize, budget: String, known: Record) {
        self.merge(to, &budget, known.clone());
        let Entry {
            record,
            term,
            shares,
        } = &self.entries[&budget];
        let record = record.clone().news_for(&known);
        self.send(
            to,
            Incoming::Entry {
                budget,
                record,
                term: *term,
                shares: shares.clone(),
            },
        );
    }

    fn publish(&self, except: Option<usize>, budget: &str, news: &Entry) {
        for to in (0..self.size).filter(|&to| Some(to) != except) {
            let Entry {
                record,
                term,
                shares,
            } = news;
            self.send(
                to,
                Incoming::Entry {
                    budget: budget.into(),
                    record: record.clone(),
                    term: *term,
                    shares: shares.clone(),
                },
            );
        }
    }

    fn send(&self, to: usize, incoming: Incoming) {
        if let Some(wire) = self.instances[to]
            .wire
            .as_ref()
            .filter(|_| self.is_connected(to))
        {
            _ = wire.send((Instant::now() + HOP, incoming));
        }
    }

    fn is_connected(&self, index: usize) -> bool {
        let Instance { fleet, wire } = &self.instances[index];
        wire.is_some() && fleet.members().redis == RedisState::Connected
    }
}
