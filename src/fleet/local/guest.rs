//! Visits a hub that speaks another protocol. A guest sends no heartbeats, so the hub counts it as
//! cut off and leaves it a share. Pauses and blocks still pass both ways.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use super::wire::{self, FromHub, ToHub};
use crate::fleet::protocol::{FleetCommand, InstanceId, Members, RedisState, Shares};
use crate::fleet::{Fleet, Incoming, Outgoing};
use crate::state::record::Record;

/// Returns `Ok` once the daemon has left.
pub(super) async fn send_all(
    me: InstanceId,
    outgoing: &mut mpsc::Receiver<Outgoing>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    wire::write(&mut writer, &ToHub::Beat(me)).await?;
    loop {
        let command = match outgoing.recv().await {
            Some(Outgoing::Record(budget, record, _)) => ToHub::Record { budget, record },
            Some(Outgoing::Election(budget, command, _)) => match *command {
                FleetCommand::Shares(shares) => ToHub::Shares { budget, shares },
                _ => continue,
            },
            Some(Outgoing::Quota(..)) => continue,
            Some(Outgoing::Leave(_)) | None => return Ok(()),
        };
        wire::write(&mut writer, &command).await?;
    }
}

/// `greeting` is the hub's first message.
pub async fn receive_all(
    fleet: &Fleet,
    greeting: Option<FromHub>,
    mut reader: impl AsyncRead + Unpin,
) -> io::Result<()> {
    // Until the hub lists more, its own daemon is the only other.
    keep_to_share(fleet, Vec::new());
    let mut message = greeting;
    loop {
        match message {
            Some(FromHub::Members { here, cut_off, .. }) => {
                keep_to_share(fleet, [here, cut_off].concat())
            }
            // The hub's leaders divide a budget by use, and see none of a guest's.
            Some(FromHub::Entry {
                budget,
                shares: Some(shares),
                ..
            }) if shares != Shares::default() => {
                fleet.dispatch(
                    &budget,
                    FleetCommand::Shares(Shares::default()),
                    Record::default,
                );
            }
            Some(FromHub::Entry { budget, record, .. }) if record.is_sound() => {
                fleet.deliver(Incoming::Entry {
                    budget,
                    record,
                    term: None,
                    shares: None,
                });
            }
            _ => {}
        }
        message = wire::read(&mut reader).await?;
    }
}

fn keep_to_share(fleet: &Fleet, mut others: Vec<InstanceId>) {
    let old = fleet.members();
    others.retain(|&id| id != old.me);
    let members = Members {
        redis: RedisState::Degraded,
        here: vec![old.me],
        size: 1 + others.len().max(1),
        cut_off: others,
        epoch: old.epoch + 1,
        ..*old
    };
    *fleet.members.write() = Arc::new(members);
    fleet.deliver(Incoming::Members { is_new_epoch: true });
}
