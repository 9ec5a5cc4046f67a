//! Builds the member list from the reply of `heartbeat.lua`.

use std::time::Duration;

use crate::fleet::protocol::{InstanceId, Members, PROTOCOL, RedisState};
use crate::politeness::Seconds;

/// An instance with no heartbeat for this long is cut off. By then it has fallen back to its share.
const SILENT_AFTER: Seconds = 1.5;
/// After Redis has lost the member list, its members get this long to return before their shares
/// are reused.
pub const RETURNING_TIME: Duration = Duration::from_secs(8);

/// Redis's time, whether this instance was already listed, and each instance's id, status and
/// seconds of silence.
pub type HeartbeatReply = (Seconds, bool, Vec<(String, String, Seconds)>);

/// The status in a heartbeat. Instances of another protocol count this one as cut off, whichever it
/// is.
pub fn status(is_connected: bool) -> String {
    format!("{PROTOCOL}:{}", if is_connected { "here" } else { "alone" })
}

/// Whether any listed instance speaks another protocol.
pub fn has_other_protocol((_, _, listed): &HeartbeatReply) -> bool {
    let own = [status(true), status(false)];
    listed.iter().any(|(_, status, _)| !own.contains(status))
}

/// `awaits_others` keeps the instances of `old` that are no longer listed, as cut off.
pub fn members(
    old: &Members,
    (as_of, _, listed): HeartbeatReply,
    epoch: u64,
    awaits_others: bool,
) -> Members {
    let mut here = Vec::new();
    let mut cut_off = Vec::new();
    let connected = status(true);
    for (id, status, silence) in listed {
        let list = if status == connected && silence < SILENT_AFTER {
            &mut here
        } else {
            &mut cut_off
        };
        list.extend(id.parse::<InstanceId>());
    }
    cut_off.extend(
        old.here
            .iter()
            .chain(&old.cut_off)
            .filter(|id| awaits_others && !here.contains(id)),
    );
    here.sort_unstable();
    cut_off.sort_unstable();
    cut_off.dedup();
    let size = (here.len() + cut_off.len()).max(1);
    Members {
        me: old.me,
        redis: RedisState::Connected,
        here,
        cut_off,
        size,
        epoch,
        as_of,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_silent_the_degraded_the_foreign_and_the_awaited_are_cut_off() {
        let old = Members {
            me: 1,
            redis: RedisState::Degraded,
            here: vec![1, 5],
            cut_off: vec![],
            size: 2,
            epoch: 1,
            as_of: 0.0,
        };
        let listed = [
            ("1", status(true), 0.0),
            ("2", status(true), 2.5),
            ("3", status(false), 0.1),
            ("4", "0:here".into(), 0.1),
        ];
        let reply = (
            9.0,
            true,
            listed
                .map(|(id, said, silence)| (id.into(), said, silence))
                .to_vec(),
        );
        assert!(has_other_protocol(&reply));
        assert!(!has_other_protocol(&(9.0, true, reply.2[..3].to_vec())));
        assert_eq!(members(&old, reply.clone(), 2, true).cut_off, [2, 3, 4, 5]);
        let settled = members(&old, reply, 2, false);
        assert_eq!(
            (settled.here, settled.cut_off, settled.size),
            (vec![1], vec![2, 3, 4], 4)
        );
    }
}
