//! The bounds that both stores keep.

/// One response may take its store's size divided by this. A larger one is passed on and not
/// stored.
pub const LARGEST_PART: u64 = 8;

/// The most responses that are kept for one URL; on disk, for one URL and identity.
pub const MAX_VARIANTS: usize = 64;
