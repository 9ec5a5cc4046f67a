//! The JSON Schema of the settings file. It has no list of keys or choices, but watches the parser
//! read a small file.

use serde_json::{Map, Value, json};

use super::layers::SettingsSection;
use super::outline::{Content, Outline};
use super::policy::{KEYS, Policy};
use super::values::Invalid;
use super::{Settings, Sources, descriptions};

/// The least that leads the parser into every table. It depends on no file or variable.
const PROBE: &str = r#"
state_dir = "."
defaults = { pool = "probe" }
hosts = [{ match = "*" }]
pools = [{ name = "probe", proxies = "probe.invalid:1" }]
"#;

/// In draft 7, which TOML editors know.
pub fn schema() -> Value {
    let outline = Outline::default();
    SettingsSection::of_text("probe", PROBE)
        .and_then(|root| Settings::read(root.outlined(Some(outline.clone())), &Sources::default()))
        .expect("the probe is a valid settings file");
    let mut schema = table(None, outline);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "politeproxy settings".into();
    let defaults = &mut schema["properties"]["defaults"]["properties"];
    for (key, shown) in KEYS.iter().zip(Policy::default().shown()) {
        if let Ok(line) = toml::from_str::<Value>(&format!("value = {shown}")) {
            defaults[key]["default"] = line["value"].clone();
        }
    }
    schema
}

/// The top level has no name.
fn table(name: Option<&str>, outline: Outline) -> Value {
    let asked = outline.into_asked();
    let mut properties = Map::new();
    for (key, content) in asked.keys {
        let property = match content {
            Content::Value(refusal) => value(refusal, descriptions::of(name, key)),
            Content::Table(inner) => optional_table(key, inner),
            Content::Tables(inner) => json!({ "type": "array", "items": table(Some(key), inner) }),
        };
        properties.insert(key.into(), property);
    }
    json!({
        "type": "object",
        "properties": properties,
        "required": asked.required,
        "additionalProperties": false,
    })
}

/// An empty one is as good as none, so only one with keys requires any.
fn optional_table(name: &str, outline: Outline) -> Value {
    let mut schema = table(Some(name), outline);
    let required = std::mem::replace(&mut schema["required"], json!([]));
    if required != json!([]) {
        schema["if"] = json!({ "minProperties": 1 });
        schema["then"] = json!({ "required": required });
    }
    schema
}

fn value(refusal: Option<Invalid>, description: Option<String>) -> Value {
    let Some(Invalid { problem, mut shape }) = refusal else {
        return json!({});
    };
    let expected = problem.trim_end_matches(", found a table");
    shape["description"] = description.as_deref().unwrap_or(expected).into();
    shape
}
