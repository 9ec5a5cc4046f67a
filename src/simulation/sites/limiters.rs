//! Models of the limiters that sites run.

use std::collections::VecDeque;

use crate::politeness::Seconds;

#[derive(Clone, Debug)]
pub enum SiteLimiter {
    /// The limit is then the proxy's own `max_rate`.
    None,
    /// Holds `depth` seconds' worth of tokens, and at least one. With none to spare it is nginx's
    /// `limit_req`.
    Bucket {
        depth: Seconds,
        spent: f64,
        at: Seconds,
    },
    /// nginx without `nodelay`: the excess waits, and is refused only beyond `depth`.
    Shaper { depth: Seconds, free_at: Seconds },
    /// `ends` moves by whole windows if `is_aligned`, and otherwise starts with the first request.
    FixedWindow {
        length: Seconds,
        is_aligned: bool,
        ends: Seconds,
        used: f64,
    },
    SlidingWindow {
        length: Seconds,
        counts_refused: bool,
        counted: VecDeque<Seconds>,
    },
    /// HAProxy's `http_req_rate`: this period's requests and a fading share of the last one's,
    /// refused ones too.
    Blended {
        length: Seconds,
        began: Seconds,
        current: f64,
        previous: f64,
    },
    /// Serves `slots` at once. The rest are refused, or wait if `queues`.
    Workers {
        busy_until: Vec<Seconds>,
        queues: bool,
    },
}

pub enum Ruling {
    /// After this much queueing.
    Serve(Seconds),
    /// A request could pass this much later.
    Refuse(Seconds),
}

impl SiteLimiter {
    pub fn rule(&mut self, now: Seconds, rate: f64, service: Seconds) -> Ruling {
        let allow = |allowed: bool, wait: Seconds| {
            if allowed {
                Ruling::Serve(0.0)
            } else {
                Ruling::Refuse(wait)
            }
        };
        match self {
            Self::None => Ruling::Serve(0.0),
            Self::Bucket { depth, spent, at } => {
                *spent = (*spent - (now - *at) * rate).max(0.0);
                *at = now;
                let lacking = *spent + 1.0 - (*depth * rate).round().max(1.0);
                *spent += f64::from(lacking <= 0.0);
                allow(lacking <= 0.0, lacking / rate)
            }
            Self::Shaper { depth, free_at } => {
                let wait = (*free_at - now).max(0.0);
                if wait > *depth {
                    return Ruling::Refuse(wait - *depth);
                }
                *free_at = now + wait + 1.0 / rate;
                Ruling::Serve(wait)
            }
            Self::FixedWindow {
                length,
                is_aligned,
                ends,
                used,
            } => {
                if now >= *ends {
                    *ends = now + *length
                        - if *is_aligned {
                            (now - *ends) % *length
                        } else {
                            0.0
                        };
                    *used = 0.0;
                }
                *used += 1.0;
                allow(*used <= (rate * *length).round(), *ends - now)
            }
            Self::SlidingWindow {
                length,
                counts_refused,
                counted,
            } => {
                while counted
                    .front()
                    .is_some_and(|&oldest| oldest <= now - *length)
                {
                    counted.pop_front();
                }
                let quota = (rate * *length).round() as usize;
                let allowed = counted.len() < quota;
                if allowed || *counts_refused {
                    counted.push_back(now);
                }
                allow(
                    allowed,
                    counted[counted.len().saturating_sub(quota)] + *length - now,
                )
            }
            Self::Blended {
                length,
                began,
                current,
                previous,
            } => {
                while now >= *began + *length {
                    *began += *length;
                    *previous = *current;
                    *current = 0.0;
                }
                *current += 1.0;
                let reading = *current + (*previous * (1.0 - (now - *began) / *length)).floor();
                allow(reading <= (rate * *length).round(), *length)
            }
            Self::Workers { busy_until, queues } => {
                let next = busy_until.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
                let wait = (*next - now).max(0.0);
                if wait > 0.0 && !*queues {
                    return Ruling::Refuse(wait);
                }
                *next = now + wait + service;
                Ruling::Serve(wait)
            }
        }
    }

    /// What its quota headers would say: the requests left, and the time until there are more.
    pub fn quota(&self, now: Seconds, rate: f64) -> Option<(f64, Seconds)> {
        match self {
            Self::FixedWindow {
                length, ends, used, ..
            } => Some(((rate * length).round() - used, ends - now)),
            Self::Bucket { depth, spent, .. } => {
                Some(((depth * rate).round().max(1.0) - spent, spent / rate))
            }
            Self::SlidingWindow {
                length, counted, ..
            } => Some((
                (rate * length).round() - counted.len() as f64,
                counted.front()? + length - now,
            )),
            _ => None,
        }
    }
}
