//! Passes bytes both ways, untouched, for tunnels and WebSockets.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use crate::net::stream::Stream;

/// While draining, a tunnel is closed after this much silence, since we cannot see whether it
/// awaits a response.
const SILENCE_WHILE_DRAINING: Duration = Duration::from_secs(5);

pub async fn splice(
    client: Stream,
    site: Stream,
    max_silence: Duration,
    draining: &CancellationToken,
) -> io::Result<()> {
    let last_read = Mutex::new(Instant::now());
    let watch = |stream| InspectReader::new(stream, |_| *last_read.lock() = Instant::now());
    let end_of = |limit: Duration| *last_read.lock() + limit;
    let silence = async |limit| {
        while end_of(limit) > Instant::now() {
            sleep_until(end_of(limit)).await;
        }
    };
    let mut client = watch(client);
    let mut site = watch(site);
    tokio::select! {
        copied = tokio::io::copy_bidirectional(&mut client, &mut site) => copied.map(drop),
        () = silence(max_silence) => Err(io::ErrorKind::TimedOut.into()),
        () = async { draining.cancelled().await; silence(SILENCE_WHILE_DRAINING).await } => Err(io::ErrorKind::TimedOut.into()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_tunnel_lasts_while_either_side_speaks_and_no_longer() {
        let (_client, near) = duplex(64);
        let (far, mut site) = duplex(64);
        let began = Instant::now();
        let limit = Duration::from_secs(60);
        let draining = CancellationToken::new();
        let chatter = async {
            for _ in 0..4 {
                tokio::time::sleep(limit / 2).await;
                site.write_all(b"x").await.unwrap();
            }
        };
        let (result, ()) = tokio::join!(
            splice(Box::new(near), Box::new(far), limit, &draining),
            chatter
        );
        assert!(result.is_err());
        assert_eq!(began.elapsed().as_secs(), 180);
    }
}
