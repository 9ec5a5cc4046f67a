//! What a header's name says that its column holds.

use crate::settings::exit::Protocol;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Address,
    Port,
    /// Some providers give each exit a port for each protocol.
    PortFor(Protocol),
    User,
    Password,
    /// `user:password` in one cell.
    Credentials,
    Protocol,
    Weight,
    /// Free text, which is never read.
    Note,
    /// A country, a date or the like, which does not change how the exit is reached.
    Detail,
    /// Named like a secret, but not as a user name or a password.
    OtherSecret,
    Unknown,
}

/// Which column is believed where two may hold the same thing, such as `type` and `protocol`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    High,
    Usual,
    Low,
}

/// Words that add nothing to a name, as in `auth_user` or `Proxy Port`.
const QUALIFIERS: &str = "proxy upstream authentication auth basic server http socks5 socks";
const NOTES: &str =
    "note notes comment comments remark remarks description label tag tags notiz kommentar";
/// Only as a whole name: a `customer id` may be a user.
const ROW_NUMBERS: &str = "id no nr num number index";
const DETAILS: &str = "country countries cc city region state location geo continent zip \
    timezone latitude longitude lat lon isp asn org organization provider vendor source plan order group pool zone price \
    status valid active alive working enabled anonymity anonymous level google https ssl speed latency ping uptime time \
    timeout date last checked created updated added expires expiry expiration expire score rating bandwidth traffic \
    rotation exit external public outgoing land stadt ort pays ville pais país ciudad страна город 国家 城市";
const SECRETS: &str = "key apikey token secret auth user username login pass password pwd";

pub fn named(name: &str) -> (Column, Certainty) {
    let letters: String = name
        .to_lowercase()
        .chars()
        .filter(|c| c.is_alphanumeric())
        .collect();
    let mut rest = letters.as_str();
    loop {
        if let Some(known) = known(rest) {
            return known;
        }
        match QUALIFIERS
            .split(' ')
            .find_map(|word| rest.strip_prefix(word))
        {
            Some(shorter) => rest = shorter,
            None => break,
        }
    }
    let words = words(name);
    let has_any = |list: &str| {
        list.split(' ')
            .any(|listed| words.iter().any(|word| word == listed))
    };
    let column = match () {
        () if has_any(SECRETS) => Column::OtherSecret,
        () if NOTES.split(' ').any(|note| note == letters) => Column::Note,
        () if name == "#"
            || ROW_NUMBERS.split(' ').any(|word| word == letters)
            || has_any(DETAILS) =>
        {
            Column::Detail
        }
        () => Column::Unknown,
    };
    (column, Certainty::Low)
}

fn known(letters: &str) -> Option<(Column, Certainty)> {
    use Certainty::{High, Low, Usual};
    Some(match letters {
        // Beside these, an `ip` is the address that sites see.
        "entrypoint" => (Column::Address, High),
        "proxy" | "proxies" | "url" | "host" | "hostname" | "ip" | "ipaddress" | "address"
        | "server" | "endpoint" | "hostport" | "ipport" => (Column::Address, Usual),
        "uri" | "addr" | "ipaddr" | "ipv4" | "hostip" | "iphost" | "gateway" | "domain"
        | "adresse" | "ipadresse" | "serveur" | "servidor" | "хост" | "адрес" | "ipадрес"
        | "地址" | "ip地址" => (Column::Address, Low),
        "port" | "portnumber" | "portno" | "ports" | "puerto" | "porta" | "порт" | "端口" => {
            (Column::Port, Usual)
        }
        "httpport" | "porthttp" | "httpsport" | "porthttps" | "httphttpsport" => {
            (Column::PortFor(Protocol::Http), Usual)
        }
        "socksport" | "portsocks" | "socks5port" | "portsocks5" => {
            (Column::PortFor(Protocol::Socks5), Usual)
        }
        "user" | "username" | "login" | "loginname" | "usr" | "uname" | "benutzer"
        | "benutzername" | "usuario" | "usuário" | "utilisateur" | "логин" | "用户名" | "账号" => {
            (Column::User, Usual)
        }
        "account" | "userid" => (Column::User, Low),
        "pass" | "password" | "passwd" | "pwd" | "pw" | "psw" | "passwort" | "kennwort"
        | "contraseña" | "senha" | "motdepasse" | "пароль" | "密码" => {
            (Column::Password, Usual)
        }
        "secret" => (Column::Password, Low),
        "auth" | "authentication" | "credentials" | "credential" | "creds" | "userpass"
        | "userpassword" | "usernamepassword" | "loginpass" | "loginpassword" => {
            (Column::Credentials, Usual)
        }
        "protocol" | "protocols" | "proto" | "scheme" | "schemes" | "protocoltype"
        | "protokoll" | "protocole" | "protocolo" | "протокол" | "协议" => {
            (Column::Protocol, Usual)
        }
        "type" => (Column::Protocol, Low),
        "weight" | "weights" => (Column::Weight, Usual),
        _ => return None,
    })
}

/// Splits `last_checked`, `Last Checked` and `lastChecked` alike.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(c);
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .map(str::to_lowercase)
        .collect()
}
