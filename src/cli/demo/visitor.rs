//! A person who reads the small site while it is crawled.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::sites::PAGE_TIME;
use crate::cli::admin_client::connect;
use crate::net::stream::{Body, BoxError};
use crate::util::bounded::push_within;

const READING_TIME: Duration = Duration::from_millis(500);
/// Only the latest count, since the proxy spends its first seconds on measuring the site.
const KEPT: usize = 20;

/// How long the visitor's latest pages took.
#[derive(Clone, Default)]
pub struct Visits(Arc<Mutex<VecDeque<Duration>>>);

impl Visits {
    pub async fn make(self, site: SocketAddr) -> Result<(), BoxError> {
        let mut sender = connect(site).await?;
        loop {
            let request = Request::get("/").header(header::HOST, site.to_string());
            let began = Instant::now();
            sender.ready().await?;
            let response = sender.send_request(request.body(Body::default())?).await?;
            response.collect().await?;
            push_within(&mut self.0.lock(), began.elapsed(), KEPT);
            sleep(READING_TIME).await;
        }
    }

    fn mean_millis(&self) -> u128 {
        let times = self.0.lock();
        times.iter().sum::<Duration>().as_millis() / times.len().max(1) as u128
    }
}

pub fn comparison(direct: &Visits, proxied: &Visits) -> String {
    format!(
        "\nsmall.localhost never refuses, and has a visitor. A page takes {} ms with no crawl. The visitor's last {KEPT} took\n\
         {} ms each beside the direct crawl, and {} ms beside the proxy's, which leaves it room.\n",
        PAGE_TIME.as_millis(),
        direct.mean_millis(),
        proxied.mean_millis(),
    )
}
