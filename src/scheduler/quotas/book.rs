//! Where declared quotas are counted: in the state directory's ledger, and in a fleet in Redis. The
//! ledger then keeps this instance's own part, in case Redis loses its data.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::fleet::{Fleet, QuotaQuery, QuotaReply};
use crate::net::stream::BoxError;
use crate::state::ledger::{Account, Balance, Ledger, Takes, now};
use crate::util::disk_io;
use crate::util::hash::{hash, short_hash};
use crate::util::secret::HashSecret;

/// One query to Redis names this many accounts at most.
pub const MAX_ACCOUNTS: usize = 64;
const COPY_TIME: Duration = Duration::from_millis(50);
const NO_REDIS: &str = "Redis, which keeps the count, is out of reach or has only just come back; `politeproxy status` says more";

/// Why the count cannot be kept, and what to do about it.
pub type Trouble = Arc<str>;

#[derive(Default)]
pub struct QuotaBook {
    state_dir: PathBuf,
    /// Opened when it is first needed.
    ledger: Arc<Mutex<Option<Ledger>>>,
    redis: Option<SharedCount>,
}

struct SharedCount {
    fleet: Arc<Fleet>,
    ledger_id: String,
    /// The fleet's epoch in which Redis was last told all that the ledger holds.
    told_in: Mutex<u64>,
    has_warned: AtomicBool,
}

impl QuotaBook {
    pub fn new(state_dir: PathBuf, secret: HashSecret, fleet: Option<&Arc<Fleet>>) -> Self {
        let shared = |fleet: &Arc<Fleet>| SharedCount {
            fleet: fleet.clone(),
            ledger_id: short_hash(hash(secret.as_bytes())),
            told_in: Mutex::new(0),
            has_warned: AtomicBool::new(false),
        };
        Self {
            state_dir,
            ledger: Arc::default(),
            redis: fleet.filter(|fleet| !fleet.is_local).map(shared),
        }
    }

    /// Counts one request in every account, or in none. Says which, and gives the balances.
    pub async fn take(&self, accounts: Vec<Account>) -> Result<(bool, Vec<Balance>), Trouble> {
        let Some(redis) = &self.redis else {
            return self
                .with_ledger(move |ledger| ledger.take(&accounts, now))
                .await;
        };
        let reply = self.ask(redis, &accounts, true).await?;
        if reply.is_taken {
            // Redis has the count, so the request neither waits long for its copy nor fails with it.
            let noting = self.with_ledger(move |ledger| ledger.note(&accounts, &reply.untils));
            if let Ok(Ok(Err(trouble))) = timeout(COPY_TIME, tokio::spawn(noting)).await
                && !redis.has_warned.swap(true, Relaxed)
            {
                tracing::warn!("quotas would be exceeded if Redis lost its data, since {trouble}");
            }
        }
        Ok((reply.is_taken, reply.balances))
    }

    pub async fn balances(&self, accounts: Vec<Account>) -> Result<Vec<Balance>, Trouble> {
        match &self.redis {
            Some(redis) => Ok(self.ask(redis, &accounts, false).await?.balances),
            None => {
                self.with_ledger(move |ledger| ledger.balances(&accounts, now()))
                    .await
            }
        }
    }

    /// Every account in which requests of this state directory count.
    pub async fn accounts(&self) -> Result<Vec<(Account, Vec<Takes>)>, Trouble> {
        if !self.has_a_ledger().await {
            return Ok(Vec::new());
        }
        self.with_ledger(|ledger| ledger.accounts(now())).await
    }

    pub async fn sweep(&self) {
        if self.has_a_ledger().await {
            _ = self.with_ledger(|ledger| ledger.sweep(now())).await;
        }
    }

    /// Tells Redis what it may have lost or never known, once in each epoch.
    pub async fn tell_redis(&self) -> Result<(), Trouble> {
        let Some(redis) = &self.redis else {
            return Ok(());
        };
        let mut told_in = redis.told_in.lock().await;
        let epoch = redis.fleet.members().epoch;
        if *told_in != epoch {
            for accounts in self.accounts().await?.chunks(MAX_ACCOUNTS) {
                redis.ask(accounts.to_vec(), false).await?;
            }
            *told_in = epoch;
        }
        Ok(())
    }

    async fn ask(
        &self,
        redis: &SharedCount,
        accounts: &[Account],
        takes: bool,
    ) -> Result<QuotaReply, Trouble> {
        self.tell_redis().await?;
        let accounts = accounts.iter().map(|one| (one.clone(), Vec::new()));
        redis.ask(accounts.collect(), takes).await
    }

    async fn has_a_ledger(&self) -> bool {
        let path = Ledger::path(&self.state_dir);
        let exists = disk_io::run(0, move || path.try_exists()).await;
        exists.unwrap_or(true)
    }

    fn with_ledger<T, F>(&self, work: F) -> impl Future<Output = Result<T, Trouble>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Ledger) -> Result<T, BoxError> + Send + 'static,
    {
        let state_dir = self.state_dir.clone();
        let path = Ledger::path(&state_dir);
        let slot = self.ledger.clone();
        let working = async move {
            let mut slot = timeout(disk_io::PATIENCE, slot.lock_owned()).await?;
            disk_io::run(0, move || {
                let open = slot.take().filter(Ledger::is_in_place);
                let mut ledger = open.map_or_else(|| Ledger::open(&state_dir), Ok)?;
                work(&mut ledger).inspect(|_| *slot = Some(ledger))
            })
            .await
        };
        working.map_err(move |error: BoxError| {
            let cure = "make room for it and let it be written, or delete it to count afresh";
            format!("{} cannot be used ({error}); {cure}", path.display()).into()
        })
    }
}

impl SharedCount {
    async fn ask(
        &self,
        accounts: Vec<(Account, Vec<Takes>)>,
        takes: bool,
    ) -> Result<QuotaReply, Trouble> {
        let count = accounts.len();
        let query = QuotaQuery {
            ledger: self.ledger_id.clone(),
            takes,
            accounts,
        };
        let reply = self.fleet.ask_about_quotas(query).await;
        let whole = reply.filter(|reply| reply.balances.len() == count);
        whole.ok_or_else(|| NO_REDIS.into())
    }
}
