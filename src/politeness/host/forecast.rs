//! The one answer to "when?": for `fail_fast`, `Retry-After`, a retry's place, and `/api/wait`.

use super::HostState;
use crate::politeness::queue::Queue;
use crate::politeness::{
    Constraint, Draw, HostRequest, LaneId, QueuePosition, RobotsRole, Seconds,
};

#[derive(Clone, Debug)]
pub struct Forecast {
    /// Until the request may go, if the site goes on serving.
    pub wait: Seconds,
    /// The lane that holds it longest, and what that holds it by. It is `Constraint::None` if there
    /// is no wait.
    pub lane: LaneId,
    pub by: Constraint,
    /// The pause or block that ends last, if any holds the request.
    pub stop: Option<Stoppage>,
}

#[derive(Clone, Debug)]
pub struct Stoppage {
    pub lane: LaneId,
    pub by: Constraint,
    pub seconds: Seconds,
}

impl<W> HostState<W> {
    /// For a request at `position` in the queue, or with `None` behind all that wait.
    pub fn forecast(
        &self,
        request: &HostRequest,
        position: Option<QueuePosition>,
        now: Seconds,
    ) -> Forecast {
        let draw = self.draw(request);
        // A request that some other lane holds is in nobody's way.
        let ahead = |id: &LaneId| {
            let is_in_the_way = |queue: &&Queue<W>| {
                queue
                    .draw
                    .limits_in(id)
                    .and(draw.limits_in(queue.held_in()))
                    .is_some()
            };
            self.queues
                .iter()
                .filter(is_in_the_way)
                .map(|queue| queue.ahead_of(position))
                .sum()
        };
        let alike_ahead = self.ahead_in_share(draw.main.claim, position);
        // Only a page's images and scripts are urgent, and Crawl-delay is not for them.
        let is_page = !position.is_some_and(QueuePosition::is_urgent);
        self.forecast_behind(&draw, ahead, alike_ahead, is_page, now)
    }

    /// For a request that nothing is ahead of.
    pub fn next_turn(&self, request: &HostRequest, now: Seconds) -> Forecast {
        self.forecast_behind(&self.draw(request), |_| 0, 0, true, now)
    }

    fn forecast_behind(
        &self,
        draw: &Draw,
        ahead: impl Fn(&LaneId) -> usize,
        alike_ahead: usize,
        is_page: bool,
        now: Seconds,
    ) -> Forecast {
        let stop = self.longest_stop(draw, now);
        let stopped_for = stop.as_ref().map_or(0.0, |stop| stop.seconds);
        let mut forecast = Forecast {
            wait: 0.0,
            lane: LaneId::Main,
            by: Constraint::None,
            stop,
        };
        let mut consider = |id: &LaneId, wait: Seconds, by: Constraint| {
            if wait > forecast.wait {
                forecast.wait = wait;
                forecast.lane = id.clone();
                forecast.by = by;
            }
        };
        for (id, _) in draw.all() {
            let Some(lane) = self.lanes.get(id) else {
                continue;
            };
            let (wait, by) = lane.forecast(ahead(id), stopped_for, now);
            let holding =
                Some(self.constraint(id, now)).filter(|&holding| holding != Constraint::None);
            consider(id, wait, holding.unwrap_or(by));
        }
        let claim = self.share_of(draw.main).claim;
        let shared = self.lanes.main.share_wait(claim, alike_ahead, now);
        consider(&LaneId::Main, shared, Constraint::Share);
        let delay = if is_page {
            self.crawl_delay.latest
        } else {
            0.0
        };
        let first =
            (self.crawl_delay.admission_due(RobotsRole::Page(delay)) - now).max(stopped_for);
        consider(
            &LaneId::Main,
            first + ahead(&LaneId::Main) as f64 * delay,
            Constraint::CrawlDelay,
        );
        if let Some(stop) = &forecast.stop {
            forecast.lane = stop.lane.clone();
            forecast.by = stop.by;
        }
        forecast
    }

    pub fn longest_stop(&self, draw: &Draw, now: Seconds) -> Option<Stoppage> {
        let pauses = draw.all().filter_map(|(id, _)| {
            let (cause, seconds) = self.lanes.get(id)?.pause(now)?;
            Some(Stoppage {
                lane: id.clone(),
                by: Constraint::Paused(cause),
                seconds,
            })
        });
        let pause = pauses.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let heeds_blocks = draw.main.cooldown.is_some();
        let Some(block) = self
            .saved_block()
            .filter(|block| heeds_blocks && now < block.until)
        else {
            return pause;
        };
        let seconds = (block.until - now).max(self.lanes.main.owed_pause().1 - now);
        Some(Stoppage {
            lane: LaneId::Main,
            by: Constraint::Blocked,
            seconds,
        })
    }
}
