//! Which hosts a run crawls. The others are the scraper's own services.

use super::host_pattern::Pattern;
use crate::net::origin::Origin;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Crawled {
    /// Crawl only these hosts, such as '*.example.com', and leave the others alone. May be repeated.
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub only: Vec<Pattern>,
    /// Leave these hosts alone: no pace, timeout, pool or counts. May be repeated.
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub except: Vec<Pattern>,
}

impl Crawled {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.except.is_empty()
    }

    pub fn includes(&self, origin: &Origin) -> bool {
        let matches = |pattern: &Pattern| pattern.matches(origin);
        (self.only.is_empty() || self.only.iter().any(matches)) && !self.except.iter().any(matches)
    }
}
