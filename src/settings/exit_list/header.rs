//! A header row, and the rows under it. A column is passed over only where it cannot change how an
//! exit is reached.

use super::cells::cells;
use super::columns::{self, Certainty, Column};
use super::listed::{ListedExit, RowFault, weight};
use crate::settings::exit::{
    self, Dialect, ExitAddress, ExitProblem, FieldOrder, Protocol, UNREADABLE,
};

const RENAME: &str = "call each column host, port, user, password, protocol or weight, or note to have it passed over";

pub struct Header {
    line_number: usize,
    delimiter: char,
    names: Vec<String>,
    columns: Vec<(Column, Certainty)>,
}

impl Header {
    pub fn new(line: &str, line_number: usize, delimiter: char) -> Self {
        let names = cells(line, delimiter);
        let columns = names.iter().map(|name| columns::named(name)).collect();
        let mut header = Self {
            line_number,
            delimiter,
            names,
            columns,
        };
        // pandas puts its row numbers first, under no name.
        if header.names[0].is_empty() || header.names[0].starts_with("Unnamed") {
            header.columns[0].0 = Column::Detail;
        }
        if !header.has(Column::Address) && header.is_plausible() {
            let before_port = header
                .position(Column::Port)
                .and_then(|port| port.checked_sub(1));
            let unknown: Vec<usize> = header.positions(Column::Unknown).collect();
            if let Some(&index) = unknown
                .iter()
                .find(|&&index| unknown.len() == 1 || Some(index) == before_port)
            {
                header.columns[index].0 = Column::Address;
            }
        }
        header
    }

    /// Whether this names columns, and is neither a title nor an exit whose host is called `proxy`.
    pub fn is_plausible(&self) -> bool {
        let names_an_exit = self.has(Column::Address)
            || self.has(Column::Port)
            || self.has(Column::User) && self.has(Column::Password);
        names_an_exit && !self.names.iter().any(|name| name.parse::<u16>().is_ok())
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn is_as_wide_as(&self, line: &str) -> bool {
        self.width() > 1 && cells(line, self.delimiter).len() == self.width()
    }

    pub fn is_all_known(&self) -> bool {
        self.columns.iter().all(|&(column, _)| is_read(column))
    }

    /// `Some` if this only spells out a form that needs no header, with the order that it gives.
    pub fn usual_form(&self) -> Option<Option<FieldOrder>> {
        use Column::{Address, Password, Port, Protocol, User};
        let columns: Vec<Column> = self.columns.iter().map(|&(column, _)| column).collect();
        match columns.strip_prefix(&[Protocol]).unwrap_or(&columns) {
            _ if self.has_socks_address() => None,
            [Address] | [Address, Port] => Some(None),
            [Address, User, Password] | [Address, Port, User, Password] => {
                Some(Some(FieldOrder::AddressFirst))
            }
            [User, Password, Address] | [User, Password, Address, Port] => {
                Some(Some(FieldOrder::AddressLast))
            }
            _ => None,
        }
    }

    pub fn read(&self, line: &str, dialect: Dialect) -> Result<ListedExit, RowFault> {
        let row = cells(line, self.delimiter);
        if row.iter().skip(self.width()).any(|cell| !cell.is_empty()) {
            let problem = "has more columns than the header; put a password that holds the delimiter in double quotes";
            return Err(problem.into());
        }
        if !self.has(Column::Address) {
            return Err(self.blame("names no column for the host", []));
        }
        let address = self.address(&row, dialect)?;
        let address = match self.credentials(&row)? {
            Some(pair) => {
                ExitAddress::new(address.protocol, ((address.host, address.port), Some(pair)))?
            }
            None => address,
        };
        self.check_for_unread_credentials(&row, &address)?;
        self.check_for_unread_protocol(&row, &address)?;
        Ok(ListedExit {
            address,
            weight: self.cell(&row, Column::Weight).map_or(Ok(1), weight)?,
        })
    }

    pub fn blame_unknown_columns(&self) -> RowFault {
        self.blame("has names that are not known", self.unread())
    }

    fn address(&self, row: &[String], dialect: Dialect) -> Result<ExitAddress, RowFault> {
        let name = self.cell(row, Column::Address).ok_or(UNREADABLE)?;
        let named = self
            .cell(row, Column::Protocol)
            .map(protocol)
            .transpose()
            .map_err(|problem| {
                match self
                    .position(Column::Protocol)
                    .filter(|&index| self.columns[index].1 == Certainty::Low)
                {
                    Some(index) => self.blame(
                        "has a name over something that is no known protocol",
                        [index],
                    ),
                    None => problem.into(),
                }
            })?;
        let is_for_socks = self.has_socks_address() && !dialect.protocol.is_socks();
        let (protocol, port) = self.port(
            row,
            named,
            if is_for_socks {
                Protocol::Socks5
            } else {
                dialect.protocol
            },
        );
        if let Some(address) = port.and_then(|port| exit::host_and_port(name, port)) {
            return Ok(ExitAddress::new(protocol, (address, None))?);
        }
        let parse = |text: &str| {
            ExitAddress::parse(
                text,
                Dialect {
                    protocol,
                    ..dialect
                },
            )
        };
        // A URL with no port would otherwise get its scheme's.
        let joined =
            port.filter(|_| name.contains("://") && exit::address(authority(name)).is_none());
        match joined.map_or_else(
            || parse(name),
            |port| parse(&format!("{}:{port}", name.trim_end_matches('/'))),
        ) {
            Err(UNREADABLE) if self.lacks_port() && exit::host_and_port(name, "1").is_some() => {
                Err(self.blame(
                    "names no column for the port",
                    self.positions(Column::Unknown),
                ))
            }
            address => Ok(address?),
        }
    }

    /// As in `socks5_host`.
    fn has_socks_address(&self) -> bool {
        let name = self
            .position(Column::Address)
            .map(|index| self.names[index].to_lowercase());
        name.is_some_and(|name| name.contains("socks") && !name.contains("http"))
    }

    fn lacks_port(&self) -> bool {
        self.has(Column::Unknown)
            && !self
                .columns
                .iter()
                .any(|(column, _)| matches!(column, Column::Port | Column::PortFor(_)))
    }

    /// A port that is for one protocol decides the protocol, unless the row names its own.
    fn port<'a>(
        &self,
        row: &'a [String],
        named: Option<Protocol>,
        usual: Protocol,
    ) -> (Protocol, Option<&'a str>) {
        let wanted = named.unwrap_or(usual);
        let (same, other) = if wanted.is_socks() {
            (Protocol::Socks5, Protocol::Http)
        } else {
            (Protocol::Http, Protocol::Socks5)
        };
        match self
            .cell(row, Column::PortFor(same))
            .or(self.cell(row, Column::Port))
        {
            None if named.is_none() && self.cell(row, Column::PortFor(other)).is_some() => {
                (other, self.cell(row, Column::PortFor(other)))
            }
            port => (wanted, port),
        }
    }

