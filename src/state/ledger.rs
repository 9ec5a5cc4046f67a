//! `quotas.sqlite`: the requests that have been counted against declared quotas. A request is
//! written down before it is sent, so no crash gives it back, and the daemons of a state directory
//! share the file. Every call blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior, params};

use super::record::unix_now;
use crate::net::stream::BoxError;
use crate::util::file_lock::Place;
use crate::util::files;

const FILE: &str = "quotas.sqlite";
const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS takes (
        scope TEXT NOT NULL, period INTEGER NOT NULL, until INTEGER NOT NULL, count INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS by_account ON takes (scope, period, until, count);
    PRAGMA user_version = 1;";
const LOCK_TIME: Duration = Duration::from_secs(2);
/// A period is counted in this many steps, which bounds an account's rows.
const STEPS: Millis = 1000;
/// A request reaches its site after it is counted, and so counts for this much longer than the
/// period, or for a tenth of a short one.
const MARGIN: Millis = 1000;

/// A span, or Unix time.
pub type Millis = i64;

pub fn now() -> Millis {
    (unix_now() * 1000.0) as Millis
}

/// The requests of one scope, as a quota with this period counts them.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub scope: String,
    pub period: Millis,
    pub limit: u32,
}

/// Requests that count until this moment.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Takes {
    pub until: Millis,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Balance {
    pub left: u32,
    /// The time until more is left, if any has been taken.
    pub rises_in: Option<Millis>,
}

impl Account {
    pub fn step(&self) -> Millis {
        (self.period / STEPS).max(1)
    }

    /// How long a request counts, at least.
    pub fn life(&self) -> Millis {
        self.period + MARGIN.min(self.period / 10)
    }

    fn until(&self, now: Millis) -> Millis {
        ((now + self.life()) / self.step() + 1) * self.step()
    }

    /// `takes` all count still, and the first ends soonest. A lowered quota can be overspent.
    fn balance(&self, takes: &[Takes], now: Millis) -> Balance {
        let limit = u64::from(self.limit);
        let mut used: u64 = takes.iter().map(|takes| u64::from(takes.count)).sum();
        let left = limit.saturating_sub(used) as u32;
        let first_to_help = takes.iter().find(|takes| {
            used -= u64::from(takes.count);
            used < limit
        });
        Balance {
            left,
            rises_in: first_to_help.map(|takes| takes.until - now),
        }
    }
}

pub struct Ledger {
    connection: Connection,
    place: Place,
}

impl Ledger {
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join(FILE)
    }

    pub fn open(state_dir: &Path) -> Result<Self, BoxError> {
        let path = Self::path(state_dir);
        files::create_private_folder(state_dir)?;
        files::create_private_database(&path);
        let connection = Connection::open(&path)?;
        connection.busy_timeout(LOCK_TIME)?;
        let format: u32 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        if format > FORMAT {
            return Err(format!("it is in format {format}, from a newer politeproxy").into());
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        if format < FORMAT {
            connection.execute_batch(SCHEMA)?;
        }
        Ok(Self {
            connection,
            place: Place::of(&path)?,
        })
    }

    /// False once its file has been deleted.
    pub fn is_in_place(&self) -> bool {
        self.place.is_unchanged()
    }

    /// Counts one request in every account, or in none if one is spent. Says which, and gives the
    /// balances after it. `clock` is read once no other daemon can write.
    pub fn take(
        &mut self,
        accounts: &[Account],
        clock: impl FnOnce() -> Millis,
    ) -> Result<(bool, Vec<Balance>), BoxError> {
        let change = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let now = clock();
        let mut all = balances(&change, accounts, now)?;
        let is_taken = all.iter().all(|balance| balance.left > 0);
        for (account, balance) in accounts.iter().zip(&mut all).filter(|_| is_taken) {
            let until = account.until(now);
            add(&change, account, until)?;
            balance.left -= 1;
            balance.rises_in.get_or_insert(until - now);
        }
        change.commit()?;
        Ok((is_taken, all))
    }

    pub fn balances(&self, accounts: &[Account], now: Millis) -> Result<Vec<Balance>, BoxError> {
        Ok(balances(&self.connection, accounts, now)?)
    }

    /// Writes down a request that Redis has counted, in each account until its moment.
    pub fn note(&mut self, accounts: &[Account], untils: &[Millis]) -> Result<(), BoxError> {
        let change = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (account, &until) in accounts.iter().zip(untils) {
            add(&change, account, until)?;
        }
        Ok(change.commit()?)
    }

    /// Every account in which requests count. The ledger does not know their limits.
    pub fn accounts(&self, now: Millis) -> Result<Vec<(Account, Vec<Takes>)>, BoxError> {
        let sql = "SELECT DISTINCT scope, period FROM takes WHERE until > ?";
        let mut query = self.connection.prepare(sql)?;
        let accounts = query.query_and_then([now], |row| {
            let account = Account {
                scope: row.get(0)?,
                period: row.get(1)?,
                limit: u32::MAX,
            };
            let takes = takes(&self.connection, &account, now)?;
            Ok((account, takes))
        })?;
        accounts.collect()
    }

    /// Drops the requests that count no more. Those from a clock that ran ahead count from now.
    pub fn sweep(&self, now: Millis) -> Result<(), BoxError> {
        self.connection
            .execute("DELETE FROM takes WHERE until <= ?", [now])?;
        let sql = "UPDATE takes SET until = ?1 + period + ?2 WHERE until > ?1 + 2 * period + 60000";
        self.connection.execute(sql, [now, MARGIN])?;
        Ok(())
    }
}

