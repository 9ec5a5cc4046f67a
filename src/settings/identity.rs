//! `[identity]`: the key that signs requests, and where sites find its public half.

use config::ValueKind;
use url::Url;

use super::error::SettingsError;
use super::layers::SettingsSection;
use super::named_path::{NamedPath, read_path};
use super::values::{self, Invalid, choice};

pub const DIRECTORY_PATH: &str = "/.well-known/http-message-signatures-directory";

#[derive(Debug)]
pub struct IdentitySettings {
    pub key_file: NamedPath,
    /// An https origin, in its normal form.
    pub directory: String,
    pub agent_form: AgentForm,
}

/// How `Signature-Agent` is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentForm {
    String,
    Dictionary,
}

impl IdentitySettings {
    pub fn read(mut section: SettingsSection) -> Result<Option<Self>, SettingsError> {
        const FORMS: &[(&str, AgentForm)] = &[
            ("string", AgentForm::String),
            ("dictionary", AgentForm::Dictionary),
        ];
        let key_file = read_path(&mut section, "key_file")?;
        let directory = section.get("directory", origin)?;
        let agent_form = section.get("signature_agent", |value| choice(value, FORMS))?;
        let no_key = section.required(
            "key_file",
            "make a key with `politeproxy identity new FILE`, and name that file",
        );
        let no_directory = section.required(
            "directory",
            r#"name the origin that publishes the key, such as "https://bot.example""#,
        );
        section.finish()?;
        if key_file.is_none() && directory.is_none() && agent_form.is_none() {
            return Ok(None);
        }
        let agent_form = agent_form.unwrap_or(AgentForm::String);
        Ok(Some(Self {
            key_file: key_file.ok_or(no_key)?,
            directory: directory.ok_or(no_directory)?,
            agent_form,
        }))
    }
}

/// The directory's whole URL is taken too.
fn origin(value: &ValueKind) -> Result<String, Invalid> {
    values::scalar(
        value,
        r#"an https origin with no path, such as "https://bot.example""#,
        |text| {
            let url = Url::parse(text)
                .ok()
                .filter(|url| url.scheme() == "https")?;
            let origin = url.origin().ascii_serialization();
            let is_bare = url
                .as_str()
                .strip_prefix(&origin)
                .is_some_and(|rest| ["/", DIRECTORY_PATH].contains(&rest));
            (is_bare && !origin.contains('"')).then_some(origin)
        },
    )
}
