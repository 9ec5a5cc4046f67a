//! When recent requests were sent: exact for the latest, and ever coarser further back.

use crate::politeness::Seconds;

const MAX_MARKS: usize = 128;
/// Thinning keeps marks at least this share of their distance from the end apart.
const RESOLUTION: f64 = 0.12;
/// Thinning keeps no more than these, which reach back some 20,000 requests.
const KEPT_MARKS: usize = 80;
/// Two runs count as equally dense to within this share of a request.
const SLACK: f64 = 0.14;

#[derive(Clone, Debug, Default)]
pub struct Trail {
    /// The number of a request and when it was sent, oldest first.
    marks: Vec<(u64, Seconds)>,
}

impl Trail {
    pub fn mark(&mut self, number: u64, at: Seconds) {
        if self.marks.len() >= MAX_MARKS {
            let mut last_kept = number;
            self.marks.reverse();
            self.marks.retain(|&(older, _)| {
                let keep = (last_kept - older) as f64 >= (number - older) as f64 * RESOLUTION;
                last_kept = if keep { older } else { last_kept };
                keep
            });
            self.marks.truncate(KEPT_MARKS);
            self.marks.reverse();
        }
        self.marks.push((number, at));
        // A fleet's instances report in batches. The nth request is taken to be the nth in time.
        for index in (1..self.marks.len()).rev() {
            if self.marks[index - 1].1 <= at {
                break;
            }
            (self.marks[index].1, self.marks[index - 1].1) = (self.marks[index - 1].1, at);
        }
    }

    /// What led up to request `number`, as far back as request `first`.
    pub fn run_up(&self, first: u64, number: u64, sent_at: Seconds) -> RunUp {
        let earlier = self.marks.iter().rev().filter(|(older, _)| (first..number).contains(older));
        RunUp(earlier.map(|&(older, at)| ((number - older) as f64, (sent_at - at).max(1e-6))).collect())
    }
}

/// The requests before a refused one, looking back: so many within so many seconds. Both grow along the list.
#[derive(Clone, Debug, Default)]
pub struct RunUp(Vec<(f64, Seconds)>);

impl RunUp {
    /// The mean rate over the last `span`.
    pub fn rate_over(&self, span: Seconds) -> f64 {
        let after = self.0.partition_point(|&(_, age)| age <= span);
        let (count, age) = after.checked_sub(1).map_or((0.0, 0.0), |index| self.0[index]);
        let between = self.0.get(after).map_or(0.0, |&(more, older)| (more - count) * (span - age) / (older - age));
        (count + between) / span
    }

    /// The mean rate of the last `count` requests, or of all if there were fewer.
    pub fn rate_of_last(&self, count: f64) -> Option<f64> {
        self.0.iter().find(|point| point.0 >= count).or(self.0.last()).map(|&(count, age)| count / age)
    }

    /// The mean rate over the shortest span in which this run was as dense as `other`.
    pub fn rate_where_it_matches(&self, other: &Self) -> Option<f64> {
        let matches = |&&(count, age): &&(f64, Seconds)| count >= 2.0 && count + SLACK >= other.rate_over(age) * age;
        self.0.iter().find(matches).map(|&(count, age)| count / age)
    }

    /// The depth of a token bucket, filling at `rate`, that this run would just have emptied.
    pub fn depth_at(&self, rate: f64) -> f64 {
        self.0.iter().map(|&(count, age)| count - rate * age).fold(0.0, f64::max)
    }
}
