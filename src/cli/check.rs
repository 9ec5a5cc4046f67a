//! `check`: validates the settings, and explains those of one URL.

use url::Url;

use super::table::table;
use super::{show, tell};
use crate::net::origin::{Origin, Scheme};
use crate::net::stream::BoxError;
use crate::settings::Settings;
use crate::tls;

pub fn check(settings: &Settings, url: Option<&str>) -> Result<(), BoxError> {
    settings.warnings.iter().for_each(tell);
    let roots = tls::check(&settings.tls)?;
    settings.pools.iter().try_for_each(|pool| roots.clone().with(&pool.extra_roots).map(drop))?;
    let Some(url) = url else {
        show(format!("The settings are valid. Host rules: {}.\n", settings.rules.count()));
        if let Some(fleet) = &settings.fleet {
            show(format!("Budgets are shared through Redis at {}.\n", fleet.connection().addr()));
        }
        for pool in &settings.pools {
            show(format!("Exits in pool {:?}: {}.\n", pool.name, pool.exits().len()));
        }
        return Ok(());
    };
    let origin = origin_of(url)?;
    let budget = settings.rules.budget(&origin, &settings.rules.policy(&origin));
    let rows =
        settings.rules.explain(&origin).into_iter().map(|(key, value, source)| [format!("{key} = {value}"), source]);
    show(format!("{origin} draws on the budget {}.\n\n{}", budget.as_str(), table(["SETTING", "FROM"], rows)));
    Ok(())
}

/// Reads a URL, or a bare host as an https one.
pub fn origin_of(text: &str) -> Result<Origin, BoxError> {
    let read = || match text.contains("://") {
        true => Url::parse(text).ok().and_then(|url| Origin::of_url(&url).ok()),
        false => Origin::parse(Scheme::Https, text.split('/').next()?).ok(),
    };
    Ok(read().ok_or("expected a host or an http or https URL, such as example.com or https://example.com/page")?)
}
