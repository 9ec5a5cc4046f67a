//! `identity new` and `identity directory`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;

use super::output::{show, tell};
use crate::identity::{Signer, create_key};
use crate::net::stream::BoxError;
use crate::settings::{Settings, parse_duration};

const LONGEST_SIGNATURE: Duration = Duration::from_secs(366 * 86_400);

#[derive(Subcommand)]
pub enum IdentityCommand {
    /// Make a signing key, in a new file that only you can read
    New { file: PathBuf },
    /// Print the key directory (a JWK Set) to publish. It holds no secret.
    Directory {
        /// Print the response headers to serve it with, which sign it
        #[arg(long)]
        headers: bool,
        /// How long those headers are valid
        #[arg(long = "for", value_name = "DURATION", default_value = "30d", requires = "headers", value_parser = lifetime)]
        lifetime: Duration,
    },
}

pub fn perform(command: IdentityCommand, settings: &Settings) -> Result<(), BoxError> {
    match command {
        IdentityCommand::New { file } => {
            create_key(&file)?;
            tell(format!(
                "wrote {}; keep it secret, and name it as `key_file` under [identity]",
                file.display()
            ));
        }
        IdentityCommand::Directory { headers, lifetime } => {
            let unset = "there is no identity; set `key_file` and `directory` under [identity], and pass that file with --config";
            let signer = Signer::load(settings.identity.as_ref().ok_or(unset)?)?;
            if !headers {
                show(signer.directory());
                return Ok(());
            }
            for (name, value) in &signer.directory_headers(lifetime) {
                show(format!("{name}: {}\n", value.to_str()?));
            }
        }
    }
    Ok(())
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let is_usable = |span: &Duration| (Duration::from_secs(1)..=LONGEST_SIGNATURE).contains(span);
    parse_duration(text)
        .filter(is_usable)
        .ok_or("expected a duration of up to a year, such as 7d")
}
