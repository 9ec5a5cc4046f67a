//! Tells the errors that our load causes from those that a site makes anyway. Each of the two tests
//! keeps a score: an error adds one, a page takes a little off, and a score that reaches its
//! threshold is more than chance.

/// Errors. Ambiguous errors are a refusal at this score. It is just under two, so one alone is
/// never enough.
const REFUSAL_AT: f64 = 1.9;
/// Errors. A page takes this off that score, besides the usual share of errors, so that rare errors
/// never add up.
const REFUSAL_DECAY: f64 = 0.015;
/// Errors. A page takes up to this much more off while the rate is above the estimate, where real
/// refusals are dense.
const PROBING_DECAY: f64 = 0.2;
/// Errors. Failures are an outage at this score, which chance seldom reaches on a healthy site.
const OUTAGE_AT: f64 = 4.0;
/// Errors. A page takes this off that score, besides the usual share, so over one failure in three
/// is an outage too.
const OUTAGE_DECAY: f64 = 0.5;
/// Errors. Both thresholds rise by this times the usual share of errors, since a noisy site has
/// longer runs of them.
const LEEWAY: f64 = 20.0;
/// Requests. The usual share of errors is a mean over this many, which is enough to measure one of
/// a few percent.
pub const USUAL_SPAN: f64 = 200.0;
/// The largest share of errors that can be usual. A site that fails more often is in trouble,
/// whatever the cause.
const MAX_USUAL_SHARE: f64 = 0.3;

#[derive(Clone, Debug, Default)]
pub struct NoiseFilter {
    usual_share: f64,
    refusal_score: f64,
    /// The errors in `refusal_score`. They count as usual once that has decayed to nothing.
    undecided: f64,
    outage_score: f64,
    /// Whether no page has been served since the outage score reached its threshold.
    is_in_outage: bool,
    /// Whether no page has been served since the last ambiguous error.
    is_in_a_run: bool,
}

impl NoiseFilter {
    /// `excess` is how far the rate is above the estimate, from 0 to 1.
    pub fn served(&mut self, excess: f64) {
        let decay = REFUSAL_DECAY + PROBING_DECAY * excess + self.usual_share;
        self.refusal_score = (self.refusal_score - decay).max(0.0);
        self.outage_score = (self.outage_score - OUTAGE_DECAY - self.usual_share).max(0.0);
        self.is_in_outage = false;
        self.is_in_a_run = false;
        let errors = if self.refusal_score == 0.0 {
            std::mem::take(&mut self.undecided)
        } else {
            0.0
        };
        self.update_usual_share(errors);
    }

    /// Counts an error that may be a refusal, such as a bare 503, and says whether it is taken for
    /// one.
    pub fn ambiguous_error(&mut self) -> bool {
        self.refusal_score += 1.0;
        self.undecided += 1.0;
        self.is_in_a_run = true;
        let is_refusal = self.refusal_score >= REFUSAL_AT + LEEWAY * self.usual_share;
        if is_refusal {
            // This error stays in the score, so that another soon after it is a refusal too.
            self.refusal_score = REFUSAL_AT - 1.0;
            self.undecided = 0.0;
        }
        is_refusal
    }

    /// Counts an error that is no refusal, and says whether the site is having an outage.
    pub fn failure(&mut self) -> bool {
        let threshold = OUTAGE_AT + LEEWAY * self.usual_share;
        self.outage_score = (self.outage_score + 1.0).min(threshold);
        self.is_in_outage |= self.outage_score >= threshold;
        self.update_usual_share(1.0);
        self.is_in_outage
    }

    pub fn is_in_a_run(&self) -> bool {
        self.is_in_a_run
    }

    /// Whether a failure came within the last page or two.
    pub fn has_just_failed(&self) -> bool {
        self.outage_score > 0.0
    }

    /// Takes this share of errors as usual for the site, unless it is too large. Says whether it
    /// did.
    pub fn accept_as_usual(&mut self, share: f64) -> bool {
        let is_plausible = share < MAX_USUAL_SHARE;
        if is_plausible {
            self.usual_share = self.usual_share.max(share);
            self.refusal_score = 0.0;
        }
        is_plausible
    }

    fn update_usual_share(&mut self, errors: f64) {
        self.usual_share =
            (self.usual_share + (errors - self.usual_share) / USUAL_SPAN).min(MAX_USUAL_SHARE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serve(filter: &mut NoiseFilter, pages: u32) {
        for _ in 0..pages {
            filter.served(0.0);
        }
    }

    #[test]
    fn one_ambiguous_error_is_chance_and_two_close_together_are_a_refusal() {
        let mut filter = NoiseFilter::default();
        assert!(!filter.ambiguous_error());
        serve(&mut filter, 2);
        assert!(filter.ambiguous_error());
    }

    #[test]
    fn rare_ambiguous_errors_never_add_up_to_a_refusal() {
        let mut filter = NoiseFilter::default();
        for _ in 0..100 {
            assert!(!filter.ambiguous_error());
            serve(&mut filter, 80);
        }
    }

    #[test]
    fn a_noisy_site_needs_a_longer_run_of_errors_to_be_refusing() {
        let mut filter = NoiseFilter::default();
        assert!(filter.accept_as_usual(0.1));
        assert_eq!(
            [(); 4].map(|()| filter.ambiguous_error()),
            [false, false, false, true]
        );
    }

    #[test]
    fn a_large_share_of_errors_is_never_accepted_as_usual() {
        let mut filter = NoiseFilter::default();
        assert!(!filter.accept_as_usual(0.5) && filter.usual_share == 0.0);
    }

    #[test]
    fn a_run_of_failures_is_an_outage_until_pages_are_served() {
        let mut filter = NoiseFilter::default();
        assert!((0..3).all(|_| !filter.failure()));
        assert!((0..2).any(|_| filter.failure()));
        assert!((0..1000).all(|_| filter.failure()));
        serve(&mut filter, 5);
        assert!(!filter.failure());
    }

    #[test]
    fn one_failure_in_four_is_no_outage_and_one_in_two_is() {
        let has_outage = |pages_between| {
            let mut filter = NoiseFilter::default();
            (0..100).any(|_| {
                serve(&mut filter, pages_between);
                filter.failure()
            })
        };
        assert!(!has_outage(3) && has_outage(1));
    }
}
