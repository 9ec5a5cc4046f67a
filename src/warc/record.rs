//! WARC 1.1 records (ISO 28500:2017), each in a gzip member of its own.

use std::io::{self, Read, Write};
use std::time::SystemTime;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::request::SentRequest;
use super::response::ReceivedResponse;
use crate::util::spool::Spool;

type Fields = Vec<(&'static str, String)>;

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Truncated {
    Length,
    Disconnect,
    Unspecified,
}

pub struct Exchange {
    pub request: SentRequest,
    pub response: ReceivedResponse,
}

impl Exchange {
    pub fn write(
        &self,
        out: &mut dyn Write,
        body: &Spool,
        truncated: Option<Truncated>,
    ) -> io::Result<()> {
        let masked_body = self
            .response
            .masked_body(body, self.request.may_be_a_login)?;
        let head = self.response.head(masked_body.is_some());
        let length = head.len() as u64
            + masked_body
                .as_ref()
                .map_or(body.len(), |masked| masked.len() as u64);
        let payload = || -> io::Result<Box<dyn Read + '_>> {
            match &masked_body {
                Some(masked) => Ok(Box::new(&masked[..])),
                None => Ok(Box::new(body.reader()?)),
            }
        };
        let mut response = self.fields("response", truncated, digest(head.chain(payload()?))?);
        response.push(("WARC-Payload-Digest", digest(payload()?)?));
        write(out, &response, length, head.chain(payload()?))?;

        let message = &self.request.message[..];
        let truncated = self.request.lacks_body.then_some(Truncated::Unspecified);
        let mut request = self.fields("request", truncated, digest(message)?);
        request.push(("WARC-Concurrent-To", response[0].1.clone()));
        write(out, &request, message.len() as u64, message)
    }

    fn fields(&self, kind: &str, truncated: Option<Truncated>, block_digest: String) -> Fields {
        let mut fields = usual_fields(kind, self.request.at);
        fields.push(("WARC-Target-URI", self.request.url.clone()));
        if let Some(ip) = self.request.site_ip {
            fields.push(("WARC-IP-Address", ip.to_canonical().to_string()));
        }
        if self.response.is_http2 {
            fields.push(("WARC-Protocol", "h2".into()));
        }
        if let Some(why) = truncated {
            fields.push(("WARC-Truncated", <&str>::from(why).into()));
        }
        fields.push(("Content-Type", format!("application/http;msgtype={kind}")));
        fields.push(("WARC-Block-Digest", block_digest));
        fields
    }
}

pub fn write_info(out: &mut dyn Write) -> io::Result<()> {
    let block = concat!(
        "software: politeproxy/",
        env!("CARGO_PKG_VERSION"),
        "\r\nformat: WARC File Format 1.1\r\n"
    );
    let mut fields = usual_fields("warcinfo", SystemTime::now());
    fields.push(("Content-Type", "application/warc-fields".into()));
    fields.push(("WARC-Block-Digest", digest(block.as_bytes())?));
    write(out, &fields, block.len() as u64, block.as_bytes())
}

/// The record's id is the first.
fn usual_fields(kind: &str, at: SystemTime) -> Fields {
    let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    let date = humantime::format_rfc3339_micros(at).to_string();
    vec![
        ("WARC-Record-ID", format!("<{}>", id.urn())),
        ("WARC-Type", kind.into()),
        ("WARC-Date", date),
    ]
}

fn write(
    out: &mut dyn Write,
    fields: &Fields,
    length: u64,
    mut block: impl Read,
) -> io::Result<()> {
    let lines: String = fields
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let mut member = GzEncoder::new(out, Compression::new(3));
    write!(
        member,
        "WARC/1.1\r\n{lines}Content-Length: {length}\r\n\r\n"
    )?;
    io::copy(&mut block, &mut member)?;
    member.write_all(b"\r\n\r\n")?;
    member.finish().map(drop)
}

/// SHA-1 in base 32, which is what archives' indexes expect.
fn digest(mut source: impl Read) -> io::Result<String> {
    let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    let mut buffer = [0; 16 << 10];
    loop {
        match source.read(&mut buffer)? {
            0 => {
                return Ok(format!(
                    "sha1:{}",
                    data_encoding::BASE32.encode(context.finish().as_ref())
                ));
            }
            count => context.update(&buffer[..count]),
        }
    }
}
