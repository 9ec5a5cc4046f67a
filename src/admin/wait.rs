//! `/api/wait`: how long a request would be held if it were sent now. Nothing is sent, and no host
//! is entered.

use http::{HeaderMap, Uri};
use serde::Serialize;
use url::{Position, Url};

use super::disclosure::Disclosure;
use crate::net::credential::Credential;
use crate::net::origin::Origin;
use crate::politeness::Asked;
use crate::politeness::{Constraint, PauseCause};
use crate::proxy::Proxy;
use crate::scheduler::{BudgetForecast, rounded};
use crate::settings::{Mode, RequestFacts};

#[derive(Serialize)]
pub struct WaitForecast {
    wait_seconds: f64,
    constraint: &'static str,
    budget: Option<String>,
}

impl WaitForecast {
    /// `None` if it is no http or https URL.
    pub fn of(proxy: &Proxy, url: &str, disclosure: Disclosure) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let origin = Origin::of_url(&url).ok()?;
        let path = &url[Position::BeforePath..Position::AfterQuery];
        let uri: Uri = path.parse().ok()?;
        let (policy, budgets) = proxy
            .settings()
            .rules
            .resolve(&RequestFacts::of_path(&origin, Some(path)));
        let new = |wait: std::time::Duration, constraint: Constraint, budget| Self {
            wait_seconds: rounded(wait.as_secs_f64()),
            constraint: constraint.as_str(),
            budget,
        };
        let none = new(Default::default(), Constraint::None, None);
        if policy.mode() != Mode::Enforce {
            return Some(none);
        }
        let asked = Asked {
            path: uri.path_and_query().cloned(),
            credential: Credential::of_request(&uri, &HeaderMap::new()),
        };
        let own_wait = proxy.fetcher.url_wait(&origin, &uri);
        Some(
            match proxy
                .fetcher
                .scheduler
                .peek(&origin.host, &budgets, asked)
                .map(|budgets| budgets.forecast(None))
            {
                Some(BudgetForecast {
                    wait, by, budget, ..
                }) if wait >= own_wait && by != Constraint::None => {
                    new(wait, by, Some(disclosure.budget_name(budget)))
                }
                _ if own_wait.is_zero() => none,
                _ => new(own_wait, Constraint::Paused(PauseCause::RetryAfter), None),
            },
        )
    }
}
