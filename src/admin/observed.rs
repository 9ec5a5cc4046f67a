//! What has been observed of a host, as the API shows it.

use serde::{Deserialize, Serialize};

use crate::fetch::ObservedHost;
use crate::politeness::Observation;
use crate::scheduler::rounded;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedReport {
    /// Pages a second, if refusals have shown that.
    pub limit: Option<f64>,
    pub evidence: String,
    pub outruns_crawl_delay: bool,
    pub disallowed_paths: Vec<String>,
}

impl From<ObservedHost> for ObservedReport {
    fn from(
        ObservedHost {
            observation,
            disallowed_paths,
            crawl_delay,
        }: ObservedHost,
    ) -> Self {
        let Observation {
            limit,
            served_before_refusal,
            peak_rate,
            quota,
            published,
            ..
        } = observation;
        let measured = match (limit, served_before_refusal, peak_rate) {
            (Some(limit), ..) => format!("about {}", per_second(limit)),
            (_, Some(pages), _) => format!("first refused after {pages} pages"),
            (.., Some(rate)) => format!("none met at {}", per_second(rate)),
            _ => "none met".into(),
        };
        let told = match (published, quota) {
            (Some(limit), _) => format!("; it publishes {} in {} s", limit.requests, limit.window),
            (_, Some(quota)) => {
                let reset = quota
                    .reset
                    .map_or(String::new(), |reset| format!(" for {:.0} s", reset.ceil()));
                format!("; its quota last had {} left{reset}", quota.remaining)
            }
            _ => String::new(),
        };
        let delay = crawl_delay.map_or(String::new(), |delay| {
            format!("; robots.txt asks for {delay} s between pages")
        });
        let outruns_crawl_delay = crawl_delay
            .zip(peak_rate)
            .is_some_and(|(delay, rate)| rate * delay > 1.0);
        Self {
            limit: limit.map(rounded),
            evidence: measured + &told + &delay,
            outruns_crawl_delay,
            disallowed_paths,
        }
    }
}

fn per_second(rate: f64) -> String {
    if rate >= 1.0 {
        format!("{rate:.1}/s")
    } else {
        format!("{:.1}/min", rate * 60.0)
    }
}
