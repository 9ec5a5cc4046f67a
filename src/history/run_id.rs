//! The identity of one `politeproxy run`.

use std::fmt;
use std::str::FromStr;

/// It cannot be guessed, so whoever knows it may read the run's lists. It is never logged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId(u128);

impl RunId {
    pub fn random() -> Self {
        Self(rand::random())
    }

    pub fn expose(self) -> String {
        format!("{:032x}", self.0)
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<run>")
    }
}

impl FromStr for RunId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}
