//! One request's passage through one lane, which is all that the controller knows of it.

use crate::politeness::Seconds;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Turn {
    /// Counts the lane's written requests from one. Zero until this one is written.
    pub number: u64,
    /// When it was written, or until then when it was admitted.
    pub sent_at: Seconds,
    /// The lane's attempts in flight when this one was admitted, itself included.
    pub in_flight: u32,
    pub filled_window: bool,
    /// Whether hardly any recent request had as many in flight.
    pub is_new_high: bool,
    pub waited_for_pace: bool,
}

#[cfg(test)]
impl Turn {
    /// A request that has been written, that waited for its pace, and that filled the window.
    pub fn written(number: u64, sent_at: Seconds, in_flight: u32) -> Self {
        Self {
            number,
            sent_at,
            in_flight,
            filled_window: true,
            is_new_high: false,
            waited_for_pace: true,
        }
    }
}
