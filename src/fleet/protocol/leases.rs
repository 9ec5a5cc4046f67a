//! Splits a fast host's rate and window among the busy instances, by demand.

use std::collections::BTreeMap;

use super::InstanceId;
use super::follower_state::FollowerState;
use crate::politeness::Seconds;
use crate::politeness::remote::Lease;

/// An instance with no backlog is taken to want this many times what it sends, and this share of
/// the whole besides.
const HEADROOM: f64 = 1.5;
const LEAST_SHARE: f64 = 0.01;
/// A smaller change of rate is not worth a message.
const NOTABLE_CHANGE: f64 = 0.01;

pub fn allocate(followers: &mut BTreeMap<InstanceId, FollowerState>, whole: Lease, now: Seconds) {
    for idle in followers
        .values_mut()
        .filter(|follower| !follower.is_busy(now))
    {
        idle.lease = None;
        idle.reported_window = 0;
    }
    let occupied = |follower: &FollowerState| {
        follower
            .lease
            .map_or(0, |lease| lease.window)
            .max(follower.reported_window)
            .max(follower.permits.len() as u32)
    };
    let mut free = whole.window.saturating_sub(
        followers
            .values()
            .map(occupied)
            .fold(0, u32::saturating_add),
    );
    let mut busy: Vec<&mut FollowerState> = followers
        .values_mut()
        .filter(|follower| follower.is_busy(now))
        .collect();
    let demands = |estimate: &dyn Fn(&FollowerState) -> f64| -> Vec<f64> {
        busy.iter()
            .map(|follower| {
                if follower.has_backlog {
                    f64::INFINITY
                } else {
                    estimate(follower)
                }
            })
            .collect()
    };
    let rates = fair_shares(
        whole.rate,
        &demands(&|follower| HEADROOM * follower.rate(now) + LEAST_SHARE * whole.rate),
    );
    let windows = fair_shares(
        whole.window.into(),
        &demands(&|follower| follower.permits.len() as f64 + 1.0),
    );
    let mut exact = 0.0;
    let mut allocated = 0;
    for ((follower, rate), window) in busy.iter_mut().zip(rates).zip(windows) {
        exact += window;
        let due = (exact.round() as u32).saturating_sub(allocated);
        allocated += due;
        // A window grows only by what the others have reported giving up, so the total is never
        // exceeded.
        let window = due.min(occupied(follower).saturating_add(free));
        free -= window.saturating_sub(occupied(follower));
        if !follower.lease.is_some_and(|old| {
            old.window == window && (old.rate / rate - 1.0).abs() < NOTABLE_CHANGE
        }) {
            follower.lease = Some(Lease { rate, window });
            follower.needs_assignment = true;
        }
    }
}

/// Max-min fairness: nobody gets more than another who wants more. What nobody wants is split
/// evenly.
fn fair_shares(whole: f64, demands: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..demands.len()).collect();
    order.sort_by(|&a, &b| demands[a].total_cmp(&demands[b]));
    let mut shares = vec![0.0; demands.len()];
    let mut left = whole;
    for (served, &index) in order.iter().enumerate() {
        shares[index] = demands[index].min(left / (demands.len() - served) as f64);
        left -= shares[index];
    }
    shares
        .iter()
        .map(|share| share + left / demands.len() as f64)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_demands_are_met_and_unlimited_ones_split_the_rest() {
        assert_eq!(
            fair_shares(100.0, &[f64::INFINITY, 10.0, f64::INFINITY]),
            [45.0, 10.0, 45.0]
        );
        assert_eq!(fair_shares(100.0, &[30.0, 10.0]), [60.0, 40.0]);
    }
}
