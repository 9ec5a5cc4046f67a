//! What is remembered of a lane between runs.

use serde::{Deserialize, Serialize};

use crate::politeness::{Seconds, Spare};

/// The limits that a site has shown. It is saved as it stands, so a new field must be optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedLimits {
    pub rate: Option<f64>,
    /// The seconds of crawling that a refusal loses.
    pub loss: Seconds,
    /// The stored formats require it. Nothing is decided by it.
    pub burst: f64,
    pub concurrency: Option<u32>,
    /// Set while the rate rests on one long wait, which may have been a stray: the rate to retest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retest_up_to: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spare: Option<Spare>,
}
