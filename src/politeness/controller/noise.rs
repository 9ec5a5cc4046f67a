//! Tells errors that our load causes from those that a site makes anyway. Both tests are running sums: an error
//! adds one, a page drains some, and a sum that passes its threshold is more than chance.

/// The threshold at which bare 503s are a refusal. Each share of usual errors adds `LEEWAY` times as much.
const REFUSAL_AT: f64 = 1.9;
const LEEWAY: f64 = 15.0;
/// The drain is this, plus a multiple of the site's usual errors, plus a share of how hard the rate is probing:
/// far over a limit, real refusals come thick and fast.
const BASE_DRAIN: f64 = 0.011;
const DRAIN_PER_NOISE: f64 = 1.1;
const DRAIN_PER_EXCESS: f64 = 0.17;
/// Requests that the usual share of errors is averaged over.
const NOISE_SPAN: f64 = 200.0;
/// A 503 that drained away counts as this much of a usual error. It may have been a refusal all the same.
const DRAINED_WEIGHT: f64 = 0.83;
/// Bare 503s are sparse while they are under this share of this many recent requests.
const SPARSE: f64 = 0.34;
const RECENT_SPAN: f64 = 40.0;
/// A gap between 503s is even with the last to within this share, and so many uneven ones show chance.
const EVEN_WITHIN: f64 = 0.3;
const UNEVEN_GAPS: f64 = 3.9;
/// With more usual errors than this share, a lone 503 says nothing of a cap.
const LOUD: f64 = 0.06;
/// For any failure, about four in a row or a steady one in three is trouble. A noisy site gets up to twice as many
/// in a row, and this much more drain for each share of usual errors.
const TROUBLE_AT: f64 = 3.9;
const TROUBLE_DRAIN: f64 = 0.5;
const TROUBLE_DRAIN_PER_NOISE: f64 = 6.5;
/// A site with no more usual errors than this share gets no leeway.
const QUIET: f64 = 0.02;
/// Errors that go on while we hold back are not our doing, so they are averaged over these few requests...
const CAUTIOUS_SPAN: f64 = 13.0;
/// ...though no more than this share is ever usual.
const NOISIEST: f64 = 0.4;

#[derive(Debug, Default)]
pub struct Noise {
    suspicion: f64,
    /// Bare 503s in the suspicion.
    unexplained: f64,
    trouble: f64,
    /// Whether no page has been served since there was trouble.
    is_failing: bool,
    usual_share: f64,
    /// The share of bare 503s in so many recent requests.
    recent: (f64, f64),
    /// Pages since the last bare 503, and between the two before.
    gaps: (f64, f64),
    /// Uneven gaps less even ones since the last refusal, and how often that has shown the 503s to be random.
    uneven: u32,
    dismissals: u32,
    /// A site that has sent a 429 does not refuse with 503s.
    pub throttles_openly: bool,
}

impl Noise {
    pub fn served(&mut self, excess: f64, is_cautious: bool) {
        let drain = BASE_DRAIN + DRAIN_PER_NOISE * self.usual_share + DRAIN_PER_EXCESS * excess.clamp(0.0, 1.0);
        self.suspicion = (self.suspicion - drain).max(0.0);
        if self.suspicion == 0.0 {
            self.usual_share += std::mem::take(&mut self.unexplained) * DRAINED_WEIGHT / NOISE_SPAN;
        }
        self.note(0.0);
        (self.gaps.0, self.is_failing) = (self.gaps.0 + 1.0, false);
        self.trouble = (self.trouble - TROUBLE_DRAIN - TROUBLE_DRAIN_PER_NOISE * self.usual_share).max(0.0);
        self.average_in(0.0, is_cautious);
    }

    /// Whether this bare 503 is one too many.
    pub fn is_refusal(&mut self) -> bool {
        self.note(1.0);
        let (gap, previous) = self.gaps;
        self.uneven = if (gap - previous).abs() > 1.0 + EVEN_WITHIN * previous {
            self.uneven + 1
        } else {
            self.uneven.saturating_sub(1)
        };
        self.gaps = (0.0, gap);
        (self.suspicion, self.unexplained) = (self.suspicion + 1.0, self.unexplained + 1.0);
        let is_refusal = self.suspicion >= REFUSAL_AT + LEEWAY * self.usual_share;
        if is_refusal {
            (self.suspicion, self.unexplained, self.uneven) = (REFUSAL_AT - 1.0, 0.0, 0);
        }
        is_refusal
    }

    pub fn is_loud(&self) -> bool {
        self.usual_share > LOUD
    }

    /// At a steady pace a limiter refuses at even gaps, and chance does not. Each yes takes twice the evidence.
    pub fn proves_random(&mut self) -> bool {
        let is_proven =
            f64::from(self.uneven) >= UNEVEN_GAPS * f64::from(self.dismissals).exp2() && self.accept_if_sparse();
        if is_proven {
            (self.uneven, self.dismissals) = (0, self.dismissals + 1);
        }
        is_proven
    }

    /// Takes the recent 503s as usual for this site, if they are few.
    pub fn accept_if_sparse(&mut self) -> bool {
        let (share, _) = self.recent;
        if share < SPARSE {
            (self.usual_share, self.suspicion) = (self.usual_share.max(share), 0.0);
        }
        share < SPARSE
    }

    /// Whether this failure is one too many.
    pub fn is_trouble(&mut self, is_cautious: bool) -> bool {
        self.average_in(1.0, is_cautious);
        let threshold = TROUBLE_AT + (2.0 * LEEWAY * (self.usual_share - QUIET)).clamp(0.0, TROUBLE_AT);
        self.trouble = (self.trouble + 1.0).min(threshold);
        self.is_failing |= self.trouble >= threshold;
        self.is_failing
    }

    fn average_in(&mut self, errors: f64, is_cautious: bool) {
        let span = if is_cautious { CAUTIOUS_SPAN } else { NOISE_SPAN };
        self.usual_share = (self.usual_share + (errors - self.usual_share) / span).min(NOISIEST);
    }

    fn note(&mut self, refusals: f64) {
        let (share, count) = &mut self.recent;
        // The pages of a first rush would water the share down.
        if *count == 0.0 && refusals == 0.0 {
            return;
        }
        *count = (*count + 1.0).min(RECENT_SPAN);
        *share += (refusals - *share) / *count;
    }
}
