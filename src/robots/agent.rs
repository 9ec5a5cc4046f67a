//! The product tokens by which robots.txt can name a client.

use std::cell::RefCell;

/// Nearly every User-Agent has these tokens, so any other token identifies the client better.
const BOILERPLATE: [&str; 8] = [
    "mozilla",
    "applewebkit",
    "gecko",
    "chrome",
    "safari",
    "version",
    "firefox",
    "mobile",
];
/// No real User-Agent has more.
const MAX_TOKENS: usize = 16;

/// A scraper sends one User-Agent again and again, so each thread keeps the tokens of the last.
pub fn with_product_tokens<T>(user_agent: &str, look: impl FnOnce(&[String]) -> T) -> T {
    thread_local! {
        static LAST: RefCell<(String, Vec<String>)> = RefCell::default();
    }
    LAST.with_borrow_mut(|last| {
        if last.0 != user_agent {
            *last = (user_agent.into(), product_tokens(user_agent));
        }
        look(&last.1)
    })
}

/// The tokens in lower case, the most specific first.
pub fn product_tokens(user_agent: &str) -> Vec<String> {
    let user_agent = user_agent.to_ascii_lowercase();
    let words: Vec<&str> = user_agent
        .split([' ', '\t', ';', '(', ')', ','])
        .filter(|word| !word.is_empty())
        .collect();
    let is_product = |index: usize, word: &str| {
        let is_contact = word.contains(['@', ':']) || word.starts_with("www.");
        let is_crawler = ["bot", "crawl", "spider"]
            .iter()
            .any(|part| word.contains(part));
        !is_contact
            && (index == 0 || words[index - 1] == "compatible" || word.contains('/') || is_crawler)
    };
    let products = words
        .iter()
        .enumerate()
        .filter(|&(index, word)| is_product(index, word));
    let tokens = products
        .map(|(_, word)| leading_token(word))
        .filter(|token| !token.is_empty());
    let mut tokens: Vec<String> = tokens.take(MAX_TOKENS).map(String::from).collect();
    tokens.sort_by_key(|token| BOILERPLATE.contains(&token.as_str()));
    tokens
}

/// Whom a User-agent line is for: `*`, or a product token.
pub fn named_agent(value: &str) -> String {
    match value.split_whitespace().next().unwrap_or_default() {
        "*" => "*".into(),
        // Lists of bad bots quote whole headers, and do not mean everything that calls itself
        // Mozilla.
        _ if value.contains('(') => {
            let first = product_tokens(value).into_iter().next();
            first
                .filter(|token| !BOILERPLATE.contains(&token.as_str()))
                .unwrap_or_default()
        }
        word => leading_token(word).to_ascii_lowercase(),
    }
}

fn leading_token(word: &str) -> &str {
    &word[..word
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')
        .unwrap_or(word.len())]
}