    fn credentials<'a>(&self, row: &'a [String]) -> Result<Option<(&'a str, &'a str)>, RowFault> {
        for column in [Column::User, Column::Password] {
            let best = self.position(column).map(|index| self.columns[index]);
            let rivals = || {
                self.positions(column)
                    .filter(|&index| Some(self.columns[index]) == best)
            };
            if rivals().any(|index| {
                filled(row, index).is_some_and(|cell| Some(cell) != self.cell(row, column))
            }) {
                return Err(self.blame(
                    "has two columns for the same half of the credentials",
                    rivals(),
                ));
            }
        }
        Ok(
            match (
                self.cell(row, Column::User),
                self.cell(row, Column::Password),
            ) {
                (Some(user), None) if !self.has(Column::Password) => {
                    user.split_once(':').or(Some((user, "")))
                }
                (Some(user), password) => Some((user, password.unwrap_or(""))),
                (None, Some(_)) if self.has(Column::User) => {
                    return Err("has a password but no user name; add one".into());
                }
                (None, Some(_)) => {
                    return Err(self.blame("names a password but no user", self.unread()));
                }
                (None, None) => self
                    .cell(row, Column::Credentials)
                    .and_then(|cell| cell.split_once(':')),
            },
        )
    }

    fn check_for_unread_credentials(
        &self,
        row: &[String],
        address: &ExitAddress,
    ) -> Result<(), RowFault> {
        let has_password = address
            .credentials
            .as_ref()
            .is_some_and(|pair| !pair.password.expose().is_empty());
        if has_password || self.has(Column::User) && self.has(Column::Password) {
            return Ok(());
        }
        let said = |column| {
            self.positions(column)
                .filter(|&index| filled(row, index).is_some_and(|cell| !is_no(cell)))
        };
        let unknown: Vec<usize> = said(Column::Unknown).collect();
        // One unknown column cannot hold a login, unless the user is known or it has both halves.
        let has_room = unknown.len() > 1 || self.has(Column::User);
        let suspects: Vec<usize> = (unknown
            .into_iter()
            .filter(|&index| has_room || is_like_a_login(&row[index])))
        .chain(said(Column::OtherSecret))
        .chain(said(Column::Credentials))
        .collect();
        if suspects.is_empty() {
            Ok(())
        } else {
            Err(self.blame("has unknown names that may hide a login", suspects))
        }
    }

    fn check_for_unread_protocol(
        &self,
        row: &[String],
        address: &ExitAddress,
    ) -> Result<(), RowFault> {
        let is_stated = self.cell(row, Column::Protocol).is_some()
            || self.cell(row, Column::PortFor(Protocol::Http)).is_some()
            || self
                .cell(row, Column::Address)
                .is_some_and(|name| name.contains("://"));
        let says_socks = |&index: &usize| {
            let has_socks = |text: &str| text.to_ascii_lowercase().contains("socks");
            filled(row, index).is_some_and(|cell| {
                has_socks(cell) || has_socks(&self.names[index]) && !is_no(cell)
            })
        };
        match self
            .unread()
            .filter(|&index| self.columns[index].0 != Column::Note)
            .find(says_socks)
        {
            Some(index) if !is_stated && !address.protocol.is_socks() => Err(self.blame(
                "has an unknown name over what looks like the protocol",
                [index],
            )),
            _ => Ok(()),
        }
    }

    fn blame(&self, problem: &str, indexes: impl IntoIterator<Item = usize>) -> RowFault {
        // A line that was taken for a header by mistake may hold a password.
        let is_surely_header = self
            .columns
            .iter()
            .filter(|&&(column, _)| is_read(column))
            .count()
            > 1;
        let describe = |index: usize| {
            let name = &self.names[index];
            let is_word =
                name.chars().all(|c| c.is_alphabetic() || " _-".contains(c)) && !name.is_empty();
            let quoted = if is_surely_header && is_word {
                format!(" {name:?}")
            } else {
                String::new()
            };
            format!("column {}{quoted}", index + 1)
        };
        let listed = indexes
            .into_iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ");
        let listed = if listed.is_empty() {
            listed
        } else {
            format!(" ({listed})")
        };
        RowFault::Header(format!(
            "the header in line {} {problem}{listed}; {RENAME}",
            self.line_number
        ))
    }

    fn unread(&self) -> impl Iterator<Item = usize> {
        (0..self.width()).filter(|&index| !is_read(self.columns[index].0))
    }

    fn positions(&self, column: Column) -> impl Iterator<Item = usize> {
        (0..self.width()).filter(move |&index| self.columns[index].0 == column)
    }

    fn position(&self, column: Column) -> Option<usize> {
        self.positions(column)
            .min_by_key(|&index| self.columns[index].1)
    }

    pub fn has(&self, column: Column) -> bool {
        self.position(column).is_some()
    }

    fn cell<'a>(&self, row: &'a [String], column: Column) -> Option<&'a str> {
        filled(row, self.position(column)?)
    }
}

