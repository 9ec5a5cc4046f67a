//! What a crawl costs each site beyond its totals: the dearest sections, and the waste. It only
//! reports, and nothing is decided from it.

mod calendar;
mod date;
mod duplicates;
mod facets;
mod loops;
mod pattern;
mod query;
mod recent;
mod sections;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod visit;
mod waste;

pub use sections::SectionCost;
pub use survey::Footprint;
pub use table::{Footprints, SurveyId};
pub use visit::{Content, LONGEST_URL, Visit};
pub use waste::Waste;
