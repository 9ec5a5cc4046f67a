//! How a request ended, and whether another try can help.

use http::StatusCode;

use crate::error::{Failure, Reason};
use crate::politeness::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestOutcome {
    Ok,
    Throttled,
    Blocked,
    /// The site charges for crawling.
    PaymentRequired,
    /// A redirect to a place that many other URLs lead to.
    Redirected,
    ServerError,
    /// A server error that a retry cannot fix, such as a 501.
    Unsupported,
    Forbidden,
    NotFound,
    /// Any other status in the 400s.
    ClientError,
    CutShort,
    ClientGaveUp,
    /// The proxy made the response itself.
    #[serde(untagged)]
    Refused(Reason),
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub outcome: RequestOutcome,
    /// What the client got, if it waited for that.
    pub status: Option<u16>,
    /// The proxy's own words, if it refused.
    message: Option<Box<str>>,
}

impl Ending {
    pub const GAVE_UP: Self = Self {
        outcome: RequestOutcome::ClientGaveUp,
        status: None,
        message: None,
    };

    /// `class` is `None` for a stored response.
    pub fn of_response(status: StatusCode, class: Option<Class>) -> Self {
        let outcome = match (class, status.as_u16()) {
            (Some(Class::Block), 402) => RequestOutcome::PaymentRequired,
            (Some(Class::Block), _) => RequestOutcome::Blocked,
            (Some(Class::Wall), _) => RequestOutcome::Redirected,
            (Some(Class::Throttle), _) => RequestOutcome::Throttled,
            (Some(Class::Overload | Class::Fault), _) | (_, 408) => RequestOutcome::ServerError,
            (_, ..400) => RequestOutcome::Ok,
            (_, 401 | 403) => RequestOutcome::Forbidden,
            (_, 404 | 410) => RequestOutcome::NotFound,
            (_, ..500) => RequestOutcome::ClientError,
            _ => RequestOutcome::Unsupported,
        };
        Self {
            outcome,
            status: Some(status.as_u16()),
            message: None,
        }
    }

    pub fn of_refusal(failure: &Failure, status: Option<StatusCode>) -> Self {
        let status = status.map(|status| status.as_u16());
        let message = Some(failure.message.as_str().into());
        Self {
            outcome: RequestOutcome::Refused(failure.reason),
            status,
            message,
        }
    }

    pub fn explanation(&self) -> &str {
        self.message.as_deref().unwrap_or(match self.outcome {
            RequestOutcome::Ok | RequestOutcome::Refused(_) => "",
            RequestOutcome::Throttled => "The site refused it for the crawl's pace; try again later.",
            RequestOutcome::Blocked => "The site answered with a challenge or a ban; ask the site for access.",
            RequestOutcome::PaymentRequired => {
                "The site charges for this page, and the proxy never pays; ask the site for access."
            }
            RequestOutcome::Redirected => {
                "The site sends this URL and many others to one place, as at a login wall; log in, or try again later."
            }
            RequestOutcome::ServerError => "The site failed to serve it; try again later.",
            RequestOutcome::Unsupported => "The site says that it cannot serve such a request.",
            RequestOutcome::Forbidden => "The site denies access to this URL; check the scraper's credentials.",
            RequestOutcome::NotFound => "The site has no such page.",
            RequestOutcome::ClientError => "The site rejected the request; check what the scraper sends.",
            RequestOutcome::CutShort => "The response broke off before its end; try again.",
            RequestOutcome::ClientGaveUp => {
                "The client left before it had the whole response; if its timeout did that, raise it."
            }
        })
    }

    pub fn bytes(&self) -> usize {
        self.message.as_ref().map_or(0, |message| message.len())
    }
}

impl RequestOutcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Refused(reason) => reason.as_str(),
            Self::Throttled => "throttled",
            Self::Blocked => "blocked",
            Self::PaymentRequired => "payment-required",
            Self::Redirected => "redirected",
            Self::ServerError => "server-error",
            Self::Unsupported => "unsupported",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not-found",
            Self::ClientError => "client-error",
            Self::CutShort => "cut-short",
            Self::ClientGaveUp => "client-gave-up",
        }
    }

    /// Whether the URL is still worth fetching, maybe once its cause has been mended.
    pub fn is_worth_a_later_run(self) -> bool {
        match self {
            Self::Refused(reason) => !matches!(
                reason,
                Reason::Robots
                    | Reason::Purpose
                    | Reason::Denied
                    | Reason::DestinationDenied
                    | Reason::Loop
            ),
            Self::Throttled
            | Self::Blocked
            | Self::PaymentRequired
            | Self::Redirected
            | Self::ServerError
            | Self::CutShort
            | Self::ClientGaveUp => true,
            Self::Ok | Self::Unsupported | Self::Forbidden | Self::NotFound | Self::ClientError => {
                false
            }
        }
    }

    /// Whether the same request may succeed later with nothing changed.
    pub fn is_retryable(self) -> bool {
        let needs_mending = matches!(
            self,
            Self::Blocked
                | Self::PaymentRequired
                | Self::Refused(
                    Reason::Blocked | Reason::Tls | Reason::BadRequest | Reason::Offline
                )
        );
        self.is_worth_a_later_run() && !needs_mending
    }
}