fn is_read(column: Column) -> bool {
    !matches!(
        column,
        Column::Note | Column::Detail | Column::OtherSecret | Column::Unknown
    )
}

fn filled(row: &[String], index: usize) -> Option<&str> {
    row.get(index)
        .map(String::as_str)
        .filter(|cell| !cell.is_empty())
}

fn is_no(cell: &str) -> bool {
    ["no", "none", "false", "0", "-", "n/a", "null"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word))
}

/// As opposed to a time or a link.
fn is_like_a_login(cell: &str) -> bool {
    let has_letters = cell.contains(|c: char| c.is_alphabetic() && !matches!(c, 'T' | 'Z'));
    cell.contains(':') && has_letters && !cell.contains(' ') && !cell.contains("://")
}

fn authority(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.rsplit('@')
        .next()
        .unwrap_or(rest)
        .trim_end_matches('/')
}

/// A cell may list several. In "HTTP/HTTPS" and "HTTP(S)", HTTPS means only that a plain proxy
/// allows CONNECT.
fn protocol(cell: &str) -> Result<Protocol, ExitProblem> {
    let cell = cell
        .to_ascii_lowercase()
        .replace("socks ", "socks")
        .replace("socksv", "socks");
    let listed: Vec<Protocol> = cell
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter_map(|word| word.parse().ok())
        .collect();
    let by_preference = [
        Protocol::Http,
        Protocol::Socks5h,
        Protocol::Socks5,
        Protocol::Https,
    ];
    by_preference
        .into_iter()
        .find(|protocol| listed.contains(protocol))
        .map_or_else(|| Protocol::parse(&cell), Ok)
}
