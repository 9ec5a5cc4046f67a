//! Finds the PEM blocks in a file as people save it. No block is ever dropped in silence.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use encoding_rs::UTF_8;
use memchr::memmem;

const DASHES: &str = "-----";
const BEGIN: &str = "-----BEGIN ";

pub struct PemBlock {
    pub label: String,
    pub line: usize,
    /// Empty if the block is encrypted.
    pub contents: Vec<u8>,
    pub is_encrypted: bool,
}

/// An error completes a sentence that begins with the file's name. It never quotes a block, which
/// may be a key.
pub fn parse(bytes: &[u8]) -> Result<Vec<PemBlock>, String> {
    let text = ascii_lines(bytes)?;
    let mut blocks = Vec::new();
    let mut rest = text.as_str();
    let mut line = 1;
    let lines_in = |text: &str| text.matches('\n').count();
    loop {
        let start = rest.find(BEGIN);
        let between = &rest[..start.unwrap_or(rest.len())];
        if let Some(offset) = between.split('\n').position(is_stray_marker) {
            return Err(cut_off(line + offset));
        }
        line += lines_in(between);
        let Some(start) = start else {
            return Ok(blocks);
        };
        let (label, after) = rest[start + BEGIN.len()..]
            .split_once(DASHES)
            .ok_or_else(|| cut_off(line))?;
        let (body, after) = after
            .split_once(&format!("-----END {label}-----"))
            .ok_or_else(|| cut_off(line))?;
        if label.contains('\n') || body.contains(DASHES) {
            return Err(cut_off(line));
        }
        let is_encrypted = label.contains("ENCRYPTED") || body.contains("ENCRYPTED\n");
        let digits: String = body.chars().filter(|c| !c.is_ascii_whitespace()).collect();
        let contents = BASE64_STANDARD_NO_PAD.decode(if is_encrypted {
            ""
        } else {
            digits.trim_end_matches('=')
        });
        let contents = contents
            .map_err(|_| format!("has a damaged block at line {line}; copy that block again"))?;
        blocks.push(PemBlock {
            label: label.into(),
            line,
            contents,
            is_encrypted,
        });
        rest = after;
        line += lines_in(body);
    }
}

/// Blocks are ASCII, so the encoding of what lies between them does not matter.
fn ascii_lines(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, _) = UTF_8.decode(bytes);
    // A block in another encoding would pass for text between blocks.
    if text.contains("-\0-\0-\0-\0-") {
        return Err(
            "has UTF-16 with no byte order mark at the file's start; save it as UTF-8".into(),
        );
    }
    if encoding != UTF_8 && memmem::find(bytes, DASHES.as_bytes()).is_some() {
        return Err(
            "is partly UTF-16 and partly not; save each part as UTF-8, and join them again".into(),
        );
    }
    let text = text
        .replace(|c: char| !c.is_ascii(), " ")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let lines = text.split('\n').map(|line| {
        if line.trim_start().starts_with('#') {
            ""
        } else {
            line
        }
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

/// What is left of a block whose first line was lost, cut short, or retyped by a word processor.
fn is_stray_marker(line: &str) -> bool {
    let line = line.trim();
    let is_cut_short = line.len() > DASHES.len() && BEGIN.starts_with(line);
    is_cut_short
        || ["-----END", "BEGIN CERTIFICATE", "END CERTIFICATE"]
            .iter()
            .any(|marker| line.contains(marker))
}

fn cut_off(line: usize) -> String {
    format!(
        "has a block that is cut off, at line {line}; copy it again whole, from -----BEGIN to its -----END line"
    )
}

pub fn certificate_pem(der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", der), config)
}
