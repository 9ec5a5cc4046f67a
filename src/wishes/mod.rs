//! What sites say about the use of their pages: `Content-Signal`, `Content-Usage`, and a price for
//! crawling.

mod statement;
mod table;

pub use statement::{Field, Purpose, Statement};
pub use table::{HostWishes, Wishes};
