//! Keeps copies of pages from taking a disk's last room, which is needed to save a pause.

use std::io;
use std::path::Path;

/// An eighth of a disk is left free, or this if it is less.
const MAX_RESERVE: u64 = 64 << 20;

/// Fails if `bytes` more in `folder` would cut into the reserve. It blocks.
pub fn check(folder: &Path, bytes: u64) -> io::Result<()> {
    // Some file systems do not tell.
    let Ok(disk) = fs4::statvfs(folder) else {
        return Ok(());
    };
    let size = disk.total_space();
    let free = disk.available_space();
    let reserve = (size / 8).min(MAX_RESERVE);
    if size > 0 && free < bytes.saturating_add(reserve) {
        let message = "its disk is nearly full";
        return Err(io::Error::new(io::ErrorKind::StorageFull, message));
    }
    Ok(())
}
