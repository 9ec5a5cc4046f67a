//! One line of a list: a title, a header, or exits in any form.

use super::{DELIMITERS, ListedExit};
use crate::settings::exit::{self, AMBIGUOUS, Dialect, ExitAddress, Order, Problem, Protocol, UNREADABLE};

const MAX_LINE_BYTES: usize = 4096;
const MAX_WEIGHT: u32 = 1000;

pub struct RowReader {
    dialect: Dialect,
    /// The delimiter, and what each column holds.
    header: Option<(char, Vec<Option<Column>>)>,
    may_be_title: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Address,
    Port,
    User,
    Password,
    Protocol,
    Weight,
}

impl RowReader {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, header: None, may_be_title: true }
    }

    pub fn line(&mut self, line: &str) -> Result<Vec<ListedExit>, Problem> {
        if line.len() > MAX_LINE_BYTES {
            return Err("is over 4,096 bytes long; put one upstream proxy on each line");
        }
        if line.is_empty() {
            return Ok(Vec::new());
        }
        let exits = match &self.header {
            Some((delimiter, columns)) => self.named_columns(&cells(line, *delimiter), columns).map(|exit| vec![exit]),
            None => self.entries(line.trim()),
        };
        match exits {
            Ok(_) => self.may_be_title = false,
            Err(UNREADABLE) if self.take_header(line) || self.may_be_title && is_prose(line) => return Ok(Vec::new()),
            Err(_) => {}
        }
        exits
    }

    fn take_header(&mut self, line: &str) -> bool {
        let delimiter =
            DELIMITERS.into_iter().chain([':', ' ']).find(|&delimiter| line.contains(delimiter)).unwrap_or('\t');
        let columns: Vec<Option<Column>> = cells(line, delimiter).iter().map(|name| column_named(name)).collect();
        let position = |column| columns.iter().position(|&named| named == Some(column));
        let is_all_known = columns.iter().all(Option::is_some);
        let Some(address) = position(Column::Address).filter(|_| is_prose(line)) else { return false };
        match delimiter {
            ':' | ' ' if !is_all_known => return false,
            ':' => {
                let order = position(Column::User)
                    .map(|user| if user < address { Order::AddressLast } else { Order::AddressFirst });
                self.dialect.order = self.dialect.order.or(order);
            }
            _ if columns.len() > 1 => self.header = Some((delimiter, columns)),
            _ => {}
        }
        self.may_be_title = false;
        true
    }

    fn named_columns(&self, cells: &[String], columns: &[Option<Column>]) -> Result<ListedExit, Problem> {
        if cells.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
            return Err("has more columns than the header; put a password that holds the delimiter in double quotes");
        }
        let cell = |column| {
            let index = columns.iter().position(|&named| named == Some(column))?;
            cells.get(index).map(String::as_str).filter(|cell| !cell.is_empty())
        };
        // "HTTP/HTTPS" and "HTTP(S)" mean a plain proxy that allows CONNECT.
        let protocol = match cell(Column::Protocol).map(str::to_ascii_lowercase) {
            Some(names) if names.starts_with("http") && names != "https" => Protocol::Http,
            Some(name) => Protocol::parse(&name)?,
            None => self.dialect.protocol,
        };
        let name = cell(Column::Address).ok_or(UNREADABLE)?;
        let mut address = match cell(Column::Port).and_then(|port| exit::host_and_port(name, port)) {
            Some(address) => ExitAddress::new(protocol, (address, None))?,
            None => ExitAddress::parse(name, Dialect { protocol, ..self.dialect })?,
        };
        if columns.contains(&Some(Column::User)) != columns.contains(&Some(Column::Password)) && columns.contains(&None)
        {
            return Err(
                "is under a header that names only half of the credentials; call those columns user and password",
            );
        }
        if let Some(user) = cell(Column::User) {
            let pair = Some((user, cell(Column::Password).unwrap_or("")));
            address = ExitAddress::new(address.protocol, ((address.host, address.port), pair))?;
        }
        Ok(ListedExit { address, weight: cell(Column::Weight).map_or(Ok(1), weight)? })
    }

    /// A line under no header: several exits, or one, or the columns of one.
    pub fn entries(&self, line: &str) -> Result<Vec<ListedExit>, Problem> {
        let words = line.split(|c: char| c.is_whitespace() || DELIMITERS.contains(&c));
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        let (line, weight) = match line.rsplit_once("weight=").filter(|(before, _)| before.ends_with([' ', '\t'])) {
            Some((before, number)) => (before.trim(), weight(number)?),
            None => (line, 1),
        };
        let one = |text: &str| ExitAddress::parse(unquoted(text), self.dialect);
        let several = (words.len() > 1).then(|| words.iter().map(|word| one(word)).collect::<Result<Vec<_>, _>>());
        let addresses = match several {
            Some(Ok(addresses)) => addresses,
            _ if line.matches("://").count() > 1 => return Err(UNREADABLE),
            _ => match one(line) {
                Err(UNREADABLE) => vec![self.unnamed_columns(line)?],
                address => vec![address?],
            },
        };
        Ok(addresses.into_iter().map(|address| ListedExit { address, weight }).collect())
    }

    fn unnamed_columns(&self, line: &str) -> Result<ExitAddress, Problem> {
        let delimiter = line.chars().find(|c| DELIMITERS.contains(c)).unwrap_or(' ');
        let cells = cells(line, delimiter);
        let mut cells: Vec<&str> = cells.iter().map(String::as_str).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let mut protocol = self.dialect.protocol;
        for index in [0, cells.len().saturating_sub(1)] {
            // The last of four columns is a password, even if it spells a protocol.
            let may_be_protocol = index == 0 || cells.len() % 2 == 1;
            if may_be_protocol && let Some(Ok(named)) = cells.get(index).map(|cell| Protocol::parse(cell)) {
                protocol = named;
                cells.remove(index);
                break;
            }
        }
        let readings = match cells[..] {
            [only] => return ExitAddress::parse(only, Dialect { protocol, ..self.dialect }),
            [host, port] => vec![(Order::AddressFirst, exit::host_and_port(host, port), None)],
            [a, b, c] => vec![
                (Order::AddressFirst, exit::address(a), Some((b, c))),
                (Order::AddressLast, exit::address(c), Some((a, b))),
            ],
            [a, b, c, d] => vec![
                (Order::AddressFirst, exit::host_and_port(a, b), Some((c, d))),
                (Order::AddressLast, exit::host_and_port(c, d), Some((a, b))),
            ],
            [a, b, ..] if exit::host_and_port(a, b).is_some_and(|(host, _)| exit::likelihood(&host) > 0) => {
                return Err(
                    "has columns that cannot be told apart; name them in a header row, as in host,port,user,password",
                );
            }
            _ => Vec::new(),
        };
        let readings = readings.into_iter().filter_map(|(order, address, pair)| Some((order, (address?, pair))));
        match exit::likeliest(readings.collect(), self.dialect.order) {
            Ok(reading) if exit::likelihood(&reading.0.0) > 0 => ExitAddress::new(protocol, reading),
            Err(AMBIGUOUS) => Err(AMBIGUOUS),
            _ => Err(UNREADABLE),
        }
    }
}

