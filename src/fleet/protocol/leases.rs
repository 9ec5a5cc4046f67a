//! Deals a fast host's rate and window out to the busy instances, by demand.

use std::collections::BTreeMap;

use super::Id;
use super::member::Member;
use crate::politeness::Seconds;
use crate::politeness::remote::Lease;

/// An instance with no backlog is taken to want this many times what it sends, and this share of the whole besides.
const HEADROOM: f64 = 1.5;
const LEAST_SHARE: f64 = 0.01;
/// A smaller change of rate is not worth a message.
const NOTABLE_CHANGE: f64 = 0.01;

pub fn deal(members: &mut BTreeMap<Id, Member>, whole: Lease, now: Seconds) {
    members
        .values_mut()
        .filter(|member| !member.is_busy(now))
        .for_each(|idle| (idle.lease, idle.reported_window) = (None, 0));
    let occupied = |member: &Member| {
        member.lease.map_or(0, |lease| lease.window).max(member.reported_window).max(member.tickets.len() as u32)
    };
    let mut free = whole.window.saturating_sub(members.values().map(occupied).fold(0, u32::saturating_add));
    let mut busy: Vec<&mut Member> = members.values_mut().filter(|member| member.is_busy(now)).collect();
    let demands = |modest: &dyn Fn(&Member) -> f64| {
        busy.iter().map(|member| if member.is_hungry { f64::INFINITY } else { modest(member) }).collect::<Vec<_>>()
    };
    let rates = fair_shares(whole.rate, &demands(&|member| HEADROOM * member.rate(now) + LEAST_SHARE * whole.rate));
    let windows = fair_shares(whole.window.into(), &demands(&|member| member.tickets.len() as f64 + 1.0));
    let (mut exact, mut dealt) = (0.0, 0);
    for ((member, rate), window) in busy.iter_mut().zip(rates).zip(windows) {
        exact += window;
        let due = (exact.round() as u32).saturating_sub(dealt);
        dealt += due;
        // A window grows only into room that the others have been seen to leave.
        let window = due.min(occupied(member).saturating_add(free));
        free -= window.saturating_sub(occupied(member));
        if !member.lease.is_some_and(|old| old.window == window && (old.rate / rate - 1.0).abs() < NOTABLE_CHANGE) {
            (member.lease, member.has_news) = (Some(Lease { rate, window }), true);
        }
    }
}

/// Max-min fairness: nobody gets more than another who wants more. What nobody wants is split evenly.
fn fair_shares(whole: f64, demands: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..demands.len()).collect();
    order.sort_by(|&a, &b| demands[a].total_cmp(&demands[b]));
    let (mut shares, mut left) = (vec![0.0; demands.len()], whole);
    for (served, &index) in order.iter().enumerate() {
        shares[index] = demands[index].min(left / (demands.len() - served) as f64);
        left -= shares[index];
    }
    shares.iter().map(|share| share + left / demands.len() as f64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modest_demands_are_met_and_the_hungry_split_the_rest() {
        assert_eq!(fair_shares(100.0, &[f64::INFINITY, 10.0, f64::INFINITY]), [45.0, 10.0, 45.0]);
        assert_eq!(fair_shares(100.0, &[30.0, 10.0]), [60.0, 40.0]);
    }
}