fn balances(
    connection: &Connection,
    accounts: &[Account],
    now: Millis,
) -> rusqlite::Result<Vec<Balance>> {
    let balance = |account: &Account| Ok(account.balance(&takes(connection, account, now)?, now));
    accounts.iter().map(balance).collect()
}

fn takes(connection: &Connection, account: &Account, now: Millis) -> rusqlite::Result<Vec<Takes>> {
    let sql = "SELECT until, count FROM takes WHERE scope = ? AND period = ? AND until > ? ORDER BY until";
    let mut query = connection.prepare_cached(sql)?;
    let rows = query.query_map(params![account.scope, account.period, now], |row| {
        Ok(Takes {
            until: row.get(0)?,
            count: row.get(1)?,
        })
    })?;
    rows.collect()
}

fn add(connection: &Connection, account: &Account, until: Millis) -> rusqlite::Result<()> {
    let row = params![account.scope, account.period, until];
    let sql = "UPDATE takes SET count = count + 1 WHERE scope = ? AND period = ? AND until = ?";
    if connection.prepare_cached(sql)?.execute(row)? == 0 {
        let sql = "INSERT INTO takes VALUES (?, ?, ?, 1)";
        connection.prepare_cached(sql)?.execute(row)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const START: Millis = 1_800_000_000_000;
    const DAY: Millis = 86_400_000;

    fn account(limit: u32, period: Millis) -> Account {
        Account {
            scope: "example.com".into(),
            period,
            limit,
        }
    }

    #[test]
    fn no_period_holds_more_than_the_quota_and_little_of_it_goes_unused() {
        let folder = tempfile::tempdir().unwrap();
        let mut ledgers = [(); 2].map(|()| Ledger::open(folder.path()).unwrap());
        let accounts = [account(5, 60_000), account(100, 3_600_000)];
        let mut random = SmallRng::seed_from_u64(1);
        let mut now = START;
        let mut sent = Vec::new();
        while now < START + 4 * 3_600_000 {
            let ledger = &mut ledgers[random.random_range(0..2)];
            let (is_taken, balances) = ledger.take(&accounts, || now).unwrap();
            sent.extend(is_taken.then_some(now));
            let spent = balances.iter().filter(|balance| balance.left == 0);
            let wait = spent.filter_map(|balance| balance.rises_in).max();
            now += random.random_range(0..=1) * wait.unwrap_or(0) + random.random_range(0..500);
        }
        for Account { limit, period, .. } in accounts {
            for run in sent.windows(limit as usize + 1) {
                assert!(run[limit as usize] - run[0] > period, "{run:?}");
            }
        }
        assert_eq!(sent.len(), 400);
    }

    #[test]
    fn a_lowered_quota_waits_until_enough_has_come_back() {
        let folder = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::open(folder.path()).unwrap();
        for hour in 0..4 {
            let (is_taken, _) = ledger
                .take(&[account(10, DAY)], || START + hour * 3_600_000)
                .unwrap();
            assert!(is_taken);
        }
        let now = START + 4 * 3_600_000;
        let balance = ledger.balances(&[account(2, DAY)], now).unwrap()[0];
        assert_eq!(balance.left, 0);
        assert_eq!(balance.rises_in.unwrap() / 3_600_000, 22);
    }

    #[test]
    fn requests_from_a_clock_that_ran_ahead_count_for_one_period() {
        let folder = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::open(folder.path()).unwrap();
        let accounts = [account(1, DAY)];
        ledger.take(&accounts, || START + 400 * DAY).unwrap();
        ledger.sweep(START).unwrap();
        let left = |now| ledger.balances(&accounts, now).unwrap()[0].left;
        assert_eq!([left(START + DAY), left(START + DAY + 2000)], [0, 1]);
    }

    #[test]
    fn format_1_is_read_and_a_newer_one_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let file = Connection::open(Ledger::path(folder.path())).unwrap();
        let sample =
            "CREATE TABLE takes (scope TEXT, period INTEGER, until INTEGER, count INTEGER);
            INSERT INTO takes VALUES ('example.com', 86400000, 1800000005000, 7);
            PRAGMA user_version = 1";
        file.execute_batch(sample).unwrap();
        let ledger = Ledger::open(folder.path()).unwrap();
        let expected = Balance {
            left: 3,
            rises_in: Some(5000),
        };
        assert_eq!(
            ledger.balances(&[account(10, DAY)], START).unwrap(),
            [expected]
        );
        file.execute_batch("PRAGMA user_version = 2").unwrap();
        let error = Ledger::open(folder.path()).err().unwrap();
        assert!(error.to_string().contains("newer politeproxy"));
    }
}