fn column_named(name: &str) -> Option<Column> {
    let letters: String = name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase();
    Some(match letters.strip_prefix("proxy").unwrap_or(&letters) {
        "" if letters.is_empty() => return None,
        "" | "proxies" | "url" | "host" | "hostname" | "ip" | "ipaddress" | "address" | "server" | "endpoint"
        | "hostport" | "ipport" => Column::Address,
        "port" | "portnumber" => Column::Port,
        "user" | "username" | "login" | "account" | "benutzer" | "benutzername" | "usuario" | "utilisateur" => {
            Column::User
        }
        "pass" | "password" | "passwd" | "pwd" | "secret" | "passwort" | "kennwort" | "contrasea" | "senha"
        | "motdepasse" => Column::Password,
        "protocol" | "scheme" | "type" => Column::Protocol,
        "weight" => Column::Weight,
        _ => return None,
    })
}

/// Whether a line is words, rather than a failed try at an address.
fn is_prose(line: &str) -> bool {
    let mut words =
        line.split(|c: char| c.is_whitespace() || c == '"' || DELIMITERS.contains(&c)).filter(|word| !word.is_empty());
    let is_address = |word: &str| {
        let numbers = word.split(['.', ':']).take_while(|part| part.parse::<u8>().is_ok()).count();
        let has_port = word.split(':').skip(1).any(|part| part.starts_with(|c: char| c.is_ascii_digit()));
        numbers >= 4 || has_port && word.contains(|c: char| c.is_alphabetic() && !matches!(c, 'T' | 'Z'))
    };
    let begins_with_name = words.clone().next().is_some_and(|word| word.trim_matches('.').contains('.'));
    !line.contains('@') && !line.contains("://") && !begins_with_name && !words.any(is_address)
}

fn weight(text: &str) -> Result<u32, Problem> {
    let number = text.trim().trim_end_matches(".0").parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight));
    number.ok_or("has a weight that is not a whole number from 1 to 1000")
}

fn unquoted(text: &str) -> &str {
    let inside = |(open, close)| text.strip_prefix(open)?.strip_suffix(close).filter(|inner| !inner.contains(close));
    [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(inside).unwrap_or(text)
}

/// One line's cells, quoted as RFC 4180 has it. A CSV reader would join lines at a stray quote, and lose their numbers.
fn cells(line: &str, delimiter: char) -> Vec<String> {
    let is_quoted = |cell: &str| {
        cell.len() > 1 && cell.starts_with('"') && cell.ends_with('"') && cell.matches('"').count().is_multiple_of(2)
    };
    let (mut cells, mut rest) = (Vec::new(), Some(line));
    while let Some(text) = rest.map(|text| text.trim_start_matches(' ')) {
        let ends = || text.match_indices(delimiter).map(|(at, _)| at).chain([text.len()]);
        let end = ends().find(|&at| is_quoted(text[..at].trim())).or_else(|| ends().next()).unwrap_or(text.len());
        let cell = text[..end].trim();
        cells.push(if is_quoted(cell) { cell[1..cell.len() - 1].replace("\"\"", "\"") } else { cell.into() });
        rest = text.get(end + 1..);
    }
    cells
}
