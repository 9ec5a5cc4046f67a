//! What passes between a daemon and the hub: JSON, after its length. All are on one machine, and
//! share its clock.
//!
//! A daemon begins with `Beat`, and the hub answers with `Members`, which names its protocol. The
//! daemon then says `Join` if that is its own, and `Beat` again if it is not. These, and `Record`,
//! `Shares` and `Entry`, are alike in every protocol.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::fleet::protocol::{InstanceId, LeaderTerm, Message, Shares};
use crate::state::record::Record;

const MAX_BYTES: u32 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub enum ToHub {
    Beat(InstanceId),
    Join,
    Claim {
        budget: String,
        replacing: Option<InstanceId>,
        known: Record,
    },
    Read {
        budget: String,
        known: Record,
    },
    Shares {
        budget: String,
        shares: Shares,
    },
    Record {
        budget: String,
        record: Record,
    },
    Message {
        budget: String,
        to: InstanceId,
        message: Message,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum FromHub {
    Members {
        protocol: Option<u32>,
        here: Vec<InstanceId>,
        cut_off: Vec<InstanceId>,
    },
    Entry {
        budget: String,
        record: Record,
        term: Option<LeaderTerm>,
        shares: Option<Shares>,
    },
    Message {
        budget: String,
        from: InstanceId,
        message: Message,
    },
}

pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    let json = serde_json::to_vec(value)?;
    stream
        .write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat())
        .await
}

/// `None` for a message that this protocol does not have.
pub async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<T>> {
    let mut json = vec![0; stream.read_u32().await?.min(MAX_BYTES) as usize];
    stream.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json).ok())
}
